"""How a hooked script ends.

We must see its end before Python runs its exit handlers, which may save a model that was never trained. And where we
end it, we must remove the temporary folders that it would have.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import platform
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ..patches import Patches, around_import


def before_exit(call: Callable[[], None]) -> None:
    """Python calls threading._shutdown first of all: before it waits for threads, and before the exit handlers."""
    own_shutdown = threading._shutdown  # type: ignore[attr-defined]

    def shutdown() -> None:
        try:
            call()
        finally:
            own_shutdown()

    Patches().set(threading, "_shutdown", shutdown)


def drop_exit_handlers() -> None:
    atexit._clear()
    # One of the handlers sets this. Without it, finalizers would run while the modules are taken down.
    weakref.finalize._shutdown = True  # type: ignore[attr-defined]


def uncaught_error() -> BaseException | None:
    return getattr(sys, "last_value", None)


def has_work_in_progress() -> bool:
    """Whether Python would now wait for a thread or a process."""
    threads = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    multiprocessing = sys.modules.get("multiprocessing")
    children = multiprocessing.active_children() if multiprocessing else []
    return any(not one.daemon for one in [*threads, *children])


class ExitWatch:
    """Python keeps the status of sys.exit to itself, so this stands around that function."""

    def __init__(self) -> None:
        self.has_failed = False
        own_exit = sys.exit

        @functools.wraps(own_exit)
        def exit(status: Any = None) -> NoReturn:
            self.has_failed = status not in (None, 0)
            own_exit(status)

        Patches().set(sys, "exit", exit)


# --- Removing the temporary folders of a script that we end, which never gets to do that itself.
#
# Each process notes them in a file of the engine's folder, which is named for its host. TMPDIR stays as it is, since
# clusters stage their data there.

TEMPORARY_SUFFIX = ".temporary"
# TemporaryDirectory and multiprocessing remove their folders at exit. A script may mean to keep any other.
_MAKERS = ("tempfile", "multiprocessing.util")


def _list_path(folder: str) -> str:
    return os.path.join(folder, platform.node() + TEMPORARY_SUFFIX)


def note_temporary_folders(folder: str) -> None:
    around_import("tempfile", after=lambda: _wrap_mkdtemp(sys.modules["tempfile"], folder))


def _wrap_mkdtemp(tempfile: Any, folder: str) -> None:
    own_mkdtemp = tempfile.mkdtemp

    @functools.wraps(own_mkdtemp)
    def mkdtemp(*arguments: Any, **keywords: Any) -> Any:
        path = own_mkdtemp(*arguments, **keywords)
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") in _MAKERS and caller.f_locals.get("delete", True):
            with contextlib.suppress(OSError), open(_list_path(folder), "ab") as file:
                file.write(os.fsencode(os.path.realpath(path)) + b"\0")
        return path

    Patches().set(tempfile, "mkdtemp", mkdtemp)


def temporary_folders(folder: str) -> list[str]:
    """Those of this host."""
    with contextlib.suppress(OSError), open(_list_path(folder), "rb") as file:
        # What follows the last separator may be half of a path.
        return [os.fsdecode(path) for path in file.read().split(b"\0")[:-1]]
    return []


def remove_temporary_folders(folder: str) -> None:
    import shutil

    for path in temporary_folders(folder):
        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.remove(_list_path(folder))
