"""The thread that samples the stacks of training threads, for the time that lies outside the calls of a DataLoader.

It looks every few milliseconds, and needs the GIL for that. Python takes the GIL from a busy thread only after its
switch interval of 5 ms, so a look would mostly come just as the loop begins to wait, and would miss short stretches of
plain Python. Two things set that right:

- The switch interval is made short, for as long as no other thread of the script is busy, which that would affect.
- A sample stands for the time until the next is due. If one call held the GIL, the look comes as that call ends, and
  stands for all that were due meanwhile. If it is late for lack of a processor, the delay goes to the sample before.
  It may then have come only because the loop began to wait, so it stands for little, and the next ones follow soon.
"""

from __future__ import annotations

import _thread
import collections
import contextlib
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Optional, Protocol

from .stacks import Activity, Fetch, FramePosition, Stack, StepPaths, innermost_positions

_LATE_NS = 500_000
_AFTER_LATE_NS = 200_000
_GROWTH = 2
_LONGEST_GIL_WAIT_NS = 200_000
_LONG_CALL_NS = 20_000_000
_SHORT_SWITCH_S = 60e-6
_OTHERS_INTERVAL_S = 0.05
# Of the last twenty looks or so at the other threads, in how many one may have moved.
_MOST_BUSY_SHARE = 0.1
_BUSY_LOOKS = 20
# With the usual switch interval, a busy thread is harder to catch at work, so it is taken to stay busy.
_BUSY_FOR_S = 10

# For each training thread. None while it is in a call of a DataLoader.
Look = dict[int, Optional["StackSample"]]


class Sampled(Protocol):
    """Those whose threads are sampled."""

    def look(self) -> Look: ...

    def keep_only(self, threads: Collection[int]) -> None: ...

    def is_training(self) -> bool: ...

    def sampling_interval_ns(self) -> int | None:
        """None ends the sampling."""


def start_sampling(sampled: Sampled, guard: Callable[..., None]) -> None:
    # `threading` does not list such a thread, so a script that joins all others does not wait for it.
    _thread.start_new_thread(guard, (_sample, sampled))


def _sample(sampled: Sampled) -> None:
    # A signal that came to this thread would not end the main thread's sleep.
    with contextlib.suppress(AttributeError):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    others = _OtherThreads()
    schedule = LookSchedule(time.perf_counter_ns())
    sleeps = _sleeps()
    try:
        while interval_ns := sampled.sampling_interval_ns():
            if (pause_ns := schedule.due_ns - time.perf_counter_ns()) > 0:
                time.sleep(pause_ns / 1e9)
            # First of all, since the training thread will soon take the GIL back, and move on.
            samples = sampled.look()
            now_ns = time.perf_counter_ns()
            # With the short switch interval, a thread that waits for the GIL wakes up again and again.
            sleeps_before = sleeps
            sleeps = _sleeps()
            held_ns = (sleeps - sleeps_before - 1) * _LONGEST_GIL_WAIT_NS if _switching.is_short else 0
            schedule.weigh(samples, now_ns, interval_ns, held_ns)
            if others.is_due():
                sampled.keep_only(others.look(samples))
                _switching.set_short(sampled.is_training() and others.are_idle())
    finally:
        _switching.set_short(False)


