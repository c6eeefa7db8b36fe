"""Readings of a worker's memory, ever further apart. Only Linux gives them."""

from __future__ import annotations

import time

from .....model.watching import MemoryReading, WorkerTrace

# By then the allocator has its buffers, and the training process has written to its weights.
_FIRST_BATCH = 8
_GROWTH = 1.3
# A reading walks through all pages, so it is followed by so many times its own cost without one.
_PAUSE_FACTOR = 25
# Each sample copies only a few pages. So readings begin after so many samples, or once so much was allocated.
_LEAST_SAMPLES = 2000
_LEAST_ALLOCATED_BYTES = 64e6


class MemoryCheck:
    """Adds readings to a trace."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._samples = 0
        self._next_batch: float = _FIRST_BATCH
        self._next_time = 0.0
        self._first_mapped_bytes: int | None = None

    def look(self, batches: int, samples: int) -> bool:
        self._samples += samples
        if batches < self._next_batch or time.monotonic() < self._next_time:
            return False
        self._next_batch = batches * _GROWTH
        if self._samples < _LEAST_SAMPLES and self._allocated_bytes() < _LEAST_ALLOCATED_BYTES:
            return False
        cpu_before = time.thread_time()
        sizes = _read_sizes("smaps_rollup")
        self._next_time = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - cpu_before)
        if "Pss_Anon" not in sizes:
            return False
        self._trace.memory.append(MemoryReading(batches, sizes["Pss_Anon"], sizes["Anonymous"]))
        return True

    def _allocated_bytes(self) -> int:
        """Since it was first asked. The kernel keeps this sum, so it is quick to read."""
        mapped_bytes = _read_sizes("status").get("RssAnon", 0)
        if self._first_mapped_bytes is None:
            self._first_mapped_bytes = mapped_bytes
        return mapped_bytes - self._first_mapped_bytes


def _read_sizes(name: str) -> dict[str, int]:
    try:
        with open(f"/proc/self/{name}", errors="replace") as file:
            lines = [line.split() for line in file]
    except OSError:
        return {}
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1:] == ["kB"]}
