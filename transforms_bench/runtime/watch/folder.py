"""The folder through which the watched processes and the engine talk. They may be on other nodes, and need no port.

Each process keeps what it has seen in a part, which it replaces whole, so that a crash leaves the last one. To end the
run, a process leaves a mark and stands still. The engine then says that it is ending, waits until no process marks a
save, and kills them all.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import sys
import time
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NoReturn

from ..hook.exiting import remove_temporary_folders
from ..model.files import replacing

if TYPE_CHECKING:
    from ..model.records import WatchedProcess

WATCH_VARIABLE = "TRANSFORMS_BENCH_WATCH"
PART_SUFFIX = ".part"
# Beside a part: the wait of each of a rank's steps, one on each line.
WAITS_SUFFIX = ".waits"
# Beside a part, once its process has had its batches.
LIMIT_SUFFIX = ".limit"
# Each holds a path: of an old file that was about to be changed, and of one that is being written.
RISK_SUFFIX = ".risk"
SAVING_SUFFIX = ".saving"
# Empty files: the first from any process that trains, the second from the engine.
BEGUN = "begun"
ENDING = "ending"

# Writing a part is followed by so many times its own cost without that.
_PAUSE_FACTOR = 2000
_LONGEST_PAUSE_S = 15
# For a process that stands still, and that the engine has not ended.
_LONGEST_HOLD_S = 120
_HOLD_TICK_S = 0.2


@dataclass
class WatchSettings:
    """They reach every process of the command through its environment."""

    folder: str
    batches: int | None
    # The file of --apply.
    apply: str | None = None
    # When the command began, by the wall clock, and where the engine is.
    started_ns: int = 0
    host: str = ""

    def encode(self) -> str:
        return json.dumps(asdict(self))

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self.folder, name))

    def mark(self, name: str, text: str = "") -> None:
        with contextlib.suppress(OSError), replacing(os.path.join(self.folder, name)) as file:
            file.write(os.fsencode(text))

    def unmark(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(self.folder, name))


class PartFile:
    """What one process has seen."""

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

    def write(self, process: WatchedProcess, batches: int, step_waits_ns: list[int]) -> None:
        """`step_waits_ns` are those since it last wrote."""
        start = time.monotonic()
        if step_waits_ns:
            with open(self._path + WAITS_SUFFIX, "a") as file:
                file.writelines(f"{wait_ns}\n" for wait_ns in step_waits_ns)
        with replacing(self._path + PART_SUFFIX) as part:
            part.write(json.dumps(process, default=vars).encode())
        if process.has_reached_limit:
            open(self._path + LIMIT_SUFFIX, "w").close()
        end = time.monotonic()
        self._next_time = end + min(_PAUSE_FACTOR * (end - start), _LONGEST_PAUSE_S)
        self._next_batch = max(4 * batches, 1)


def stand_still(settings: WatchSettings) -> NoReturn:
    """The engine ends all of the command at once. On another node, it can only take the folder away."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    deadline = time.monotonic() + _LONGEST_HOLD_S
    while os.path.isdir(settings.folder) and time.monotonic() < deadline:
        time.sleep(_HOLD_TICK_S)
        with contextlib.suppress(OSError):
            names = os.listdir(settings.folder)
            is_over = ENDING in names and not any(name.endswith(SAVING_SUFFIX) for name in names)
            if is_over and platform.node() != settings.host:
                remove_temporary_folders(settings.folder)
    os._exit(0)


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"transforms-bench: {message}\n".encode(errors="replace"))