def _sleeps() -> int:
    """How often this thread has given its processor up. Only Linux tells."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class LookSchedule:
    """When to look, and how much time each sample stands for."""

    def __init__(self, now_ns: int) -> None:
        self.due_ns = now_ns
        self._usual_pause_ns = _AFTER_LATE_NS
        self._previous: Look = {}
        self._was_forced = False
        # Of its own, since the script's generators must not move. Even pauses might keep time with the steps.
        self._jitter = random.Random(0)

    def weigh(self, samples: Look, now_ns: int, interval_ns: int, held_ns: int) -> None:
        """`held_ns` is how long this look may have waited for the GIL."""
        late_ns = max(now_ns - self.due_ns, 0)
        # A look that comes just after the switch interval has had the GIL taken from a thread in plain Python.
        was_forced = 0 <= late_ns - 1e9 * sys.getswitchinterval() < _LATE_NS
        if max(_LATE_NS, held_ns) < late_ns < _LONG_CALL_NS and not was_forced:
            for thread, previous in self._previous.items():
                late = samples.get(thread)
                # A thread that has left its wait may have caused the delay, by holding the GIL for the usual interval.
                has_left_wait = previous and late and late.stack != previous.stack and not self._was_forced
                if previous and (_switching.is_short or not has_left_wait):
                    previous.weight_ns += late_ns
            self.due_ns = now_ns
            self._usual_pause_ns = _AFTER_LATE_NS
        start_ns = self.due_ns
        while self.due_ns <= now_ns:
            self.due_ns += int(self._usual_pause_ns * self._jitter.uniform(0.5, 1.5))
            self._usual_pause_ns = min(_GROWTH * self._usual_pause_ns, interval_ns)
        for sample in filter(None, samples.values()):
            # However late it comes, it does not reach far back past the last sign or call.
            sample.weight_ns = min(self.due_ns - start_ns, sample.since_step_ns + 2 * interval_ns)
            sample.is_coarse = was_forced and late_ns > _LATE_NS and not _switching.is_short
        self._previous = samples
        self._was_forced = was_forced


class _OtherThreads:
    """Whether any thread is at work besides those that train. One that waits stands at the same place each time."""

    def __init__(self) -> None:
        self._positions: dict[int, FramePosition] = {}
        self._busy_share = 0.0
        self._next_look = 0.0
        self._busy_until = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_look

    def are_idle(self) -> bool:
        return time.monotonic() >= self._busy_until

    def look(self, training: Collection[int]) -> Collection[int]:
        """It gives all threads that there are."""
        self._next_look = time.monotonic() + _OTHERS_INTERVAL_S
        positions = innermost_positions()
        others = (positions.keys() & self._positions.keys()) - {*training, _thread.get_ident()}
        has_moved = any(positions[thread] != self._positions[thread] for thread in others)
        self._positions = positions
        self._busy_share += (has_moved - self._busy_share) / _BUSY_LOOKS
        if self._busy_share >= _MOST_BUSY_SHARE:
            self._busy_until = time.monotonic() + _BUSY_FOR_S
        return positions.keys()


class _SwitchInterval:
    """It is the interpreter's, so there is one of these. A script that sets its own keeps that."""

    def __init__(self) -> None:
        self._own_s: float | None = None
        self._short_s = 0.0

    @property
    def is_short(self) -> bool:
        return self._own_s is not None

    def set_short(self, is_short: bool) -> None:
        if is_short and self._own_s is None:
            self._own_s = sys.getswitchinterval()
            sys.setswitchinterval(_SHORT_SWITCH_S)
            self._short_s = sys.getswitchinterval()
        elif not is_short and self._own_s is not None and sys.getswitchinterval() == self._short_s:
            sys.setswitchinterval(self._own_s)
            self._own_s = None


_switching = _SwitchInterval()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _switching.set_short(False))


# --- The samples of one thread's stack, and their division into waiting, validation and the rest of a step.
#
# They are kept until the next step, since only that shows the paths against which they are read. Validation needs no
# DataLoader to be told apart: it is a long loop without a step, which goes over a feed or runs a model.

_MOST_SAMPLES = 4096
# A wait for another thread is a fetch if it has come before, within so many steps.
_REGULAR_STEPS = 8
# A loop without a step is validation if it takes so many times as long as the usual step.
_VALIDATION_FACTOR = 2
# Or if the training's own loop gets so many batches without one.
_LEAST_VALIDATION_BATCHES = 4


@dataclass
class StackSample:
    """One look at a thread."""

    time_ns: int
    stack: Stack
    # Since the thread's last sign of training or call of a DataLoader.
    since_step_ns: int
    # How much time it stands for.
    weight_ns: int = 0
    # It found plain Python only after the usual switch interval, so shorter stretches of that are being missed.
    is_coarse: bool = False

    def is_running(self) -> bool:
        """A thread that waits for another has not delayed the look."""
        return bool(self.stack) and not self.stack[-1][0].waits_for_others


class Reading(NamedTuple):
    """A sample, with what it shows."""

    time_ns: int
    weight_ns: int
    activity: Activity


