"""Watching the training of one process.

The `Watcher` stands in for iter() and next() of each DataLoader, hears of each sign of training, and passes both on to
the clock. Each call of ours is guarded, and none of the script's is. So a fault of ours turns watching off, and the
training goes on.
"""

from __future__ import annotations

import functools
import os
import platform
import sys
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ..hook.interception import Sign, SignKind, has_gradients, intercept, stop_intercepting
from ..instrument import Feed, Guard, intercept_iterators
from ..model.names import InputError
from ..model.records import WatchedProcess
from ..patches import Patches, iterator_proxy
from ..process import Rank, describe_machine, has_process_group, is_loaders_worker, own_rank
from ..user_code import apply_file, calling_line
from .folder import BEGUN, PartFile, WatchSettings, say
from .loaders import Registry, WatchedEpoch
from .sampler import start_sampling
from .stacks import can_read_frames
from .training import LoaderCall, TrainingClock

_MOST_FAULTS = 8
# So far past the limit, a run that has not reached it is told why it goes on.
_PATIENCE_BATCHES = 200
_VERSIONED = {"torch": "torch", "torchvision": "torchvision", "pillow": "PIL", "numpy": "numpy"}
# Devices on which the training thread's wait is known to be the training's.
_TIMED_DEVICES = ("cpu", "cuda")


