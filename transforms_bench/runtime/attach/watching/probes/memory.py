"""Readings of a worker's memory, ever further apart. Only Linux gives them."""

from __future__ import annotations

import time

from .....model.watching import MemoryReading, WorkerTrace

# By then the allocator has its buffers, and the training process has written to its weights.
_FIRST_BATCH = 8
_GROWTH = 1.4
# A reading walks through all pages, so it is followed by so many times its own cost without one.
_PAUSE_FACTOR = 100
_FIRST_PAUSE_S = 0.5


class MemoryProbe:
    """Adds readings to a trace."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._next_batch: float = _FIRST_BATCH
        self._next_time = time.monotonic() + _FIRST_PAUSE_S

    def look(self, batches: int, samples: int) -> bool:
        if batches < self._next_batch or time.monotonic() < self._next_time:
            return False
        cpu_before = time.thread_time()
        sizes = _read_sizes()
        self._next_batch = batches * _GROWTH
        self._next_time = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - cpu_before)
        if "Pss_Anon" not in sizes:
            return False
        self._trace.memory.append(MemoryReading(batches, sizes["Pss_Anon"], sizes["Anonymous"]))
        return True


def _read_sizes() -> dict[str, int]:
    try:
        with open("/proc/self/smaps_rollup") as file:
            lines = [line.split() for line in file]
    except OSError:
        return {}
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}
