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
import contextlib
import os
import random
import signal
import sys
import time
from collections.abc import Callable, Collection
from typing import Optional, Protocol

from .frames import FramePosition, innermost_positions
from .stack_samples import StackSample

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
Look = dict[int, Optional[StackSample]]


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
