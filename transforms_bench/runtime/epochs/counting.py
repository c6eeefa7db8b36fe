"""How many samples a DataLoader's batches hold. A collated batch does not tell, so they are counted before that."""

from __future__ import annotations

import collections
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import get_worker_info

from ..variants.ready_batches import count_samples
from ..variants.user_dataset import UserDataset
from .attributes import Attributes


class SampleCounter:
    """Counts ready batches, of which nothing else is known, by their looks."""

    def __init__(self) -> None:
        self._delivered = 0

    def add(self, batch: Any) -> None:
        self._delivered += self._size_of(batch)

    def take(self) -> float:
        """The samples in the batches that were added since it was last asked."""
        delivered = self._delivered
        self._delivered = 0
        return delivered

    def _size_of(self, batch: Any) -> int:
        return count_samples(batch)


class CountingBatchSampler(SampleCounter):
    """Stands in for a batch sampler, and notes the size of each batch that it asks for."""

    def __init__(self, batcher: Any) -> None:
        super().__init__()
        self._batcher = batcher
        self._undelivered: collections.deque[int] = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        self._undelivered.clear()
        for indices in self._batcher:
            self._undelivered.append(len(indices))
            yield indices

    def __len__(self) -> int:
        return len(self._batcher)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batcher"), name)

    def _size_of(self, batch: Any) -> int:
        # A subclass's own iterator may do without the batch sampler.
        return self._undelivered.popleft() if self._undelivered else count_samples(batch)


class CountingCollate(SampleCounter):
    """Stands in for a stream's collate_fn. Only the workers know where their streams end, so they count."""

    def __init__(self, collate_fn: Callable[[Any], Any], workers: int) -> None:
        super().__init__()
        self._collate_fn = collate_fn
        # In shared memory, with a place for each worker.
        self._samples = multiprocessing.RawArray("q", max(workers, 1))
        self._batches = multiprocessing.RawArray("q", max(workers, 1))

    def __call__(self, samples: list[Any]) -> Any:
        info = get_worker_info()
        worker = info.id if info else 0
        self._samples[worker] += len(samples)
        self._batches[worker] += 1
        return self._collate_fn(samples)

    def take(self) -> float:
        """By the mean size, since the workers may have collated more than was delivered."""
        batches = super().take()
        return batches * sum(self._samples) / max(sum(self._batches), 1)

    def _size_of(self, batch: Any) -> int:
        return 1


def add_counter(attributes: Attributes, dataset: UserDataset | None) -> SampleCounter:
    """Puts a counter among the loader's attributes, where it needs one there."""
    if dataset and dataset.is_asked_for_batches:
        sampler = attributes["sampler"] = CountingBatchSampler(attributes["sampler"])
        return sampler
    if dataset and not dataset.makes_batches:
        return SampleCounter()
    if dataset and dataset.is_stream:
        collate = attributes["collate_fn"] = CountingCollate(attributes["collate_fn"], attributes["num_workers"])
        return collate
    batcher = attributes["batch_sampler"] = CountingBatchSampler(attributes["batch_sampler"])
    return batcher