@dataclass
class Division:
    """The samples between two steps, by their use. The rest belong to the step."""

    waits: list[Reading]
    validation_ns: int
    # The part of the waits that has coarse samples.
    coarse_ns: int


class StackSamples:
    """Those of one thread since its last step."""

    def __init__(self) -> None:
        self.paths = StepPaths()
        self._samples: list[StackSample] = []
        self._steps = 0
        # The last step before which each unsure fetch was seen.
        self._seen_at: dict[Activity, int] = {}

    def add(self, sample: StackSample) -> None:
        if len(self._samples) >= _MOST_SAMPLES:
            # The older half of a long set-up or validation gets coarser.
            older = self._samples[: _MOST_SAMPLES // 2]
            for kept, dropped in zip(older[::2], older[1::2]):
                kept.weight_ns += dropped.weight_ns
            self._samples[: _MOST_SAMPLES // 2] = older[::2]
        self._samples.append(sample)

    def drop_between(self, start_ns: int, end_ns: int) -> None:
        self._samples = [sample for sample in self._samples if not start_ns <= sample.time_ns < end_ns]

    def first_fetch_ns(self) -> int | None:
        """Setting a training up may look like a fetch too, but does not lie in its loop."""
        seen = ((sample, self.paths.activity_of(sample.stack)) for sample in self._samples)
        fetches = (sample for sample, one in seen if one.fetch == Fetch.SURE and one.is_in_training_loop)
        return next((sample.time_ns for sample in fetches), None)

    def divide(self, validation_branches: set[Hashable], usual_step_ns: int, has_fetched: bool) -> Division:
        """`validation_branches` are those in which a DataLoader is known to have given validation's batches.

        A thread that `has_fetched` its batch from a DataLoader itself waits for other threads for another reason.
        """
        self._steps += 1
        seen = [Reading(one.time_ns, one.weight_ns, self.paths.activity_of(one.stack)) for one in self._samples]
        coarse = [one for sample, one in zip(self._samples, seen) if sample.is_coarse and sample.is_running()]
        self._samples = []
        least_ns = _VALIDATION_FACTOR * usual_step_ns
        branches = (validation_branches | _long_loops(seen, least_ns)) - {None}
        training = [one for one in seen if one.activity.branch not in branches]
        training = training[_end_of_batches_without_step(training, least_ns) :]
        waits = [one for one in training if self._is_fetch(one.activity, has_fetched)]
        self._seen_at.update((one.activity, self._steps) for one in training if one.activity.site)
        validation_ns = sum(one.weight_ns for one in seen) - sum(one.weight_ns for one in training)
        return Division(waits, validation_ns, sum(one.weight_ns for one in set(coarse) & set(waits)))

    def _is_fetch(self, activity: Activity, has_fetched: bool) -> bool:
        if activity.fetch == Fetch.IF_REGULAR and not has_fetched:
            return self._steps - self._seen_at.get(activity, -_REGULAR_STEPS) <= _REGULAR_STEPS
        return activity.fetch == Fetch.SURE


def _long_loops(seen: list[Reading], least_ns: int) -> set[Hashable]:
    """The branches in which a loop without a step goes over a feed or runs a model, for long."""
    times_ns: collections.Counter[Hashable] = collections.Counter()
    validating = set()
    for _, weight_ns, activity in seen:
        if activity.is_in_other_loop:
            times_ns[activity.branch] += weight_ns
            if activity.runs_model or activity.feeds_other_loop:
                validating.add(activity.branch)
    return {branch for branch in validating if times_ns[branch] > least_ns}


def _end_of_batches_without_step(seen: list[Reading], least_ns: int) -> int:
    """One loop may serve training and validation. Of many fetches with work between them, only the last trains."""
    fetching = [one.activity.fetch == Fetch.SURE for one in seen]
    starts = [index for index, is_fetch in enumerate(fetching) if is_fetch and not (index and fetching[index - 1])]
    if len(starts) <= _LEAST_VALIDATION_BATCHES or seen[starts[-1]].time_ns - seen[starts[0]].time_ns <= least_ns:
        return 0
    return starts[-1]