class Watcher:
    """`stop` is called in the training thread once it has had its batches, and again for as long as it goes on."""

    def __init__(
        self, settings: WatchSettings, stop: Callable[[], None], clock: Callable[[], int] = time.perf_counter_ns
    ) -> None:
        self._settings = settings
        self._stop = stop
        self._clock = clock
        self._guard = Guard(self._turn_off)
        self._patches = Patches()
        self._applier = Applier(settings.apply) if settings.apply else None
        self._has_begun = False
        # A forked process must not free its parent's CUDA events.
        self._parents_clocks: list[TrainingClock] = []
        self._begin_in_this_process()

    def _begin_in_this_process(self) -> None:
        self._process_id = os.getpid()
        self._registry = Registry()
        self._part = PartFile(self._settings.folder)
        self._training = TrainingClock(self._clock, self._settings.batches)
        self._fetched_batches = 0
        # The wall clock and the process's own, when it first asked for a batch.
        self._began_ns: tuple[int, int] | None = None
        self._rank = Rank(0, 1, None)
        self._is_in_process_group = False
        self._machine: dict[str, Any] = {}
        self._device: str | None = None
        self._has_optimizer = False
        self._faults: list[str] = []
        self._has_told_of_limit = False
        self._has_explained = False

    def start(self) -> None:
        intercept_iterators(self._patches, functools.partial(self._guard, self._attach))
        intercept(self)
        self._start_sampling()

    def close(self) -> None:
        """torch is then as it was. Persistent workers that live on still time a few batches, which nobody hears of."""
        self.publish_last()
        self._guard.is_off = True
        self._stop_sampling()
        stop_intercepting(self)
        self._patches.close()

    def stop_soon(self) -> None:
        """At the training's next fetch or step, as if it had had its batches."""
        self._training.has_had_its_batches = True

    def publish_last(self) -> None:
        has_seen_any = self._registry.watched or self._training.totals.batches
        if self._process_id == os.getpid() and has_seen_any and not self._has_told_of_limit:
            self._guard(self._publish, True)

    def made(self, loader: Any) -> None:
        self._guard(self._note_made, loader)

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        epoch = self._guard(self._begin_epoch, loader)
        if epoch is None:
            return own_iter()
        call = self._begin_call(epoch)
        try:
            iterator = own_iter()
        except BaseException:
            epoch.is_exhausted = True
            raise
        finally:
            self._guard(self._end_call, call)
        proxy = iterator_proxy(iterator, functools.partial(self._next_batch, epoch))
        epoch.iterator = weakref.ref(proxy)
        return proxy

    def before_sign(self, sign: Sign) -> None:
        if is_loaders_worker():
            return
        if not self._has_begun:
            # The user's files are guarded from here on, also if watching is turned off.
            self._has_begun = True
            self._settings.mark(BEGUN)
        if self._applier:
            self._applier.before_training()
        self._guard(self._note_sign, sign)
        self._stop_if_due()

    def after_sign(self, kind: SignKind) -> None:
        if self._process_id == os.getpid() and self._shows_training(kind):
            self._guard(self._training.end_sign)

    def _next_batch(self, epoch: WatchedEpoch, iterator: Iterator[Any]) -> Any:
        if self._process_id != os.getpid():
            return next(iterator)
        call = self._begin_call(epoch)
        try:
            batch = next(iterator)
        except StopIteration:
            self._guard(self._ran_out, call)
            raise
        except BaseException:
            self._guard(self._end_call, call)
            raise
        self._guard(self._gave_batch, call, batch)
        return batch

    def _begin_call(self, epoch: WatchedEpoch) -> LoaderCall | None:
        self._guard(self._training.before_call, epoch)
        self._guard(self._publish_if_due)
        self._stop_if_due()
        epoch.watched.current = epoch.tally
        return self._guard(self._training.begin_call, epoch, has_gradients())

    def _end_call(self, call: LoaderCall) -> None:
        self._training.end_call(call, gave_batch=False)

    def _ran_out(self, call: LoaderCall) -> None:
        call.epoch.ran_out(self._training.end_call(call, gave_batch=False))

    def _gave_batch(self, call: LoaderCall, batch: Any) -> None:
        self._training.end_call(call, gave_batch=True)
        call.epoch.gave_batch()
        call.epoch.watched.count_by_looks(batch, call.epoch.tally)
        self._fetched_batches += 1
        self._explain_overrun()

    def _explain_overrun(self) -> None:
        limit = self._settings.batches
        steps = self._training.steps
        if limit and not self._has_explained and (steps or self._fetched_batches) >= limit + _PATIENCE_BATCHES:
            self._has_explained = True
            batches = self._training.totals.batches
            say(f"{steps:,} steps have trained on {batches:,} batches so far, and --batches waits for {limit:,}.")

    def _stop_if_due(self) -> None:
        if self._has_told_of_limit and not self._guard.is_off and self._training.is_training_thread():
            self._stop()

    def _enter_process(self) -> bool:
        """False in a DataLoader's worker. Any other forked process is watched anew."""
        if is_loaders_worker():
            return False
        if self._process_id != os.getpid():
            self._parents_clocks.append(self._training)
            self._begin_in_this_process()
            self._start_sampling()
        return True

    def _note_made(self, loader: Any) -> None:
        if self._enter_process():
            self._registry.made(loader)
            if self._applier:
                self._applier.made(loader)

    def _attach(self, iterator: Any, loader: Any) -> None:
        if not self._enter_process():
            return
        is_applied = bool(self._applier and self._applier.before_workers_start(loader))
        if watched := self._registry.watch_of(loader):
            watched.applied_starts += is_applied
            watched.all_starts += 1
            feed = Feed(watched, self._guard, functools.partial(self._note_fault, watched.name))
            feed.attach(iterator, watched.fetches_for(iterator))

    def _begin_epoch(self, loader: Any) -> WatchedEpoch | None:
        self._began_ns = self._began_ns or (time.monotonic_ns(), time.process_time_ns())
        watched = self._registry.watch_of(loader) if self._enter_process() else None
        if watched is None:
            return None
        self._note_place()
        with self._training.lock:
            return watched.begin_epoch(calling_line())

    def _note_place(self) -> None:
        """The process group may be made late, and be gone by the last epoch."""
        self._machine = self._machine or describe_machine()
        self._rank = max(own_rank(), self._rank, key=lambda rank: rank.count)
        self._is_in_process_group |= has_process_group()
        self._training.has_ranks = self._is_in_process_group and self._rank.count > 1

    def _shows_training(self, kind: SignKind) -> bool:
        """Where an optimizer trains, validation may still take gradients, for an attack or for forces."""
        return kind != SignKind.GRAD or not self._has_optimizer

    def _note_sign(self, sign: Sign) -> None:
        if not self._enter_process() or not self._shows_training(sign.kind):
            return
        was_fed = self._training.is_fed
        if not was_fed:
            self._note_place()
        device = sign.device()
        if device and device.type != "cpu":
            self._device = device.type
        self._training.begin_sign(device, sign.is_nested)
        self._has_optimizer |= sign.kind == SignKind.OPTIMIZER and self._training.is_fed
        if self._training.is_fed and not was_fed:
            self._part.make_due()
        self._explain_overrun()
        self._publish_if_due()

    def _note_fault(self, loader: str, cause: str) -> None:
        fault = f"timing the steps of {loader} was turned off by {cause}"
        if fault not in self._faults and len(self._faults) < _MOST_FAULTS:
            self._faults.append(fault)

    def _turn_off(self, fault: str) -> None:
        self._faults.append(f"watching was turned off by {fault}")
        self._training.has_had_its_batches = False
        self._stop_sampling()
        limit = ", also past its number of batches" if self._settings.batches else ""
        say(f"watching was turned off by {fault}. Training goes on{limit}.")
        Guard(lambda _: None)(self._publish, True)

    def _start_sampling(self) -> None:
        if can_read_frames():
            start_sampling(self._training, self._guard)

    def _stop_sampling(self) -> None:
        self._training.is_closed = True
        for watched in self._registry.watched:
            watched.local_fetches.turn_off()

    def _publish_if_due(self) -> None:
        if self._has_told_of_limit:
            return
        if self._training.has_had_its_batches:
            self._has_told_of_limit = True
            self._publish(has_ended=True)
        elif self._part.is_due(self._progress()):
            self._publish(has_ended=False)

    def _progress(self) -> int:
        return max(self._fetched_batches, self._training.totals.batches)

    def _publish(self, has_ended: bool) -> None:
        with self._training.lock:
            if has_ended:
                self._training.close_groups()
            self._part.write(self._describe(has_ended), self._progress(), self._training.take_step_waits_ns())

    def _describe(self, has_ended: bool) -> WatchedProcess:
        last_bodies_ns = self._training.last_bodies_ns()
        loaders = [watched.describe(last_bodies_ns[watched]) for watched in self._registry.watched]
        training = self._training.describe()
        if training:
            training.device = self._device
            training.overlaps_with = None if self._device in _TIMED_DEVICES else self._device
            training.has_only_loaders = not can_read_frames()
        wall_ns, process_ns = self._began_ns or (0, time.process_time_ns())
        return WatchedProcess(
            self._rank.number,
            self._rank.count,
            processors=self._machine.get("cpus", 1),
            processor_set=_processor_set(),
            busy_processors=(time.process_time_ns() - process_ns) / max(time.monotonic_ns() - wall_ns, 1),
            environment=_versions() | self._machine,
            training=training,
            timelines=self._training.timelines(),
            loaders=[loader for loader in loaders if loader.tally.epochs],
            faults=self._faults,
            unwatched_loaders=self._registry.unwatched,
            has_reached_limit=self._training.has_had_its_batches,
            has_ended=has_ended,
        )


