"""The one way to put something of ours in the place of a library's attribute, so that it can be undone."""

from __future__ import annotations

import contextlib
from typing import Any


class Patches(contextlib.ExitStack):
    """Attributes that were replaced. Closing it puts them back, the latest first. One that is never closed lasts."""

    def set(self, holder: Any, name: str, value: Any) -> None:
        self.callback(_put_back, holder, name, value, vars(holder).get(name, _ABSENT))
        setattr(holder, name, value)


_ABSENT = object()


def _put_back(holder: Any, name: str, ours: Any, original: Any) -> None:
    """A patch that another library has put on top of ours stays."""
    if vars(holder).get(name) is not ours:
        return
    if original is _ABSENT:
        delattr(holder, name)
    else:
        setattr(holder, name, original)
