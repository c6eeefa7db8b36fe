"""Removing the temporary folders of a script that we end, which never gets to do that itself.

Each process notes them in a file of the engine's folder, which is named for its host. TMPDIR stays as it is, since
clusters stage their data there.
"""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys
from typing import Any

from ..patches import Patches
from .imports import around_import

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
