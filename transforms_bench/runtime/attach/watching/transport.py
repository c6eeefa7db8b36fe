"""Carrying a FetchWatch to wherever batches are made, and what it sees back with each batch."""

from __future__ import annotations

import functools
import operator
import os
import runpy
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from torch.utils.data import _DatasetKind

from ...tree.proxy import PickledCall, Proxy
from ..patches import Patches
from .fetching import Fetched, FetchWatch

_OWN_PACKAGE = os.path.join(os.path.dirname(__file__), os.pardir, os.pardir, "worker", "own_package.py")
# Other code may look at a batch before it sends it, and must get the batch itself.
_KNOWN_WORKER_LOOPS = ("torch.utils.data.", "torchdata.stateful_dataloader.")


class Receiver(Protocol):
    """In the training process."""

    def receive(self, fetched: Fetched) -> None: ...


_receivers: weakref.WeakValueDictionary[bytes, Receiver] = weakref.WeakValueDictionary()


class WatchedCollate:
    """Takes the place of an iterator's collate_fn. The fetcher that is made with it gets the user's own."""

    def __init__(self, collate_fn: Callable[[Any], Any], fetches: FetchWatch, receiver: Receiver) -> None:
        self.collate_fn = collate_fn
        self.fetches = fetches
        self.receiver: Receiver | None = receiver
        self.process_id = os.getpid()
        self.address = os.urandom(8)
        _receivers[self.address] = receiver

    def __call__(self, samples: Any) -> Any:
        return self.collate_fn(samples)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker first imports this package by its location, since its environment may not lead there."""
        attributes = {**vars(self), "receiver": None}
        in_order = (PickledCall(runpy.run_path, _OWN_PACKAGE), PickledCall(_arrive_in_worker, attributes))
        return operator.getitem, (in_order, 1)


def _arrive_in_worker(attributes: dict[str, Any]) -> WatchedCollate:
    intercept_fetchers(Patches())
    collate = object.__new__(WatchedCollate)
    vars(collate).update(attributes)
    return collate


def _arrive_from_worker(address: bytes, fetched: Fetched, batch: Any) -> Any:
    """Unpickling calls this, so torch's code in the training process sees only the batch."""
    if receiver := _receivers.get(address):
        receiver.receive(fetched)
    return batch


def _arrive_with_clocks(address: bytes, fetched: Fetched, before_ns: int, batch: Any, after_ns: int) -> Any:
    if fetched.sampled:
        fetched.sampled.send_ns = after_ns - before_ns
    return _arrive_from_worker(address, fetched, batch)


class _SendersClock:
    """It arrives as the processor time of the thread that pickles it. Pickling a batch copies it into shared memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (time.thread_time_ns(),)


def intercept_fetchers(patches: Patches) -> None:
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
