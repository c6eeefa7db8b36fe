"""Changing a library's classes and modules, so that it can be undone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any


class Patches:
    """Attributes that were replaced."""

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()

    def set(self, holder: Any, name: str, value: Any) -> None:
        self._undo.callback(_put_back, holder, name, value, vars(holder).get(name))
        setattr(holder, name, value)

    def on_undo(self, call: Callable[[], Any]) -> None:
        self._undo.callback(call)

    def undo(self) -> None:
        self._undo.close()


def _put_back(holder: Any, name: str, ours: Any, original: Any) -> None:
    """A patch that another library has put on top of ours stays."""
    if vars(holder).get(name) is not ours:
        return
    if original is None:
        delattr(holder, name)
    else:
        setattr(holder, name, original)
