"""A user's Dataset or DataLoader as a variant: which samples it has, and how one is fetched."""

from __future__ import annotations

import contextlib
import itertools
import operator
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler, Subset

from ...model.errors import InputError
from ...model.interfaces import OwnSamples

# The timed run, a twin and the audit each move through a stream at their own pace.
_CURSORS = 3


def is_dataset(value: Any) -> bool:
    if isinstance(value, (DataLoader, torch.utils.data.Dataset)):
        return True
    plain = isinstance(value, (list, tuple, set, str, bytes, Mapping, type)) or callable(value)
    return not plain and hasattr(value, "__getitem__") and (hasattr(value, "__len__") or hasattr(value, "__iter__"))


@dataclass
class _Cursor:
    """An iterator over a stream, and how many samples it has given."""

    stream: Iterator[Any]
    position: int = 0


class UserDataset:
    """A user's Dataset, alone or with its DataLoader, and the samples that were drawn from it."""

    def __init__(self, given: Any) -> None:
        self.loader = given if isinstance(given, DataLoader) else None
        self.dataset: Any = given.dataset if self.loader is not None else given
        self.is_stream = isinstance(self.dataset, IterableDataset) or not hasattr(type(self.dataset), "__getitem__")
        self.is_stream |= self.loader is None and not hasattr(self.dataset, "__len__")
        # None for a Dataset alone, which is collated as any variant's outputs are.
        self.collate_fn: Callable[..., Any] | None = None if self.loader is None else self.loader.collate_fn
        batcher = None if self.loader is None else self.loader.batch_sampler
        # Without a batch sampler, each item is a batch already.
        self.makes_batches = self.loader is None or batcher is not None
        self.batch_size: int | None = getattr(batcher, "batch_size", None)
        self.has_own_batches = batcher is not None and type(batcher) is not BatchSampler
        # Of a batch sampler of the user's own: the positions at which its batches end.
        self.batch_ends: set[int] = set()
        self.indices: list[Any] = []
        self._cursors: list[_Cursor] = []

    def draw(self, count: int, seed: int) -> None:
        """Chooses up to `count` samples as the loader would. The global generators have been seeded."""
        if self.is_stream:
            self.indices = list(range(self._stream_length(count)))
            return
        loader = self.loader
        batcher = None if loader is None else loader.batch_sampler
        own_batches = self.has_own_batches
        sampler: Any = None if loader is None else getattr(batcher, "sampler", loader.sampler)
        if loader is None or (not own_batches and type(sampler) is SequentialSampler):
            # A folder's first samples are all of one class, so an order that is no choice is shuffled.
            self.indices = random.Random(seed).sample(range(len(self.dataset)), min(count, len(self.dataset)))
            return
        with _generators_seeded([loader, sampler, batcher], seed):
            self.indices = []
            batches: Any = batcher if own_batches else ([index] for index in sampler)
            for batch in batches:
                self.indices += batch
                if own_batches:
                    self.batch_ends.add(len(self.indices) - 1)
                if len(self.indices) >= count:
                    break
        del self.indices[count:]
        if self.batch_ends and not self.batch_size:
            self.batch_size = round((max(self.batch_ends) + 1) / len(self.batch_ends))

    def _stream_length(self, most: int) -> int:
        with contextlib.suppress(TypeError):
            return min(len(self.dataset), most)
        return sum(1 for _ in itertools.islice(self.dataset, most))

    def ids(self) -> list[int] | None:
        """The indices, where they are whole numbers."""
        try:
            return [operator.index(index) for index in self.indices]
        except TypeError:
            return None

    def fetcher(self, position: int, seed_at: Callable[[int], None]) -> Callable[[], Any]:
        """The call to time. A stream is first brought to its place, with the draws that it would have made."""
        if not self.is_stream:
            index = self.indices[position]
            dataset = self.dataset
            # As a DataLoader does. Subset has the method only to pass it on.
            if self.makes_batches and _fetches_batches(dataset):
                return lambda: _only(dataset.__getitems__([index]))
            return lambda: dataset[index]
        behind = [cursor for cursor in self._cursors if cursor.position <= position]
        if not behind:
            seed_at(0)
            self._cursors = [*self._cursors[1 - _CURSORS :], _Cursor(iter(self.dataset))]
        cursor = max(behind or self._cursors[-1:], key=lambda one: one.position)
        while cursor.position < position:
            seed_at(cursor.position)
            _advance(cursor)
        return lambda: _advance(cursor)

    def fetch_batch(self, positions: list[int]) -> list[Any]:
        indices = [self.indices[position] for position in positions]
        if self.makes_batches and _fetches_batches(self.dataset):
            return list(self.dataset.__getitems__(indices))
        return [self.dataset[index] for index in indices]

    def describe(self) -> str:
        size = ""
        with contextlib.suppress(TypeError):
            size = f" of {len(self.dataset):,} samples"
        batches = f", in batches of {self.batch_size}" if self.batch_size else ""
        return f"{type(self.dataset).__name__}{size}{batches}"


def draw_together(datasets: list[UserDataset], count: int, seed: int, decoders: bool) -> OwnSamples:
    """All variants get the samples that the first would load, so that they are compared in pairs."""
    # A batch sampler's order may be what its collate_fn needs, so the first that has one leads.
    first, *others = sorted(datasets, key=lambda dataset: not dataset.has_own_batches)
    sizes = {len(dataset.dataset) for dataset in datasets if not dataset.is_stream}
    if len(sizes) > 1:
        lengths = " and ".join(f"{size:,}" for size in sorted(sizes))
        raise InputError(
            f"the Datasets have {lengths} samples, so an index cannot mean the same in each. Give them the same data."
        )
    streams = [dataset for dataset in datasets if dataset.is_stream]
    if streams:
        # A stream can only be read in its own order, which the others then follow.
        for stream in streams:
            stream.draw(count, seed)
        shortest = min([len(stream.indices) for stream in streams] + list(sizes))
        first.indices = list(range(shortest))
    else:
        first.draw(count, seed)
    if not first.indices:
        raise InputError("the Dataset gives no samples. Check its path and its arguments.")
    for dataset in others:
        dataset.indices = first.indices
        dataset.batch_ends = first.batch_ends if dataset.has_own_batches else set()
    notes = []
    if decoders:
        notes.append("--decoders takes the place of the Dataset's own loader, and of all else that it does.")
    samplers = {type(getattr(dataset.loader, "sampler", None)) for dataset in datasets}
    if others and (first.has_own_batches or len(samplers) > 1):
        notes.append("All variants follow one sampler's order. To compare samplers, time each in its own run.")
    if any(not one.is_stream and one.makes_batches and _fetches_batches(one.dataset) for one in datasets):
        notes.append(
            "__getitems__ is timed with one index, so a cost that a batch shares counts in full. "
            "`loader` fetches whole batches."
        )
    ids = first.ids() or list(range(len(first.indices)))
    return OwnSamples(ids, min(sizes, default=0), first.describe(), repeatable=not streams, notes=notes)


def _only(fetched: Any) -> Any:
    return fetched[0] if isinstance(fetched, list) and len(fetched) == 1 else fetched


def _fetches_batches(dataset: Any) -> bool:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None))


def _advance(cursor: _Cursor) -> Any:
    cursor.position += 1
    try:
        return next(cursor.stream)
    except StopIteration:
        raise IndexError(
            f"the dataset ended after {cursor.position - 1} samples. Give --num-samples below that"
        ) from None


@contextlib.contextmanager
def _generators_seeded(holders: list[Any], seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for holder in holders:
            generator = getattr(holder, "generator", None)
            if isinstance(generator, torch.Generator):
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
