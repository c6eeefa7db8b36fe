"""What is tuned: a Dataset, the samples that it makes, and how a trial times it."""

import collections
import contextlib
import io
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchvision.transforms import v2

from ...model.draws import Draw
from ...model.enums import DEFAULT_BATCH_SIZE
from ...model.interfaces import Source
from ...model.sample import StoredImage
from ...model.tasks import TARGET_STEPS
from ...runtime.loaders import handover
from ...runtime.loaders.base import VariantLoader
from ...runtime.loaders.inputs import Inputs
from ...runtime.speed_up.switch import Switch
from ...runtime.tree.nodes import Node
from ...runtime.tree.wrapping import Wrappers
from ...runtime.variants.user_dataset import UserDataset
from ...runtime.variants.variant import Variant
from .trials import FRESH

CHECKED_SAMPLES = 40


class Original:
    """One variant. A list of steps becomes a Dataset over the stored images."""

    def __init__(self, loader: VariantLoader, source: Source) -> None:
        self.variant = loader.variant
        self.generators = loader.generators
        self._own = self.variant.dataset or _over_stored_images(self.variant, source)
        self._own.worker.start()
        # What speed_up() is given.
        self.root = self._own.dataset
        # None where the user has given a Dataset.
        self.pipeline = None if self.variant.dataset else self.root.transform
        # They are of the half that the search for faster steps does not time.
        self.checked_positions = range(FRESH, len(source), 2)[:CHECKED_SAMPLES]

    def samples(self) -> Iterator[Any]:
        """Makes those that are checked, each from its own seed."""
        own = self._own
        seed = self.generators.seed
        seed(0)
        # A stream is opened anew, since one that is open may hold on to the steps that it began with.
        stream = own.worker.call(iter, own.dataset) if own.is_stream else None
        for position in self.checked_positions:
            seed(position)
            yield own.worker.call(next, stream) if stream else own.fetcher(position, seed)()

    def make_samples(self, switch: Switch) -> None:
        with switch.on():
            collections.deque(self.samples(), maxlen=0)

    def as_given(self) -> Any:
        return self.root if self._own.loader is None else self._own.loader

    def as_variant(self, switch: Switch) -> Any:
        """What a trial times."""
        own = self._own
        dataset = (_TrialStream if own.is_stream else _TrialItems)(own, switch)
        order: dict[str, Any] = {} if own.is_stream else {"sampler": own.indices}
        batch_size = (own.batch_size or DEFAULT_BATCH_SIZE) if own.makes_batches else None
        return DataLoader(dataset, batch_size, collate_fn=own.collate_fn or handover.collate, **order)


def _over_stored_images(variant: Variant, source: Source) -> UserDataset:
    steps = [step.call for step in variant.steps]
    # The step that turns COCO's records into a target is the dataset's, and no part of the pipeline.
    wrap = steps.pop(0) if variant.steps[0].name in TARGET_STEPS.values() else None
    own = UserDataset(_StoredImages(_InputMaker(variant, source, wrap), v2.Compose(steps or [v2.Identity()])))
    own.follow(Draw(len(source), list(range(len(source))), len(source), ""))
    return own


class _InputMaker:
    """It has slots, so that no search for transforms finds the variant's steps a second time."""

    __slots__ = ("_source", "_variant", "_wrap")

    def __init__(self, variant: Variant, source: Source, wrap: Any) -> None:
        self._variant = variant
        self._source: Any = source
        self._wrap = wrap

    def __len__(self) -> int:
        return len(self._source)

    def inputs(self, position: int) -> tuple[Any, ...]:
        stored = Inputs(self._source[position], decode=False)
        inputs, _ = stored.decoded_by(_decode_as_datasets_do, self._variant, time.perf_counter_ns)
        return tuple(self._wrap(*inputs)) if self._wrap else inputs


def _decode_as_datasets_do(encoded: bytes, keep_mode: bool) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    return image.convert("RGB") if image.mode == "RGB" else StoredImage(0, encoded, keep_mode=keep_mode).decode()


class _StoredImages(Dataset[Any]):
    """A variant's list of steps on the samples of a run."""

    def __init__(self, maker: _InputMaker, transform: Any) -> None:
        self._maker = maker
        self.transform = transform

    def __len__(self) -> int:
        return len(self._maker)

    def __getitem__(self, position: int) -> Any:
        return self.transform(*self._maker.inputs(position))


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
