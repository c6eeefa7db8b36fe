"""The instrument on a real DataLoader: it counts and times each batch where that is made. `loader` and `watch` use it.

A batch does not tell how many samples it holds, and a subclass may regroup batches, so the loop alone does not show
them. The instrument therefore sits in torch's own iterator. An iterator's collate_fn goes to wherever batches are made,
under any start method, so a stand-in for it carries a `FetchTimer` there. What that sees comes back in the pickle of
each batch, and a `Feed` adds it to the loader's tally once the iterator gives that batch out.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import os
import runpy
import sys
import time
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.utils.data import BatchSampler, _DatasetKind
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .model.messages import LineCosts
from .model.records import SampledBatch, SampleRecord, Tally, WorkerTrace
from .patches import Patches, PickledCall, Proxy
from .user_code import is_from_signal_handler
from .variants.datasets import count_samples

_OWN_PACKAGE = os.path.join(os.path.dirname(__file__), "own_package.py")


# Other code may look at a batch before it sends it, and must get the batch itself.
_KNOWN_WORKER_LOOPS = ("torch.utils.data.", "torchdata.stateful_dataloader.")


# Far more than any loader fetches ahead.
_MOST_UNDELIVERED = 10_000


T = TypeVar("T")


_LONGEST_MESSAGE = 300


class Guard:
    """Makes our own calls until one of them fails. It must never stand around the user's code."""

    def __init__(self, on_fault: Callable[[str], None]) -> None:
        self._on_fault = on_fault
        self.is_off = False

    def __call__(self, call: Callable[..., T], *arguments: Any) -> T | None:
        if self.is_off:
            return None
        try:
            return call(*arguments)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self.turn_off(_describe(error))
            return None

    def turn_off(self, fault: str) -> None:
        self.is_off = True
        self._on_fault(fault)


def _describe(error: Exception) -> str:
    message = traceback.format_exception_only(type(error), error)[-1].strip()
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{message[:_LONGEST_MESSAGE]} ({os.path.basename(place.filename)}, line {place.lineno})"


@dataclass
class Fetched:
    """What is told of one batch."""

    # Counted by each worker.
    epoch: int
    work_ns: int
    samples: int | None = None
    sampled: SampledBatch | None = None
    trace: WorkerTrace | None = None
    records: list[SampleRecord] | None = None
    # By stage.
    lines: dict[str, LineCosts] | None = None
    fault: str | None = None


class FetchTimer:
    """Counts and times each batch of one worker. A subclass may look at some in detail."""

    def __init__(self) -> None:
        self.epochs = 0
        # Whether each list of indices is a batch, though the loader itself makes none.
        self.is_asked_for_batches = False
        self._batches = 0
        self._guard = Guard(self._note_fault)
        self._fault: str | None = None

    def fetch(self, fetcher: Any, indices: Any, epoch: int, is_first: bool) -> tuple[Any, Fetched]:
        fetched = Fetched(epoch, work_ns=0)
        sampling = self._guard(self._choose_sampling, fetcher, indices, epoch)
        own_collate = fetcher.collate_fn

        def collate(samples: Any) -> Any:
            if fetcher.auto_collation or self.is_asked_for_batches:
                fetched.samples = self._guard(_count, fetcher, indices, samples)
            return sampling.collate(own_collate, samples) if sampling else own_collate(samples)

        fetcher.collate_fn = collate
        start = time.perf_counter_ns()
        try:
            batch = sampling.fetch(indices) if sampling else fetcher.fetch(indices)
        finally:
            fetcher.collate_fn = own_collate
        fetched.work_ns = time.perf_counter_ns() - start
        self._batches += 1
        if fetched.samples is None:
            fetched.samples = self._guard(count_samples, batch)
        self._guard(self._tell, fetched, sampling, batch, is_first)
        fetched.fault = self._fault
        self._fault = None
        return batch, fetched

    def opening(self, dataset: Any) -> contextlib.AbstractContextManager[None]:
        """It stands around the start of an epoch."""
        return contextlib.nullcontext()

    def turn_off(self) -> None:
        self._guard.is_off = True

    def _note_fault(self, fault: str) -> None:
        self._fault = fault

    def _choose_sampling(self, fetcher: Any, indices: Any, epoch: int) -> Any:
        """What fetches and collates this batch in the fetcher's place, if anything."""

    def _tell(self, fetched: Fetched, sampling: Any, batch: Any, is_first: bool) -> None:
        pass


