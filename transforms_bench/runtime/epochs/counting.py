"""How many samples a DataLoader's batches hold. A collated batch does not tell, so they are counted before that."""

from __future__ import annotations

import collections
import inspect
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, get_worker_info

from ..variants.ready_batches import count_samples
from ..variants.user_dataset import UserDataset
from .attributes import Attributes


class SampleCounter:
    """Counts batches by their looks. That is all there is for ready batches, and a subclass knows better."""

    def __init__(self) -> None:
        # For a DataLoader subclass that iterates in its own way: how many batches it may have asked for in advance.
        self.most_ahead: int | None = None
        self._batches = 0
        self._samples = 0
        self._by_looks = 0
        self._asked_before = 0

    def add(self, batch: Any) -> None:
        self._batches += 1
        self._samples += self._size_of(batch)
        if self.most_ahead is not None:
            self._by_looks += count_samples(batch)

    def take(self) -> float:
        """The samples in the batches that were added since it was last asked."""
        asked = self._batches_asked()
        ahead = asked - self._asked_before - self._batches
        # Such a subclass may join or split the batches that it gets.
        is_regrouped = self.most_ahead is not None and not 0 <= ahead <= self.most_ahead
        samples = self._by_looks if is_regrouped else self._samples * self._scale()
        self._asked_before = asked
        self._batches = self._samples = self._by_looks = 0
        return samples

    def _size_of(self, batch: Any) -> int:
        return count_samples(batch)

    def _scale(self) -> float:
        return 1

    def _batches_asked(self) -> int:
        return 0


class CountingBatchSampler(SampleCounter):
    """Stands in for a batch sampler, and notes the size of each batch that it asks for."""

    def __init__(self, batcher: Any) -> None:
        super().__init__()
        self._batcher = batcher
        self._undelivered: collections.deque[int] = collections.deque()
        self._asked = 0

    def __iter__(self) -> Iterator[Any]:
        self._undelivered.clear()
        for indices in self._batcher:
            self._undelivered.append(len(indices))
            self._asked += 1
            yield indices

    def __len__(self) -> int:
        return len(self._batcher)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batcher"), name)

    def _size_of(self, batch: Any) -> int:
        return self._undelivered.popleft() if self._undelivered else 0

    def _batches_asked(self) -> int:
        return self._asked


class CountingCollate(SampleCounter):
    """Stands in for a stream's collate_fn. Only the workers know where their streams end, so they count."""

    def __init__(self, collate_fn: Callable[[Any], Any], workers: int) -> None:
        super().__init__()
        self._collate_fn = collate_fn
        # In shared memory, with a place for each worker.
        self._collated_samples = multiprocessing.RawArray("q", max(workers, 1))
        self._collated_batches = multiprocessing.RawArray("q", max(workers, 1))

    def __call__(self, samples: list[Any]) -> Any:
        info = get_worker_info()
        worker = info.id if info else 0
        self._collated_samples[worker] += len(samples)
        self._collated_batches[worker] += 1
        return self._collate_fn(samples)

    def _size_of(self, batch: Any) -> int:
        return 1

    def _scale(self) -> float:
        """The mean size, since the workers may have collated more than was delivered."""
        return sum(self._collated_samples) / max(self._batches_asked(), 1)

    def _batches_asked(self) -> int:
        return sum(self._collated_batches)


def add_counter(loader: DataLoader[Any], attributes: Attributes, dataset: UserDataset | None) -> SampleCounter:
    """Puts a counter among the loader's attributes, where it needs one there."""
    counter = _counter_among(attributes, dataset)
    if inspect.unwrap(type(loader).__iter__) is not inspect.unwrap(DataLoader.__iter__):
        counter.most_ahead = attributes["num_workers"] * (attributes["prefetch_factor"] or 0)
    return counter


def _counter_among(attributes: Attributes, dataset: UserDataset | None) -> SampleCounter:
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
