"""Watching all DataLoaders of one process. Each call of ours is guarded, and none of the script's is."""

from __future__ import annotations

import functools
import os
import platform
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ....model.watching import WatchedProcess
from ...process.machine import describe_machine
from ...user_files.lines import calling_line
from ...variants.ready_batches import count_samples
from ..interception import has_gradients, intercept, stop_intercepting
from ..iterator_proxy import iterator_proxy
from ..patches import Patches
from ..roles import Rank, is_loaders_worker, own_rank
from .applier import Applier
from .compiler import hide_from_compiler
from .faults import Guard
from .feeds import Feed, attach_feed, intercept_iterators
from .hook import WatchSettings, say
from .loaders import Iteration, LoaderWatch
from .parts import PartFile
from .registry import Registry
from .thread_waits import ThreadWaits
from .training import TrainedLoaders
from .transport import WatchedCollate

_MOST_FAULTS = 8
# So far past the limit, a run without a backward pass is told why it goes on.
_PATIENCE_BATCHES = 200
_VERSIONED = {"torch": "torch", "torchvision": "torchvision", "pillow": "PIL", "numpy": "numpy"}


class Watcher:
    """`stop` is called once the training has had its batches, and again for as long as it goes on."""

    def __init__(
        self, settings: WatchSettings, stop: Callable[[], None], clock: Callable[[], int] = time.perf_counter_ns
    ) -> None:
        self._settings = settings
        self._stop = stop
        self._clock = clock
        self._guard = Guard(self._turn_off)
        self._patches = Patches()
        self._applier = Applier(settings.apply) if settings.apply else None
        self._begin_in_this_process()

    def _begin_in_this_process(self) -> None:
        self._process_id = os.getpid()
        self._registry = Registry()
        self._part = PartFile(self._settings.folder)
        self._origin: int | None = None
        self._batches = 0
        self._trained = TrainedLoaders()
        self._waits = ThreadWaits()
        self._rank = Rank(0, 1, None)
        self._machine: dict[str, Any] = {}
        self._accelerator: str | None = None
        self._faults: list[str] = []
        self._has_reached_limit = False
        # Several threads may iterate loaders.
        self._publishing = threading.RLock()

    def start(self) -> None:
        intercept_iterators(self._patches, functools.partial(self._guard, self._attach))
        intercept(self)

    def close(self) -> None:
        """torch is then as it was. Persistent workers that live on still time a few batches, which nobody hears of."""
        self.publish_last()
        self._guard.is_off = True
        self._stop_sampling()
        stop_intercepting(self)
        self._patches.undo()

    def publish_last(self) -> None:
        if self._process_id == os.getpid() and self._registry.watched and not self._has_reached_limit:
            self._guard(self._publish, True)

    def made(self, loader: Any) -> None:
        self._guard(self._note_made, loader)

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        watched = self._guard(self._begin_epoch, loader)
        self._stop_if_due()
        if watched is None:
            return own_iter()
        start = self._now()
        try:
            iterator = own_iter()
        finally:
            self._guard(watched.loop.waited, start, self._now())
        iteration = watched.iteration = Iteration()
        proxy = iterator_proxy(iterator, functools.partial(self._next_batch, watched, iteration))
        iteration.iterator = weakref.ref(proxy)
        return proxy

    def before_backward(self, losses: Any) -> None:
        if self._applier:
            self._applier.before_backward()
        self._guard(self._note_backward, losses)
        self._stop_if_due()

    def _next_batch(self, watched: LoaderWatch, iteration: Iteration, iterator: Iterator[Any]) -> Any:
        self._guard(self._before_next, watched, iteration)
        self._stop_if_due()
        waited_before_ns = self._waits.all_ns
        start = self._now()
        try:
            batch = next(iterator)
        except StopIteration:
            self._guard(watched.loop.ran_out, start, self._now())
            raise
        except BaseException:
            self._guard(watched.loop.waited, start, self._now())
            raise
        self._guard(self._after_next, watched, batch, start, self._now(), waited_before_ns)
        return batch

    def _now(self) -> int:
        return self._clock() - (self._origin or 0)

    def _stop_if_due(self) -> None:
        if self._has_reached_limit and not self._guard.is_off and self._process_id == os.getpid():
            self._stop()

    def _is_training_process(self) -> bool:
        if is_loaders_worker():
            return False
        if self._process_id != os.getpid():
            self._begin_in_this_process()
        return True

    def _note_made(self, loader: Any) -> None:
        if self._is_training_process():
            self._registry.made(loader)
            if self._applier:
                self._applier.made(loader)

    def _attach(self, iterator: Any, loader: Any) -> None:
        if type(iterator._collate_fn) is WatchedCollate or not self._is_training_process():
            return
        is_applied = bool(self._applier and self._applier.before_workers_start(loader))
        if watched := self._registry.watch_of(loader):
            watched.applied_starts += is_applied
            watched.all_starts += 1
            attach_feed(iterator, watched, Feed(watched, self._guard, self._note_fault))

    def _begin_epoch(self, loader: Any) -> LoaderWatch | None:
        watched = self._registry.watch_of(loader) if self._is_training_process() else None
        if watched is None:
            return None
        if self._origin is None:
            self._machine = describe_machine()
            self._origin = self._clock()
        # The process group may be gone by the last epoch.
        self._rank = max(own_rank(), self._rank, key=lambda rank: rank.count)
        self._check_limit(watched)
        watched.loop.begin_epoch(self._now())
        watched.line = calling_line()
        return watched

    def _before_next(self, watched: LoaderWatch, iteration: Iteration) -> None:
        watched.follow(iteration, self._now())
        watched.loop.begin_call(self._now(), self._waits.training_ns)
        self._check_limit(watched)
        if self._part.is_due(self._batches) and not self._has_reached_limit:
            self._publish(has_ended=False)

    def _after_next(self, watched: LoaderWatch, batch: Any, start: int, end: int, waited_before_ns: int) -> None:
        self._batches += 1
        hide_from_compiler()
        loop = watched.loop
        loop.current.inner_wait_ns += self._waits.add(end - start, waited_before_ns, loop.epoch_trains)
        loop.gave_batch(start, end, self._waits.training_ns)
        if not watched.is_counted:
            loop.current.samples += count_samples(batch)
        watched.had_gradients = has_gradients()
        watched.thread = threading.get_ident()
        self._trained.gave_batch(watched)
        limit = self._settings.batches
        if limit and self._batches == limit + _PATIENCE_BATCHES and not self._trained.last_trained:
            say(f"no backward() has followed {self._batches:,} batches, so none counts as a training batch yet.")
        if self._batches == 1:
            self._publish(has_ended=False)

    def _note_backward(self, losses: Any) -> None:
        if self._process_id != os.getpid():
            return
        for watched in self._trained.backward():
            if not watched.loop.trains:
                self._part.make_due()
            watched.loop.note_backward(self._now())
            watched.training_line = watched.training_line or watched.line
            watched.is_fetched_ahead = watched.thread != threading.get_ident()
        loss = losses[0] if isinstance(losses, (list, tuple)) and losses else losses
        if isinstance(loss, torch.Tensor) and loss.device.type != "cpu":
            self._accelerator = loss.device.type

    def _check_limit(self, watched: LoaderWatch) -> None:
        limit = self._settings.batches
        if limit and watched.loop.trained_batches >= limit and not self._has_reached_limit:
            self._has_reached_limit = True
            self._publish(has_ended=True)

    def _note_fault(self, fault: str) -> None:
        if fault not in self._faults and len(self._faults) < _MOST_FAULTS:
            self._faults.append(fault)

    def _turn_off(self, fault: str) -> None:
        self._faults.append(f"watching was turned off by {fault}")
        self._has_reached_limit = False
        self._stop_sampling()
        limit = ", also past its number of batches" if self._settings.batches else ""
        say(f"watching was turned off by {fault}. Training goes on{limit}.")
        Guard(lambda _: None)(self._publish, True)

    def _stop_sampling(self) -> None:
        for watched in self._registry.watched:
            watched.local_fetches.turn_off()

    def _publish(self, has_ended: bool) -> None:
        with self._publishing:
            self._part.write(self._describe(has_ended), self._batches)

    def _describe(self, has_ended: bool) -> WatchedProcess:
        now = self._now()
        loaders = [watched.describe(now) for watched in self._registry.watched]
        return WatchedProcess(
            self._rank.number,
            self._rank.count,
            processors=self._machine.get("cpus", 1) / (self._rank.local_count or 1),
            environment=_versions() | self._machine,
            loaders=[loader for loader in loaders if loader.tally.epochs],
            # This starts nothing, and waits for nothing.
            accelerator=self._accelerator or ("cuda" if torch.cuda.is_initialized() else None),
            faults=self._faults,
            unwatched_loaders=self._registry.unwatched,
            has_reached_limit=self._has_reached_limit,
            has_ended=has_ended,
        )


def _versions() -> dict[str, str]:
    """Of what the script has imported."""
    versions = {"python": platform.python_version()}
    for key, module in _VERSIONED.items():
        if version := getattr(sys.modules.get(module), "__version__", None):
            versions[key] = str(version)
    return versions
