"""Seeing a script end, before Python does any of what follows that."""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ..patches import Patches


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