def _count(fetcher: Any, indices: Any, samples: Any) -> int:
    """Before they are collated, after which a batch does not tell. A batch sampler may give a generator of indices."""
    return len(samples if hasattr(fetcher, "dataset_iter") or not hasattr(indices, "__len__") else indices)


class LoaderTally:
    """What the iterators of one DataLoader have given out."""

    def __init__(self) -> None:
        # Of the epoch that was called last. Workers may start before the first, and what that takes is nobody's wait.
        self.current = Tally()
        # Whether its samples are counted where they are made.
        self.is_counted = False

    def add(self, fetched: Fetched) -> None:
        """It hears of each batch when that arrives, which may be long before it is asked for."""

    def count(self, batch: Any, samples: int) -> None:
        self.is_counted = True
        self.current.samples += samples

    def count_by_looks(self, batch: Any, tally: Tally) -> None:
        """For a loader that iterates without torch's iterator."""
        if not self.is_counted:
            tally.samples += count_samples(batch)


class EpochTally(LoaderTally):
    """What a plain loop has got in one epoch. A subclass may drop, repeat, join or split torch's batches."""

    def __init__(self) -> None:
        super().__init__()
        self.begin()

    def begin(self) -> None:
        # The samples in each batch that torch's iterator has given, and in each that has reached the loop.
        self._made: list[int] = []
        self._got: list[int] = []
        self._latest: Any = None

    def count(self, batch: Any, samples: int) -> None:
        self._made.append(samples)
        self._latest = batch

    def got(self, batch: Any) -> None:
        self._got.append(self._made[-1] if self._made and batch is self._latest else count_samples(batch))

    def samples_in(self, batches: int) -> int:
        """Of the first so many. Where the loop got one for each that was made, they were at most changed."""
        return sum((self._made if len(self._made) == len(self._got) else self._got)[:batches])


class Feed:
    """Follows one iterator of torch's."""

    def __init__(self, tally: LoaderTally, guard: Guard, on_fault: Callable[[str], None]) -> None:
        self._tally = tally
        self.guard = guard
        self._on_fault = on_fault
        # Each with the id of its batch.
        self._undelivered: collections.deque[tuple[int, Fetched]] = collections.deque(maxlen=_MOST_UNDELIVERED)
        self._epoch = 0

    def attach(self, iterator: Any, fetches: FetchTimer) -> None:
        """Before any worker starts."""
        fetches.is_asked_for_batches = isinstance(iterator._index_sampler, BatchSampler)
        iterator._collate_fn = WatchedCollate(iterator._collate_fn, fetches, self)

    def receive(self, fetched: Fetched, batch: Any) -> None:
        self.guard(self._receive, fetched, id(batch))

    def _receive(self, fetched: Fetched, batch_id: int) -> None:
        if fetched.epoch > self._epoch:
            # torch drops what persistent workers had made for an epoch that was left early.
            self._undelivered.clear()
            self._epoch = fetched.epoch
        self._undelivered.append((batch_id, fetched))
        self._tally.add(fetched)
        if fetched.fault:
            self._on_fault(fetched.fault)

    def deliver(self, batch: Any) -> None:
        """Workers overtake each other. A pinned batch is another object, and goes by the order of arrival."""
        if not self._undelivered:
            return
        place = next((place for place, (batch_id, _) in enumerate(list(self._undelivered)) if batch_id == id(batch)), 0)
        _, fetched = self._undelivered[place]
        del self._undelivered[place]
        if fetched.samples is not None:
            self._tally.count(batch, fetched.samples)
        self._tally.current.work_ns += fetched.work_ns

    def add_sampler_time(self, time_ns: int) -> None:
        self._tally.current.sampler_ns += time_ns


