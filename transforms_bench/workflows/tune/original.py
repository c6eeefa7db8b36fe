"""What is tuned: a variant's steps or its Dataset, the samples that it makes, and how a trial times it."""

import contextlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision.transforms import v2

from ...model.interfaces import Source
from ...model.tasks import TARGET_STEPS
from ...runtime.loaders.base import VariantLoader
from ...runtime.loaders.dataset import DatasetLoader
from ...runtime.loaders.inputs import Inputs
from ...runtime.speed_up.switch import Switch
from ...runtime.tree.nodes import Node
from ...runtime.tree.wrapping import Wrappers
from ...runtime.variants.user_dataset import UserDataset
from .trials import FRESH

CHECKED_SAMPLES = 40


class Original(ABC):
    """One variant, with the samples that it runs on."""

    def __init__(self, loader: VariantLoader, source: Source, root: Any) -> None:
        self.loader = loader
        self.source = source
        # What speed_up() is given.
        self.root = root
        # They are from the half that the search does not time.
        self.checked_positions = range(FRESH, len(source), 2)[:CHECKED_SAMPLES]

    @abstractmethod
    def samples(self) -> Iterator[Any]:
        """Makes those that are checked, each from its own seed."""

    @abstractmethod
    def as_variant(self, switch: Switch) -> Any:
        """What a trial times."""


class OriginalSteps(Original):
    """A variant's own list of steps."""

    def __init__(self, loader: VariantLoader, source: Source) -> None:
        own = loader.variant.steps
        steps = [step.call for step in own]
        # The step that turns COCO's records into a target is the dataset's, and the harness puts it first again.
        self._wrap = steps.pop(0) if own[0].name in TARGET_STEPS.values() else None
        super().__init__(loader, source, v2.Compose(steps or [v2.Identity()]))

    def samples(self) -> Iterator[Any]:
        for position in self.checked_positions:
            stored: Any = self.source[position]
            inputs = Inputs(stored).fresh(self.loader.variant)
            self.loader.generators.seed(position)
            yield self.root(*(self._wrap(*inputs) if self._wrap else inputs))

    def as_variant(self, switch: Switch) -> Any:
        return _TrialSteps(self.root, switch)


class OriginalDataset(Original):
    """A user's Dataset."""

    def __init__(self, loader: DatasetLoader, source: Source) -> None:
        self._own = loader.dataset
        self._own.worker.start()
        super().__init__(loader, source, self._own.dataset)

    def samples(self) -> Iterator[Any]:
        own = self._own
        seed = self.loader.generators.seed
        seed(0)
        # A stream is opened anew, since one that is open may hold on to the steps that it began with.
        stream = own.worker.call(iter, own.dataset) if own.is_stream else None
        for position in self.checked_positions:
            seed(position)
            yield own.worker.call(next, stream) if stream else own.fetcher(position, seed)()

    def as_variant(self, switch: Switch) -> Any:
        own = self._own
        dataset = (_TrialStream if own.is_stream else _TrialItems)(own, switch)
        if own.loader is None:
            return dataset
        order: dict[str, Any] = {} if own.is_stream else {"sampler": own.indices}
        batch_size = (own.batch_size or 1) if own.makes_batches else None
        return DataLoader(dataset, batch_size, collate_fn=own.collate_fn, **order)


class _TrialSteps:
    """The steps as one, with a switch on while they run."""

    def __init__(self, pipeline: Any, switch: Switch) -> None:
        self.pipeline = pipeline
        # The engine does not look into our functions, so it sees none of the switch's objects.
        self._on = lambda: switch.on()

    def __call__(self, *inputs: Any) -> Any:
        with self._on():
            return self.pipeline(*inputs)


class _Steps:
    """All calls of a Dataset's lists of steps go through this, so that the engine times them as one step."""

    def __call__(self, _: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return call(*inputs, **keywords)


class _TrialDataset:
    """A user's Dataset, with a switch on while it makes a sample."""

    def __init__(self, own: UserDataset, switch: Switch) -> None:
        self.dataset = own.dataset
        self.transform = steps = _Steps()

        def make(call: Callable[..., Any], *arguments: Any) -> Any:
            with switch.on(), contextlib.closing(Wrappers(steps)) as wrappers:
                for container in switch.containers:
                    wrappers.add(Node(container))
                return own.worker.call(call, *arguments)

        self._make = make


class _TrialItems(_TrialDataset, Dataset[Any]):
    """The same for a Dataset with indices."""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._make(operator.getitem, self.dataset, index)


class _TrialStream(_TrialDataset, IterableDataset[Any]):
    """The same for a stream."""

    def __iter__(self) -> Iterator[Any]:
        stream = self._make(iter, self.dataset)
        end = object()
        while (sample := self._make(next, stream, end)) is not end:
            yield sample
