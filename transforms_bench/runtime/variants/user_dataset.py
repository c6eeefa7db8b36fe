"""A user's Dataset or DataLoader as a variant: what kind it is, and how the samples of one measurement are fetched."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Subset

from ...model.draws import Draw
from .as_worker import ActingWorker

# The timed run, a twin and the audit each move through a stream at their own pace.
_CURSORS = 3


def is_dataset(value: Any) -> bool:
    if isinstance(value, (DataLoader, torch.utils.data.Dataset)):
        return True
    plain = isinstance(value, (list, tuple, set, str, bytes, Mapping, type)) or callable(value)
    return not plain and hasattr(value, "__getitem__") and (hasattr(value, "__len__") or hasattr(value, "__iter__"))


def length_of(value: Any) -> int | None:
    """Libraries say in many ways that a stream or a sampler has no length."""
    with contextlib.suppress(Exception):
        return len(value)
    return None


def batch_size_of(loader: DataLoader[Any]) -> int | None:
    """None where the batches come from the Dataset, or from a batch sampler that does not tell."""
    size = getattr(loader.batch_sampler, "batch_size", None) or loader.batch_size
    return size if isinstance(size, int) else None


@dataclass
class _Cursor:
    """A place in a stream."""

    # None before the first item: opening the stream is part of that item's cost.
    stream: Iterator[Any] | None = None
    position: int = 0


class UserDataset:
    """A user's Dataset, alone or with its DataLoader, and the samples that were drawn from it."""

    def __init__(self, given: Any) -> None:
        self.loader = given if isinstance(given, DataLoader) else None
        self.dataset: Any = given.dataset if self.loader is not None else given
        self.worker = ActingWorker(self.loader)
        self.is_stream = isinstance(self.dataset, IterableDataset) or not hasattr(type(self.dataset), "__getitem__")
        self.is_stream |= self.loader is None and not hasattr(self.dataset, "__len__")
        # None for a Dataset alone, which is collated as any variant's outputs are.
        self.collate_fn: Callable[..., Any] | None = None if self.loader is None else self.loader.collate_fn
        batcher = None if self.loader is None else self.loader.batch_sampler
        # Without a batch sampler, each item is a batch already.
        self.makes_batches = self.loader is None or batcher is not None
        self.batch_size = None if self.loader is None else batch_size_of(self.loader)
        self.has_own_batches = batcher is not None and type(batcher) is not BatchSampler
        # Its loader asks for a whole batch with one list of indices, so the size of a ready batch is known.
        self.is_asked_for_batches = not self.makes_batches and isinstance(given.sampler, BatchSampler)
        self.has_getitems = self.makes_batches and not self.is_stream and has_getitems(self.dataset)
        self.indices: list[Any] = []
        # Of ready batches: how many samples each holds.
        self.item_samples: list[int] = []
        self._cursors: list[_Cursor] = []

    def follow(self, draw: Draw) -> None:
        """From now on, position N is the draw's N-th measurement."""
        self.indices = self.indices[: draw.count] if draw.indices is None else draw.indices
        self._rows = draw.rows()
        self.fetches_batches = bool(draw.fetched_together)
        # Of a batch sampler of the user's own: the positions at which its batches end.
        self.batch_ends = {end - 1 for end in draw.batch_ends} if self.has_own_batches else set()
        self.row_samples = self.item_samples[: draw.count] or [len(row) for row in self._rows]
        self.row_samples += self.row_samples[-1:] * (len(self._rows) - len(self.row_samples))
        self.mean_row_samples = sum(self.row_samples) / len(self.row_samples)

    def fetcher(self, position: int, seed_at: Callable[[int], None]) -> Callable[[], Any]:
        """The call to time. A stream is first brought to its place, with the draws that it would have made."""
        self.worker.start()
        if self.is_stream:
            return partial(self.worker.call, self._advance, self._cursor_at(position, seed_at))
        indices = [self.indices[place] for place in self._rows[position]]
        if self.fetches_batches:
            return partial(self.worker.call, self._fetch_batches, indices)
        return partial(self.worker.call, self.fetch_one, *indices)

    def fetch_one(self, index: Any) -> Any:
        if not self.has_getitems:
            return self.dataset[index]
        fetched = self.dataset.__getitems__([index])
        return fetched[0] if isinstance(fetched, list) and len(fetched) == 1 else fetched

    def _fetch_batches(self, indices: list[Any]) -> list[Any]:
        """Another variant may have set the length of a row, so it is cut into batches of this one's own size."""
        size = len(indices) if self.batch_ends or not self.batch_size else self.batch_size
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        if self.has_getitems:
            return [self.dataset.__getitems__(batch) for batch in batches]
        return [[self.dataset[index] for index in batch] for batch in batches]

    def _cursor_at(self, position: int, seed_at: Callable[[int], None]) -> _Cursor:
        behind = [cursor for cursor in self._cursors if cursor.position <= position]
        if not behind:
            behind = [_Cursor()]
            self._cursors = self._cursors[1 - _CURSORS :] + behind
        cursor = max(behind, key=lambda one: one.position)
        while cursor.position < position:
            seed_at(cursor.position)
            self.worker.call(self._advance, cursor)
        return cursor

    def _advance(self, cursor: _Cursor) -> Any:
        if cursor.stream is None:
            cursor.stream = iter(self.dataset)
        cursor.position += 1
        try:
            return next(cursor.stream)
        except StopIteration:
            given = cursor.position - 1
            remedy = "Give --num-samples below that" if given else "A stream must start anew in each __iter__"
            raise IndexError(f"the dataset ended after {given} samples. {remedy}") from None

    def describe(self, has_ready_batches: bool) -> str:
        length = length_of(self.dataset)
        unit = "ready batches" if has_ready_batches else "samples"
        size = "" if length is None else f" of {length:,} {unit}"
        batches = f", in batches of {self.batch_size}" if self.loader is not None and batch_size_of(self.loader) else ""
        return f"{type(self.dataset).__name__}{size}{batches}"


def has_getitems(dataset: Any) -> bool:
    # Subset has the method only to pass it on.
    while dataset.__class__ is Subset:
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None))