def intercept_iterators(patches: Patches, on_new: Callable[[Any, Any], None]) -> None:
    """`on_new` gets each iterator with its loader, before any worker starts."""
    own_init = _BaseDataLoaderIter.__init__
    own_next = _BaseDataLoaderIter.__next__

    @functools.wraps(own_init)
    def __init__(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        start = time.perf_counter_ns()
        own_init(self, loader, *arguments, **keywords)
        # It calls iter() of the sampler, and does little else.
        sampler_ns = time.perf_counter_ns() - start
        if _feed_of(self) is None:
            on_new(self, loader)
        if feed := _feed_of(self):
            feed.guard(feed.add_sampler_time, sampler_ns)

    @functools.wraps(own_next)
    def __next__(self: Any) -> Any:
        batch = own_next(self)
        if feed := _feed_of(self):
            feed.guard(feed.deliver, batch)
        return batch

    patches.set(_BaseDataLoaderIter, "__init__", __init__)
    patches.set(_BaseDataLoaderIter, "__next__", __next__)
    for name in ("_reset", "_next_index"):
        patches.set(_BaseDataLoaderIter, name, _timed_as_sampler(getattr(_BaseDataLoaderIter, name)))
    _intercept_fetchers(patches)


def _timed_as_sampler(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def timed(self: Any, *arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter_ns()
        try:
            return method(self, *arguments, **keywords)
        finally:
            if feed := _feed_of(self):
                feed.guard(feed.add_sampler_time, time.perf_counter_ns() - start)

    return timed


def _feed_of(iterator: Any) -> Any:
    collate_fn = getattr(iterator, "_collate_fn", None)
    return collate_fn.feed if type(collate_fn) is WatchedCollate else None


_feeds: weakref.WeakValueDictionary[bytes, Feed] = weakref.WeakValueDictionary()


class WatchedCollate:
    """Takes the place of an iterator's collate_fn. The fetcher that is made with it gets the user's own."""

    def __init__(self, collate_fn: Callable[[Any], Any], fetches: FetchTimer, feed: Feed) -> None:
        self.collate_fn = collate_fn
        self.fetches = fetches
        self.feed: Feed | None = feed
        self.process_id = os.getpid()
        self.address = os.urandom(8)
        _feeds[self.address] = feed

    def __call__(self, samples: Any) -> Any:
        return self.collate_fn(samples)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker first imports this package by its location, since its environment may not lead there."""
        attributes = {**vars(self), "feed": None}
        in_order = (PickledCall(runpy.run_path, _OWN_PACKAGE), PickledCall(_arrive_in_worker, attributes))
        return operator.getitem, (in_order, 1)


def _arrive_in_worker(attributes: dict[str, Any]) -> WatchedCollate:
    _intercept_fetchers(Patches())
    collate = object.__new__(WatchedCollate)
    vars(collate).update(attributes)
    return collate


def _arrive_from_worker(address: bytes, fetched: Fetched, batch: Any) -> Any:
    """Unpickling calls this, so torch's code in the training process sees only the batch."""
    if feed := _feeds.get(address):
        feed.receive(fetched, batch)
    return batch


def _arrive_with_clocks(address: bytes, fetched: Fetched, before_ns: int, batch: Any, after_ns: int) -> Any:
    if fetched.sampled:
        fetched.sampled.send_ns = after_ns - before_ns
    return _arrive_from_worker(address, fetched, batch)


class _SendersClock:
    """It arrives as the processor time of the thread that pickles it. Pickling a batch copies it into shared memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (time.thread_time_ns(),)


def _intercept_fetchers(patches: Patches) -> None:
    own_create = _DatasetKind.create_fetcher
    if own_create.__module__ == __name__:
        return

    def create_fetcher(kind: Any, dataset: Any, auto_collation: bool, collate_fn: Any, drop_last: bool) -> Any:
        if type(collate_fn) is not WatchedCollate:
            return own_create(kind, dataset, auto_collation, collate_fn, drop_last)
        create = functools.partial(own_create, kind, dataset, auto_collation, collate_fn.collate_fn, drop_last)
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_KNOWN_WORKER_LOOPS):
            return create()
        with collate_fn.fetches.opening(dataset):
            start = time.perf_counter_ns()
            fetcher = create()
            opening_ns = time.perf_counter_ns() - start
        return _WatchedFetcher(fetcher, collate_fn, opening_ns)

    patches.set(_DatasetKind, "create_fetcher", staticmethod(create_fetcher))


class _WatchedFetcher(Proxy):
    """torch makes a fetcher for each epoch, and it makes each batch."""

    __slots__ = ("_collate", "_epoch", "_is_first", "_opening_ns")

    def __init__(self, fetcher: Any, collate: WatchedCollate, opening_ns: int) -> None:
        super().__init__(fetcher)
        self._collate = collate
        # Calling iter() of a stream is work on its first batch.
        self._opening_ns = opening_ns
        self._is_first = True
        collate.fetches.epochs += 1
        self._epoch = collate.fetches.epochs

    def fetch(self, indices: Any) -> Any:
        collate = self._collate
        is_first = self._is_first
        self._is_first = False
        batch, fetched = collate.fetches.fetch(self._proxied, indices, self._epoch, is_first)
        if is_first:
            fetched.work_ns += self._opening_ns
        if os.getpid() == collate.process_id:
            return _arrive_from_worker(collate.address, fetched, batch)
        return PickledCall(_arrive_with_clocks, collate.address, fetched, _SendersClock(), batch, _SendersClock())
