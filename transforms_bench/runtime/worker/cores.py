"""Having all workers measure a sample on one core. Cores change their speed one by one, so two would not compare."""

from __future__ import annotations

import contextlib
import functools
import os


@functools.lru_cache(1)
def core_for(sample_seed: int) -> int | None:
    """Where the scheduler has put the caller, which is about to wait: so a core that is free. None if unknown."""
    try:
        with open("/proc/thread-self/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[36])
    except OSError:
        return None


def move_to(core: int | None) -> None:
    """The thread is not held there, so a step's own threads and the scheduler are as free as before."""
    with contextlib.suppress(OSError):
        if core is not None and core in (allowed := os.sched_getaffinity(0)):
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)
