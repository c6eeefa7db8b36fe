"""Starting to watch a process of the user's command. It imports nothing heavy until the script imports torch."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import time
from dataclasses import asdict, dataclass

from ..exiting import before_exit
from ..imports import around_import

VARIABLE = "TRANSFORMS_BENCH_WATCH"
# Of the file in which a process keeps what it has seen.
PART_SUFFIX = ".part"
# Of an empty file beside that, once the process has had its batches.
LIMIT_SUFFIX = ".limit"
# For a process at its last batch, which the engine has not ended.
_LONGEST_HOLD_S = 60
_HOLD_TICK_S = 0.2


@dataclass
class WatchSettings:
    """They reach every process of the command through its environment."""

    # For the parts. Every node sees it.
    folder: str
    batches: int | None
    # The file of --apply.
    apply: str | None = None

    def encode(self) -> str:
        return json.dumps(asdict(self))


def install() -> None:
    if text := os.environ.get(VARIABLE):
        settings = WatchSettings(**json.loads(text))
        around_import("torch", before=lambda: None, after=lambda: _start(settings))


def _start(settings: WatchSettings) -> None:
    try:
        from .watcher import Watcher

        watcher = Watcher(settings, stop=lambda: _hold_then_exit(settings.folder))
        watcher.start()
    except Exception as error:
        say(f"cannot watch this process, which goes on unwatched: {type(error).__name__}: {error}")
        return
    # A process of multiprocessing runs no exit handlers, and a thread may train on after the main one has ended.
    before_exit(watcher.publish_last)
    atexit.register(watcher.publish_last)


def _hold_then_exit(folder: str) -> None:
    """The engine ends all of the command at once. On another node, it can only take the folder away."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    deadline = time.monotonic() + _LONGEST_HOLD_S
    while os.path.isdir(folder) and time.monotonic() < deadline:
        time.sleep(_HOLD_TICK_S)
    os._exit(0)


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"transforms-bench: {message}\n".encode(errors="replace"))
