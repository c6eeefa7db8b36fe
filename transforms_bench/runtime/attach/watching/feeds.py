"""Following torch's own iterator inside a loader: its sampler, its workers' start, and the batches that it gives.

A subclass may start that iterator in its constructor, or regroup its batches, so the loop alone does not show these.
"""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..patches import Patches
from .faults import Guard
from .fetching import Fetched, FetchWatch
from .loaders import LoaderWatch
from .transport import WatchedCollate, intercept_fetchers

# Far more than any loader fetches ahead.
_MOST_UNDELIVERED = 10_000


class Feed:
    """One iterator of torch's. It hears of each batch when that arrives, which may be long before it is asked for."""

    def __init__(self, watched: LoaderWatch, guard: Guard, on_fault: Callable[[str], None]) -> None:
        self._watched = watched
        self.guard = guard
        self._on_fault = on_fault
        self._undelivered: collections.deque[Fetched] = collections.deque(maxlen=_MOST_UNDELIVERED)
        self._epoch = 0

    def receive(self, fetched: Fetched) -> None:
        self.guard(self._receive, fetched)

    def _receive(self, fetched: Fetched) -> None:
        if fetched.epoch > self._epoch:
            # torch drops what persistent workers had made for an epoch that was left early.
            self._undelivered.clear()
            self._epoch = fetched.epoch
        self._undelivered.append(fetched)
        self._watched.add(fetched)
        if fetched.fault:
            self._on_fault(f"timing the steps of {self._watched.name} was turned off by {fetched.fault}")

    def deliver(self) -> None:
        if not self._undelivered:
            return
        fetched = self._undelivered.popleft()
        if fetched.samples is not None:
            self._watched.is_counted = True
            self._watched.current.samples += fetched.samples
        self._watched.current.work_ns += fetched.work_ns

    def add_sampler_time(self, time_ns: int) -> None:
        self._watched.current.sampler_ns += time_ns


def attach_feed(iterator: Any, watched: LoaderWatch, feed: Feed) -> None:
    """The collate_fn goes to wherever batches are made, under any start method, so it carries our watch there."""
    fetches = watched.local_fetches
    if iterator._num_workers:
        fetches = FetchWatch(start=watched.starts)
        watched.starts += 1
        watched.current.starts = 1
    iterator._collate_fn = WatchedCollate(iterator._collate_fn, fetches, feed)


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
        on_new(self, loader)
        if feed := _feed_of(self):
            feed.guard(feed.add_sampler_time, sampler_ns)

    @functools.wraps(own_next)
    def __next__(self: Any) -> Any:
        batch = own_next(self)
        if feed := _feed_of(self):
            feed.guard(feed.deliver)
        return batch

    patches.set(_BaseDataLoaderIter, "__init__", __init__)
    patches.set(_BaseDataLoaderIter, "__next__", __next__)
    for name in ("_reset", "_next_index"):
        patches.set(_BaseDataLoaderIter, name, _timed_as_sampler(getattr(_BaseDataLoaderIter, name)))
    intercept_fetchers(patches)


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
    return collate_fn.receiver if type(collate_fn) is WatchedCollate else None
