"""The clock around each step, the time limit, and noticing a lost processor.

Nothing but the call lies between two readings of the clock. The thread's usage is read around the whole variant. Time
in which it could have run and did not marks the attempt as disturbed.
"""

from __future__ import annotations

import _signal
import contextlib
import functools
import gc
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..user_code import describe_error, users_line

Clock = Callable[[], int]
# Off the clock, from a step's inputs and outputs to the next step's inputs.
Between = Callable[[tuple[Any, ...], tuple[Any, ...]], tuple[Any, ...]]
# signal.signal spends most of its time on making enums of the handlers.
_set_handler: Any = _signal.signal


class OutOfTime(BaseException):
    """No Exception, so that a step's own `except Exception` cannot swallow it."""


def time_steps(
    calls: Sequence[Callable[..., Any]],
    inputs: tuple[Any, ...],
    times_ns: list[int],
    clock: Clock,
    between: Between | None = None,
    synchronize: Callable[[], None] | None = None,
) -> tuple[Any, ...]:
    """Run the steps in a chain. `times_ns` grows as they finish, so its length tells which one raised."""
    count = len(inputs)
    for call in calls:
        if synchronize is None:
            start = clock()
            output = call(*inputs)
            end = clock()
        else:
            synchronize()
            start = clock()
            output = call(*inputs)
            synchronize()
            end = clock()
        if output is None:
            raise TypeError("the step returned None; it must return its result")
        if count > 1 and not (isinstance(output, (tuple, list)) and len(output) == count):
            raise TypeError(f"the step returned one {type(output).__name__}; it must return all {count} of its inputs")
        outputs = tuple(output) if count > 1 else (output,)
        inputs = between(inputs, outputs) if between else outputs
        # Freed here, or the next step would pay for it.
        del output, outputs
        times_ns.append(end - start)
    return inputs


def _takes_signals() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def time_limit(limit_s: float, first_extra_s: float = 0) -> Iterator[Callable[[], object]]:
    """Raises OutOfTime in the block after `limit_s`, by an alarm, which needs no thread.

    It gives a function that has the time count from then on. Until that is called, there is `first_extra_s` more.
    """
    if not _takes_signals():
        yield lambda: None
        return

    def ring(*_: Any) -> None:
        raise OutOfTime

    # It rings again each second, in case a bare `except:` swallowed it.
    restart = functools.partial(signal.setitimer, signal.ITIMER_REAL, min(limit_s, 1e8), 1)
    on_alarm = _set_handler(signal.SIGALRM, ring)
    earlier = signal.setitimer(signal.ITIMER_REAL, min(limit_s + first_extra_s, 1e8), 1)
    try:
        yield restart
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _set_handler(signal.SIGALRM, on_alarm or _signal.SIG_DFL)
        if earlier[0]:
            signal.setitimer(signal.ITIMER_REAL, *earlier)


@contextlib.contextmanager
def guarded(limit_s: float, suspensions: list[int]) -> Iterator[None]:
    """Collect no garbage in the block, and give it a time limit.

    Ctrl-Z or a scheduler may stop the process. That is noted: it is no step's cost, and no reason to give a step up.
    """
    takes_signals = _takes_signals()
    collecting = gc.isenabled()
    if takes_signals:
        on_resuming = _set_handler(signal.SIGCONT, lambda seen, _: suspensions.append(seen))
    gc.disable()
    try:
        with time_limit(limit_s):
            yield
    finally:
        if takes_signals:
            _set_handler(signal.SIGCONT, on_resuming or _signal.SIG_DFL)
        if collecting:
            gc.enable()


def describe_failure(error: BaseException, limit_s: float) -> str:
    """Of the user's code, whether it raised or ran out of time."""
    if not isinstance(error, OutOfTime):
        return describe_error(error)
    problem = f"it did not return within {limit_s:g} s (--time-limit)"
    line = users_line(error)
    return f"{problem}\n  {line}" if line else problem


@dataclass
class Usage:
    """What a thread has used and waited for: so far, or between two readings."""

    wall_ns: int = 0
    cpu_ns: int = 0
    # Times that the thread gave its processor up: to sleep, or to wait for I/O or a lock.
    waits: int = 0
    queued_ns: int = 0

    def since(self, before: Usage) -> Usage:
        return Usage(
            self.wall_ns - before.wall_ns,
            self.cpu_ns - before.cpu_ns,
            self.waits - before.waits,
            self.queued_ns - before.queued_ns,
        )

    @property
    def lost_ns(self) -> int:
        if self.waits:
            # A step's own waiting is part of its cost; only the queue for a processor is not.
            return self.queued_ns
        # This also sees a hypervisor take the processor away.
        return max(0, self.wall_ns - self.cpu_ns)

    def without_loss(self, elapsed_ns: int) -> int:
        """The time of the call that had this usage, less what it lost.

        A loss can fall in a reading of the usage, off the call's clock, so the thread's processor time is the floor.
        """
        worked_ns = min(self.cpu_ns, elapsed_ns)
        return max(elapsed_ns - self.lost_ns, worked_ns)


class _ThreadUsage:
    """Reads the Usage of the thread that makes it."""

    def __init__(self) -> None:
        import resource

        self._read = functools.partial(resource.getrusage, getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
        self._schedule: int | None = None
        with contextlib.suppress(OSError):
            self._schedule = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            weakref.finalize(self, os.close, self._schedule)

    def __call__(self) -> Usage:
        fields = [] if self._schedule is None else os.pread(self._schedule, 100, 0).split()
        waits = self._read().ru_nvcsw
        return Usage(time.perf_counter_ns(), time.thread_time_ns(), waits, int(fields[1]) if fields[1:] else 0)


def usage_reader() -> Callable[[], Usage]:
    """A reader of this thread's usage; one that sees nothing where the system cannot tell a sleep from a loss."""
    if sys.platform == "win32":
        return Usage
    read = _ThreadUsage()
    before = read()
    time.sleep(0.0002)
    after = read()
    return read if after.waits > before.waits and after.cpu_ns > before.cpu_ns else Usage
