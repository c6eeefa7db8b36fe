"""How much the threads of native libraries work in a worker, and wait for a processor. Only Linux tells."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import NamedTuple

import torch

from .....model.watching import ThreadUse, WorkerTrace

_TASKS = "/proc/self/task"
# Of the busiest thread's time. A pool that is not used has threads too.
_LEAST_BUSY_SHARE = 0.02


class _Times(NamedTuple):
    cpu_ns: int = 0
    queued_ns: int = 0


class ThreadCheck:
    """Looks after batch 1, 2, 4 and so on. Pools spin when they start, so the first reading is the baseline."""

    def __init__(self, trace: WorkerTrace) -> None:
        self._trace = trace
        self._next_batch = 1
        self._first: dict[int, _Times] = {}

    def look(self, batches: int, samples: int) -> bool:
        if batches < self._next_batch:
            return False
        self._next_batch = 2 * batches
        now = _read_threads()
        self._first = self._first or now
        used = {thread: _since(times, self._first.get(thread, _Times())) for thread, times in now.items()}
        own = used.get(threading.get_native_id())
        if now is self._first or own is None:
            return False
        pythons = {thread.native_id for thread in threading.enumerate()}
        helpers = [times for thread, times in used.items() if thread not in pythons]
        busiest_ns = max(times.cpu_ns for times in [own, *helpers])
        self._trace.threads = ThreadUse(
            busy_helpers=sum(times.cpu_ns > _LEAST_BUSY_SHARE * busiest_ns for times in helpers),
            helpers_cpu_ns=sum(times.cpu_ns for times in helpers),
            cpu_ns=sum(times.cpu_ns for times in [own, *helpers]),
            queued_ns=sum(times.queued_ns for times in [own, *helpers]),
            settings=_thread_settings(),
        )
        return True


def _since(times: _Times, before: _Times) -> _Times:
    return _Times(times.cpu_ns - before.cpu_ns, times.queued_ns - before.queued_ns)


def _read_threads() -> dict[int, _Times]:
    found = {}
    for name in os.listdir(_TASKS) if os.path.isdir(_TASKS) else []:
        with contextlib.suppress(OSError), open(f"{_TASKS}/{name}/schedstat", "rb", buffering=0) as file:
            cpu_ns, queued_ns, *_ = map(int, file.read().split())
            found[int(name)] = _Times(cpu_ns, queued_ns)
    return found


def _thread_settings() -> dict[str, int]:
    settings = {"torch": torch.get_num_threads()}
    if cv2 := sys.modules.get("cv2"):
        settings["OpenCV"] = cv2.getNumThreads()
    return settings
