"""Keeping a fault of ours away from the user's training."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from ...user_files.lines import is_from_signal_handler

T = TypeVar("T")
_LONGEST_MESSAGE = 300


class Guard:
    """Makes our own calls until one of them fails. It must never stand around the user's code."""

    def __init__(self, on_fault: Callable[[str], None]) -> None:
        self._on_fault = on_fault
        self.is_off = False

    def __call__(self, call: Callable[..., T], *arguments: Any) -> T | None:
        if self.is_off:
            return None
        try:
            return call(*arguments)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self.turn_off(_describe(error))
            return None

    def turn_off(self, fault: str) -> None:
        self.is_off = True
        self._on_fault(fault)


def _describe(error: Exception) -> str:
    message = traceback.format_exception_only(type(error), error)[-1].strip()
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{message[:_LONGEST_MESSAGE]} ({os.path.basename(place.filename)}, line {place.lineno})"


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"transforms-bench: {message}\n".encode(errors="replace"))
