"""Keeping a run that `--batches` will cut short from harming the user's files.

Such a run trains a little, and would then save that over the checkpoint of a whole training. So once training has
begun, the run ends just before a file that is older than the command would be replaced, cut or removed. Python tells
of each such call through an audit hook. torch.save and safetensors write from native code, and are wrapped.

The same calls show when a save begins. While one goes on, the process keeps a mark in the engine's folder, so that it
is not killed with half of a file written.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..imports import around_import
from ..patches import Patches
from ..temporary import temporary_folders
from .folder import BEGUN, ENDING, SAVING_SUFFIX, WatchSettings

_LOG_OR_LOCK = re.compile(
    r".*\.(log|out|err|lock|lck|pid|pyc|cache)(\.\d+)?|.*tfevents.*"
    r"|(.*[-_.])?(logs?|lock|stdout|stderr)(([-_.].*)?\.(txt|csv|tsv|json|jsonl))?",
    re.IGNORECASE,
)
_CACHE_FOLDER = re.compile(r"(.*[-_.])?(caches?|__pycache__)|torchinductor_.*", re.IGNORECASE)
# People keep these in folders of any name.
_WEIGHTS = re.compile(r".*\.(pt|pth|ckpt|safetensors|distcp|tar)|.*(model|weights|checkpoint).*", re.IGNORECASE)
# Each takes the file as its second argument, under this name.
_NATIVE_SAVES = {"torch": ("save", "f"), "safetensors": ("serialize_file", "filename")}
_SAVE_TICK_S = 0.2


class FileGuard:
    """`end_before` gets the path of an old file, and must not return. `saves` is None where nothing is killed."""

    def __init__(self, settings: WatchSettings, end_before: Callable[[str], None], saves: Saves | None) -> None:
        self._settings = settings
        self._end_before = end_before
        self._saves = saves
        self._patches = Patches()
        self._has_begun = False
        # Old files that the command has appended to, which no longer look old.
        self._appended: set[tuple[int, int]] = set()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.rename": self._on_rename,
            "os.remove": self._on_remove,
            "os.truncate": self._on_truncate,
        }

    def start(self) -> None:
        handlers = self._handlers

        # Python calls it very often, as for each id(), and never gives it up.
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(audit)
        for package in _NATIVE_SAVES:
            self._patches.on_undo(around_import(package, after=functools.partial(self._wrap_native_save, package)))

    def close(self) -> None:
        self._handlers.clear()
        self._patches.undo()

    def _wrap_native_save(self, package: str) -> None:
        name, keyword = _NATIVE_SAVES[package]
        own_save = getattr(sys.modules[package], name, None)
        if own_save is None:
            return

        @functools.wraps(own_save)
        def save(*arguments: Any, **keywords: Any) -> Any:
            file = arguments[1] if len(arguments) > 1 else keywords.get(keyword)
            if isinstance(file, (str, bytes, os.PathLike)):
                self._protect(file, follows_links=True)
            else:
                file = getattr(file, "name", None)
            if file is None or self._saves is None or not self._is_training():
                return own_save(*arguments, **keywords)
            with self._saves.during(str(file)):
                return own_save(*arguments, **keywords)

        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] == package and getattr(module, "__dict__", {}).get(name) is own_save:
                self._patches.set(module, name, save)

    def _on_open(self, file: Any, mode: Any, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_RDWR) or isinstance(file, int) or self._is_ours(file):
            return
        if flags & os.O_APPEND and not flags & os.O_TRUNC:
            if status := self._status_if_old(file, None, follows_links=True):
                self._appended.add((status.st_dev, status.st_ino))
            return
        if not flags & os.O_EXCL:
            self._protect(file, follows_links=True)
        path = os.path.abspath(os.fsdecode(file))
        if self._saves and not _LOG_OR_LOCK.fullmatch(os.path.basename(path)) and self._is_training():
            self._saves.opening(path)

    def _on_rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        self._protect(target, target_folder)
        self._protect(source, source_folder)
        if os.path.isdir(source) and not os.path.islink(source) and self._is_training():
            for folder, _, names in os.walk(source):
                for name in names:
                    self._protect(os.path.join(folder, name))

    def _on_remove(self, file: Any, folder: int) -> None:
        self._protect(file, folder)

    def _on_truncate(self, file: Any, length: int) -> None:
        self._protect(f"/dev/fd/{file}" if isinstance(file, int) else file, follows_links=True)

    def _is_ours(self, file: Any) -> bool:
        return os.fsdecode(file).startswith(self._settings.folder)

    def _is_training(self) -> bool:
        self._has_begun = self._has_begun or self._settings.has(BEGUN)
        return self._has_begun

    def _protect(self, file: Any, folder: int = -1, follows_links: bool = False) -> None:
        """`folder` is the descriptor of the one that a relative path starts from, if not negative."""
        descriptor = folder if folder >= 0 else None
        if not self._status_if_old(file, descriptor, follows_links) or not self._is_training():
            return
        path = os.path.realpath(os.path.join(f"/dev/fd/{folder}" if descriptor else "", os.fsdecode(file)))
        is_staged = path.startswith(tuple(one + os.sep for one in temporary_folders(self._settings.folder)))
        if not is_staged and not _is_disposable(path):
            self._end_before(path)

    def _status_if_old(self, file: Any, folder: int | None, follows_links: bool) -> os.stat_result | None:
        """Nothing is lost with a link or an empty file."""
        try:
            status = os.stat(file, dir_fd=folder, follow_symlinks=follows_links)
        except (OSError, ValueError):
            return None
        is_old = status.st_mtime_ns < self._settings.started_ns or (status.st_dev, status.st_ino) in self._appended
        return status if is_old and stat.S_ISREG(status.st_mode) and status.st_size else None


def _is_disposable(path: str) -> bool:
    """Logs, locks and caches, which any second run writes again."""
    folder, name = os.path.split(path)
    if _LOG_OR_LOCK.fullmatch(name):
        return True
    # A whole project may lie in a folder called cache.
    with contextlib.suppress(OSError, ValueError):
        folder = os.path.relpath(folder)
    return any(map(_CACHE_FOLDER.fullmatch, folder.split(os.sep))) and not _WEIGHTS.fullmatch(name)


class Saves:
    """The files that this process is writing. `stand_still` is for a save that would begin too late."""

    def __init__(self, settings: WatchSettings, stand_still: Callable[[], None]) -> None:
        self._settings = settings
        self._stand_still = stand_still
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._mark = f"{os.getpid()}@{os.uname().nodename}{SAVING_SUFFIX}"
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
                self._open.update(self._new)
                self._new = {}


def _identity(path: str) -> int | None:
    """The inode of an ordinary file. On macOS, the entries of /dev/fd have a device of their own."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_ino
    return None