def _processor_set() -> int:
    return zlib.crc32(repr(sorted(os.sched_getaffinity(0))).encode()) if hasattr(os, "sched_getaffinity") else 0


def _versions() -> dict[str, str]:
    """Of what the script has imported."""
    versions = {"python": platform.python_version()}
    for key, module in _VERSIONED.items():
        if version := getattr(sys.modules.get(module), "__version__", None):
            versions[key] = str(version)
    return versions


# --- watch --apply: which of a script's loaders get the file's `speed_up`, before it is known which one trains.

_BAD_INPUT = 2


class Applier:
    """It tries each loader that may train. One that the file does not fit may well be for validation."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._made = weakref.WeakValueDictionary[int, Any]()
        self._is_applying = False
        self._has_applied = False
        self._refusal: str | None = None

    def made(self, loader: Any) -> None:
        self._made[id(loader)] = loader

    def before_workers_start(self, loader: Any) -> bool:
        """Whether the file was applied to it."""
        is_for_validation = not has_gradients() and any(other is not loader for other in self._made.values())
        # speed_up may start the loader's workers again.
        if is_for_validation or self._is_applying:
            return False
        self._is_applying = True
        try:
            apply_file(self._path, loader)
        except InputError as error:
            self._refusal = str(error)
            return False
        finally:
            self._is_applying = False
        self._has_applied = True
        return True

    def before_training(self) -> None:
        """A run without the file would be taken for one with it."""
        if self._refusal and not self._has_applied:
            say(f"error: --apply: {self._refusal}")
            raise SystemExit(_BAD_INPUT)
