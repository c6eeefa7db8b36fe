"""Starting to watch a process of the user's command.

Every Python of the command runs this, so it imports nothing heavy until the script imports torch. If watching cannot
start, the script goes on without it.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
from typing import TYPE_CHECKING

from ..hook.exiting import before_exit, note_temporary_folders
from ..patches import around_import
from .files import FileGuard, Saves
from .folder import RISK_SUFFIX, WATCH_VARIABLE, PartFile, WatchSettings, say, stand_still

if TYPE_CHECKING:
    from .watcher import Watcher


def install() -> None:
    if text := os.environ.get(WATCH_VARIABLE):
        _WatchHook(WatchSettings(**json.loads(text))).install()


class _WatchHook:
    """Any process of the command may save a file, also one that never imports torch."""

    def __init__(self, settings: WatchSettings) -> None:
        self._settings = settings
        self._saves = Saves(settings, self._stand_still)
        self._watcher: Watcher | None = None

    def install(self) -> None:
        if self._settings.batches:
            note_temporary_folders(self._settings.folder)
            FileGuard(self._settings, self._end_before, self._saves).start()
        around_import("torch", after=self._start_watcher)

    def _start_watcher(self) -> None:
        try:
            from .watcher import Watcher

            self._watcher = Watcher(self._settings, self._stand_still)
            self._watcher.start()
        except Exception as error:
            self._tell_of_fault(f"watching was turned off by {type(error).__name__}: {error}")
            return
        # A process of multiprocessing runs no exit handlers, and a thread may train on after the main one has ended.
        before_exit(self._watcher.publish_last)
        atexit.register(self._watcher.publish_last)

    def _tell_of_fault(self, fault: str) -> None:
        from ..model.records import WatchedProcess

        say(f"{fault}. This process goes on unwatched.")
        with contextlib.suppress(OSError):
            PartFile(self._settings.folder).write(WatchedProcess(faults=[fault], has_ended=True), 0, [])

    def _end_before(self, path: str) -> None:
        if self._watcher:
            self._watcher.publish_last()
        self._settings.mark(os.urandom(4).hex() + RISK_SUFFIX, path)
        self._stand_still()

    def _stand_still(self) -> None:
        self._saves.abandon()
        stand_still(self._settings)
