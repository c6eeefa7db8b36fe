"""What is tuned: a variant's pipeline, the inputs that it gets, and how another stands in for it in a run."""

import contextlib
import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torchvision.transforms import v2

from ...model.interfaces import Source
from ...model.tasks import TARGET_STEPS
from ...runtime.loaders.base import VariantLoader
from ...runtime.loaders.dataset import DatasetLoader
from ...runtime.loaders.inputs import Inputs
from ...runtime.tree.libraries import is_function
from ...runtime.tree.nodes import Node, Tree
from ...runtime.tree.wrapping import Wrappers
from ...runtime.variants.keywords import KeywordStep
from ...runtime.variants.user_dataset import UserDataset
from .sites import find_sites, is_site


class OriginalPipeline:
    """The pipeline of one variant, with the samples that it runs on."""

    def __init__(self, loader: VariantLoader, source: Source, pipeline: Any) -> None:
        self.loader = loader
        self.variant = loader.variant
        self.source = source
        # None where there is no list of steps that could be opened.
        self.pipeline = pipeline

    def inputs(self, position: int) -> tuple[Any, ...] | None:
        """What the pipeline is called with for this sample; None if it is not called."""
        raise NotImplementedError

    def output(self, pipeline: Any, position: int) -> Any:
        """What the sample ends as, with `pipeline` in the original's place."""
        raise NotImplementedError

    def as_variant(self, pipeline: Any) -> Any:
        raise NotImplementedError


class StepsPipeline(OriginalPipeline):
    """A variant's own list of steps."""

    def __init__(self, loader: VariantLoader, source: Source) -> None:
        own = loader.variant.steps
        steps = [step.target for step in own]
        # The step that turns COCO's records into a target is the dataset's, and the harness puts it first again.
        self._wrap = steps.pop(0) if own[0].name in TARGET_STEPS.values() else None
        keywords = any(isinstance(step.call, KeywordStep) for step in own)
        super().__init__(loader, source, v2.Compose(steps) if steps and not keywords else None)

    def inputs(self, position: int) -> tuple[Any, ...]:
        stored: Any = self.source[position]
        inputs = Inputs(stored).fresh(self.variant)
        return tuple(self._wrap(*inputs)) if self._wrap else inputs

    def output(self, pipeline: Any, position: int) -> Any:
        self.loader.generators.seed(position)
        return pipeline(*self.inputs(position))

    def as_variant(self, pipeline: Any) -> Any:
        return pipeline


class DatasetPipeline(OriginalPipeline):
    """The outermost transform of a Dataset that has a list of steps."""

    def __init__(self, loader: DatasetLoader, source: Source) -> None:
        self._dataset = loader.dataset
        self.candidates = list({id(one): one for one in _outermost(Tree(loader.dataset.dataset))}.values())
        super().__init__(loader, source, self.candidates[0] if self.candidates else None)

    def inputs(self, position: int) -> tuple[Any, ...] | None:
        seen: list[tuple[Any, ...]] = []

        def note(_: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if not keywords:
                seen.append(copy.deepcopy(inputs))
            return call(*inputs, **keywords)

        with contextlib.closing(Wrappers(note)) as wrappers:
            wrappers.add(Node(self.pipeline))
            self.output(self.pipeline, position)
        return seen[0] if seen else None

    def output(self, pipeline: Any, position: int) -> Any:
        def call_instead(_: Any, __: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return pipeline(*inputs, **keywords)

        with contextlib.closing(Wrappers(call_instead)) as wrappers:
            if pipeline is not self.pipeline:
                wrappers.add(Node(self.pipeline))
            fetch = self._dataset.fetcher(position, self.loader.generators.seed)
            self.loader.generators.seed(position)
            return fetch()

    def as_variant(self, pipeline: Any) -> Any:
        own = self._dataset
        dataset = (_SwappedStream if own.is_stream else _SwappedItems)(own, self.pipeline, pipeline)
        if own.loader is None:
            return dataset
        order: dict[str, Any] = {} if own.is_stream else {"sampler": own.indices}
        return DataLoader(
            dataset, (own.batch_size or 1) if own.makes_batches else None, collate_fn=own.collate_fn, **order
        )


def _outermost(parent: Node) -> Iterator[Any]:
    for node in parent.children:
        if find_sites(node.target):
            yield node.target
        elif is_function(node.target):
            yield from _outermost(node)


@contextlib.contextmanager
def _in_place_of(original: Any, other: Any) -> Iterator[None]:
    """Both are of one class, so the original acts as the other while it has the other's attributes."""
    own = vars(original)
    object.__setattr__(original, "__dict__", vars(other))
    try:
        yield
    finally:
        object.__setattr__(original, "__dict__", own)


class _Swapped:
    """A user's Dataset, with another transform in the place of its own while it makes a sample."""

    def __init__(self, own: UserDataset, original: Any, transform: Any) -> None:
        own.worker.start()
        self._as_worker = own.worker.call
        # A wrapper is timed as the object that the Dataset calls, and a sequence by the steps that it then has.
        self.dataset = own.dataset
        self.transform = transform if is_site(transform) else None
        self._swap = lambda: _in_place_of(original, transform)


class _SwappedItems(_Swapped, torch.utils.data.Dataset[Any]):
    """The same for a Dataset with indices."""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        with self._swap():
            return self._as_worker(operator.getitem, self.dataset, index)


class _SwappedStream(_Swapped, IterableDataset[Any]):
    """The same for a stream."""

    def __iter__(self) -> Iterator[Any]:
        stream = self._as_worker(iter, self.dataset)
        end = object()
        while True:
            with self._swap():
                sample = self._as_worker(next, stream, end)
            if sample is end:
                return
            yield sample
