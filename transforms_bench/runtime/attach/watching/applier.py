"""watch --apply: which of a script's loaders get the file's `speed_up`, before it is known which one trains."""

from __future__ import annotations

import weakref
from typing import Any

from ....model.errors import InputError
from ..applying import apply_file
from ..interception import has_gradients
from .folder import say

_BAD_INPUT = 2


class Applier:
    """It tries each loader that may train. One that the file does not fit may well be for validation."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._made = weakref.WeakValueDictionary[int, Any]()
        self._is_applying = False
        self._has_applied = False
        self._refusal: str | None = None

    def made(self, loader: Any) -> None:
        self._made[id(loader)] = loader

    def before_workers_start(self, loader: Any) -> bool:
        """Whether the file was applied to it."""
        is_for_validation = not has_gradients() and any(other is not loader for other in self._made.values())
        # speed_up may start the loader's workers again.
        if is_for_validation or self._is_applying:
            return False
        self._is_applying = True
        try:
            apply_file(self._path, loader)
        except InputError as error:
            self._refusal = str(error)
            return False
        finally:
            self._is_applying = False
        self._has_applied = True
        return True

    def before_training(self) -> None:
        """A run without the file would be taken for one with it."""
        if self._refusal and not self._has_applied:
            say(f"error: --apply: {self._refusal}")
            raise SystemExit(_BAD_INPUT)
