"""What is tuned: a variant's pipeline, the inputs that it gets, and how another stands in for it in a run."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torchvision.transforms import v2

from ...model.interfaces import Source
from ...model.tasks import TARGET_STEPS
from ...runtime.loaders.inputs import Inputs
from ...runtime.process.seeds import seed_all
from ...runtime.tree.nodes import Node, Search
from ...runtime.variants.keywords import KeywordStep
from ...runtime.variants.user_dataset import UserDataset
from ...runtime.variants.variant import Variant
from .sites import find_sites, is_sequence


@dataclass
class OriginalPipeline:
    variant: Variant
    source: Source
    # None where a Dataset has no transform that could be opened.
    pipeline: Any

    def inputs(self, position: int) -> tuple[Any, ...] | None:
        """What the pipeline is called with for this sample; None if it is not called."""
        raise NotImplementedError

    def output(self, pipeline: Any, position: int) -> Any:
        """What the sample ends as, with `pipeline` in the original's place."""
        raise NotImplementedError

    def as_variant(self, pipeline: Any) -> Any:
        raise NotImplementedError


class StepsPipeline(OriginalPipeline):
    def __init__(self, variant: Variant, source: Source) -> None:
        steps = [step.call.transform if isinstance(step.call, KeywordStep) else step.call for step in variant.steps]
        # The step that turns COCO's records into a target is the dataset's, and the harness puts it first again.
        self._wrap = steps.pop(0) if variant.steps[0].name in TARGET_STEPS.values() else None
        keywords = any(isinstance(step.call, KeywordStep) for step in variant.steps)
        super().__init__(variant, source, v2.Compose(steps) if steps and not keywords else None)

    def inputs(self, position: int) -> tuple[Any, ...]:
        stored: Any = self.source[position]
        inputs = Inputs(stored).fresh(self.variant)
        return tuple(self._wrap(*inputs)) if self._wrap else inputs

    def output(self, pipeline: Any, position: int) -> Any:
        seed_all(self.variant, position)
        return pipeline(*self.inputs(position))

    def as_variant(self, pipeline: Any) -> Any:
        return pipeline


class DatasetPipeline(OriginalPipeline):
    """Its pipeline is the outermost transform of the Dataset that has a list of steps."""

    def __init__(self, variant: Variant, source: Source, feed: UserDataset) -> None:
        def outermost(nodes: list[Node], depth: int = 0) -> Iterator[Any]:
            for node in nodes:
                if find_sites(node.target):
                    yield node.target
                elif node.places and depth < 4:
                    yield from outermost(Search().roots_of(node.target), depth + 1)

        self._feed = feed
        self.candidates = list(outermost(Search().roots_of(feed.dataset)))
        super().__init__(variant, source, self.candidates[0] if self.candidates else None)

    def inputs(self, position: int) -> tuple[Any, ...] | None:
        def note(target: Any, *inputs: Any, **named: Any) -> Any:
            if target is self.pipeline and not named:
                seen.append(copy.deepcopy(inputs))
            return call(target, *inputs, **named)

        seen: list[tuple[Any, ...]] = []
        kind = type(self.pipeline)
        call = kind.__call__
        own = "__call__" in vars(kind)
        kind.__call__ = note
        try:
            self.output(self.pipeline, position)
        finally:
            setattr(kind, "__call__", call) if own else delattr(kind, "__call__")
        return seen[0] if seen else None

    def output(self, pipeline: Any, position: int) -> Any:
        with _in_place_of(self.pipeline, pipeline):
            fetch = self._feed.fetcher(position, lambda at: seed_all(self.variant, at))
            seed_all(self.variant, position)
            return fetch()

    def as_variant(self, pipeline: Any) -> Any:
        feed = self._feed
        dataset = (_SwappedStream if feed.is_stream else _SwappedItems)(feed.dataset, self.pipeline, pipeline)
        if feed.loader is None:
            return dataset
        order: dict[str, Any] = {} if feed.is_stream else {"sampler": feed.indices}
        return DataLoader(
            dataset, (feed.batch_size or 1) if feed.batches else None, collate_fn=feed.collate_fn, **order
        )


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
    def __init__(self, dataset: Any, original: Any, transform: Any) -> None:
        # A wrapper is timed as the object that the Dataset calls, and a sequence by the steps that it then has.
        self.dataset = dataset
        self.transform = transform if is_sequence(transform) else None
        self._swap = lambda: _in_place_of(original, transform)


class _SwappedItems(_Swapped, torch.utils.data.Dataset[Any]):
    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        with self._swap():
            return self.dataset[index]


class _SwappedStream(_Swapped, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        stream = iter(self.dataset)
        end = object()
        while True:
            with self._swap():
                sample = next(stream, end)
            if sample is end:
                return
            yield sample
