"""Having all workers measure a sample on one core. Cores change their speed one by one, so two would not compare."""

from __future__ import annotations

import contextlib
import functools
import os

# In /proc/PID/stat, counted from 0 after the command's name, which may hold spaces and brackets.
_PROCESSOR_FIELD = 36


@functools.lru_cache(1)
def core_for(sample_seed: int) -> int | None:
    """Where the scheduler has put the caller, which is about to wait: so a core that is free. None if unknown."""
    try:
        with open("/proc/thread-self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            return int(fields[_PROCESSOR_FIELD])
    except OSError:
        return None


def move_to(core: int | None) -> None:
    """The thread is not held there, so a step's own threads and the scheduler are as free as before."""
    if core is None:
        return
    with contextlib.suppress(OSError):
        allowed = os.sched_getaffinity(0)
        if core in allowed:
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)
