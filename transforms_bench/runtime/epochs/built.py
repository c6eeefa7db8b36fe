"""A DataLoader for a variant that has none of its own: a list of steps, or a Dataset alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ...model.ids import sample_seed
from ...model.interfaces import Source
from ..loaders.base import SampleMaker
from ..loaders.handover import collate
from ..loaders.steps import StepsMaker


@dataclass
class _StepsDataset:
    """A list of steps on stored images, with the draws of the timed run."""

    maker: StepsMaker
    source: Source
    seed: int

    def __getitem__(self, position: int) -> Any:
        item: Any = self.source[position]
        return self.maker.make_sample(item, sample_seed(self.seed, item.id))


class _RepeatedStream(IterableDataset):
    """A user's stream, begun again whenever it ends. How workers share it is up to the stream."""

    def __init__(self, stream: Iterable[Any]) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Any]:
        is_empty = False
        while not is_empty:
            is_empty = True
            for sample in self._stream:
                is_empty = False
                yield sample


class BuiltLoader:
    """It goes through the samples of a run, and begins again where more are asked for."""

    def __init__(self, maker: SampleMaker, source: Source, seed: int, batch_size: int | None) -> None:
        self._order: list[Any] = []
        own = maker.variant.dataset
        dataset: Any
        if isinstance(maker, StepsMaker):
            dataset = _StepsDataset(maker, source, seed)
            self._indices = list(range(len(source)))
        else:
            assert own
            dataset = _RepeatedStream(own.dataset) if own.is_stream else own.dataset
            self._indices = own.indices
        sampler = None if own and own.is_stream else self._order
        self.loader = DataLoader(dataset, batch_size, sampler=sampler, collate_fn=collate)

    def batches(self, samples: int) -> Iterable[Any]:
        """Its workers fetch no more than these, so none is still busy when the next epoch begins."""
        self._order[:] = itertools.islice(itertools.cycle(self._indices), samples)
        return itertools.islice(self.loader, math.ceil(samples / (self.loader.batch_size or 1)))
