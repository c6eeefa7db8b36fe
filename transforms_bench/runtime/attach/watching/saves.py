"""Keeping a process from being killed with half of a file written.

While a save goes on, the process keeps a mark in the engine's folder. Nothing tells when a file is closed, so a thread
looks at the process's open files for as long as any is expected there.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import platform
import stat
import threading
import time
from collections.abc import Callable, Iterator

from .folder import ENDING, SAVING_SUFFIX, WatchSettings

_SAVE_TICK_S = 0.2
# A thread may keep one of these open for the whole run, and add a line now and then.
_LINES = (".csv", ".tsv", ".txt", ".jsonl")


class Saves:
    """The files that this process is writing. `stand_still` is for a save that would begin too late."""

    def __init__(self, settings: WatchSettings, stand_still: Callable[[], None]) -> None:
        self._settings = settings
        self._stand_still = stand_still
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._mark = f"{os.getpid()}@{platform.node()}{SAVING_SUFFIX}"
        self._is_marked = False
        # Each with the thread that writes it: those opened since the last look, those open then, and the native ones.
        self._new: dict[str, int] = {}
        self._open: dict[str, int] = {}
        self._native: dict[str, int] = {}

    def opening(self, path: str) -> None:
        with self._lock:
            is_in_time = self._is_marked or self._begin(path)
            if is_in_time:
                self._new[path] = threading.get_ident()
        if not is_in_time:
            self._stand_still()

    @contextlib.contextmanager
    def during(self, path: str) -> Iterator[None]:
        self.opening(path)
        self._native[path] = threading.get_ident()
        try:
            yield
        finally:
            self._native.pop(path, None)

    def abandon(self) -> None:
        """This thread will never finish its files."""
        with self._lock:
            for files in (self._new, self._open, self._native):
                for path in [path for path, thread in list(files.items()) if thread == threading.get_ident()]:
                    del files[path]

    def _begin(self, path: str) -> bool:
        # The engine says that it is ending before it looks for marks, so one of the two sees the other.
        self._settings.mark(self._mark, path)
        if self._settings.has(ENDING):
            self._settings.unmark(self._mark)
            return False
        self._is_marked = True
        # Python starts no thread while it exits.
        with contextlib.suppress(RuntimeError):
            _thread.start_new_thread(self._unmark_when_done, ())
        return True

    def _unmark_when_done(self) -> None:
        """That takes a whole tick without a file, in which a save may rename one or begin its next."""
        while True:
            time.sleep(_SAVE_TICK_S)
            with self._lock:
                if not (self._new or self._open or self._native):
                    self._is_marked = False
                    self._settings.unmark(self._mark)
                    return
                still_open = {_identity(f"/dev/fd/{name}") for name in os.listdir("/dev/fd")} - {None}
                self._open = {path: thread for path, thread in self._open.items() if _identity(path) in still_open}
                self._open.update(item for item in self._new.items() if not item[0].endswith(_LINES))
                self._new = {}


def _identity(path: str) -> int | None:
    """The inode of an ordinary file. On macOS, the entries of /dev/fd have a device of their own."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_ino
    return None
