"""The file in which a process keeps what it has seen, for the engine to read. It may be on another node."""

from __future__ import annotations

import json
import os
import time

from ....model.watching import WatchedProcess
from .hook import LIMIT_SUFFIX, PART_SUFFIX

# Writing is followed by so many times its own cost without it.
_PAUSE_FACTOR = 300
_LONGEST_PAUSE_S = 60


class PartFile:
    """It is replaced whole, so that a crash leaves the last one."""

    def __init__(self, folder: str) -> None:
        # Process ids repeat between nodes.
        self._path = os.path.join(folder, f"{time.time_ns()}-{os.urandom(4).hex()}")
        self._next_time = 0.0
        self._next_batch = 1

    def is_due(self, batches: int) -> bool:
        """Also at batch 1, 4, 16 and so on, for a run that crashes at once."""
        return batches >= self._next_batch or time.monotonic() >= self._next_time

    def make_due(self) -> None:
        self._next_time = 0.0

    def write(self, process: WatchedProcess, batches: int) -> None:
        start = time.monotonic()
        with open(self._path, "w") as file:
            file.write(json.dumps(process, default=vars))
        os.replace(self._path, self._path + PART_SUFFIX)
        if process.has_reached_limit:
            open(self._path + LIMIT_SUFFIX, "w").close()
        end = time.monotonic()
        self._next_time = end + min(_PAUSE_FACTOR * (end - start), _LONGEST_PAUSE_S)
        self._next_batch = 4 * batches
