"""Lines of the user's code, as reports name them."""

from __future__ import annotations

import dis
import inspect
import itertools
import linecache
import os
import re
import signal
import traceback
from typing import Any

from .imports import is_ours, is_users


def describe_line(file: str, number: int) -> str:
    source = linecache.getline(file, number).strip()
    place = f"{short_path(file)}, line {number}"
    return f"{place}: {source}" if source else place


def calling_line() -> str:
    """The user's own. Where all of the program is installed, the innermost line that is not ours."""
    stack = [(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(inspect.currentframe())]
    lines = [(file, number) for file, number in stack if not is_ours(file)]
    own = [(file, number) for file, number in lines if is_users(file)]
    # A console script's only line says nothing.
    if own == lines[-1:] and not own[0][0].endswith(".py"):
        own = []
    return describe_line(*(own or lines)[0])


def calling_packages() -> list[str]:
    """Those between the user's innermost line and here."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    theirs = itertools.takewhile(lambda frame: not is_users(frame.f_code.co_filename), frames)
    names = [str(frame.f_globals.get("__name__")) for frame in theirs if not is_ours(frame.f_code.co_filename)]
    return list(dict.fromkeys(name.partition(".")[0] for name in names))


def defining_line(function: Any) -> str:
    """Empty unless the function is the user's own."""
    code = getattr(function, "__code__", None)
    return describe_line(code.co_filename, code.co_firstlineno) if code and is_users(code.co_filename) else ""


def line_naming(name: str, function: Any) -> str:
    """The first line in a function of the user's that has the name, or else the one that defines it."""
    if not defining_line(function):
        return ""
    code = function.__code__
    for number in sorted({number for _, number in dis.findlinestarts(code) if number}):
        if re.search(rf"{re.escape(name)}\b", linecache.getline(code.co_filename, number)):
            return describe_line(code.co_filename, number)
    return defining_line(function)


def short_path(path: str) -> str:
    """Reports are passed around, so they name no more of a path than tells the file."""
    if "site-packages" in path:
        return path.rpartition("site-packages" + os.sep)[2]
    return os.path.basename(path)


def is_from_signal_handler(error: Exception) -> bool:
    """A handler runs wherever the thread happens to be, and its error is meant for the script."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
