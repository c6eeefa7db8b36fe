"""The clock around each step, the time limit, and noticing a lost processor."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Clock = Callable[[], int]
# Off the clock, from a step's inputs and outputs to the next step's inputs.
Between = Callable[[tuple[Any, ...], tuple[Any, ...]], tuple[Any, ...]]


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


@contextlib.contextmanager
def guarded(limit_s: float, suspensions: list[int]) -> Iterator[None]:
    """Collect no garbage in the block, and raise OutOfTime in it after `limit_s`, by an alarm, which needs no thread.

    Ctrl-Z or a scheduler may stop the process. That is noted: it is no step's cost, and no reason to give a step up.
    """

    def ring(*_: Any) -> None:
        raise OutOfTime

    with contextlib.ExitStack() as restore:
        if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
            restore.callback(signal.setitimer, signal.ITIMER_REAL, *signal.setitimer(signal.ITIMER_REAL, 0))
            for number, handler in ((signal.SIGCONT, lambda seen, _: suspensions.append(seen)), (signal.SIGALRM, ring)):
                restore.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
            restore.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            # It rings again each second, in case a bare `except:` swallowed it.
            signal.setitimer(signal.ITIMER_REAL, min(limit_s, 1e8), 1)
        if gc.isenabled():
            restore.callback(gc.enable)
            gc.disable()
        yield


@dataclass
class Usage:
    wall_ns: int = 0
    cpu_ns: int = 0
    # Times that the thread gave its processor up: to sleep, or to wait for I/O or a lock.
    waits: int = 0
    queued_ns: int = 0

    def lost_since(self, before: Usage) -> int:
        if self.waits > before.waits:
            # A step's own waiting is part of its cost; only the queue for a processor is not.
            return self.queued_ns - before.queued_ns
        # This also sees a hypervisor take the processor away.
        return max(0, (self.wall_ns - before.wall_ns) - (self.cpu_ns - before.cpu_ns))


def _thread_usage() -> Usage:
    import resource

    queued_ns = 0
    with contextlib.suppress(OSError, IndexError, ValueError):
        descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            queued_ns = int(os.read(descriptor, 100).split()[1])
        finally:
            os.close(descriptor)
    waits = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw
    return Usage(time.perf_counter_ns(), time.thread_time_ns(), waits, queued_ns)


def usage_reader() -> Callable[[], Usage]:
    """A reader of this thread's usage; one that sees nothing where the system cannot tell a sleep from a loss."""
    if sys.platform == "win32":
        return Usage
    before = _thread_usage()
    time.sleep(0.001)
    after = _thread_usage()
    return _thread_usage if after.waits > before.waits and after.cpu_ns > before.cpu_ns else Usage
