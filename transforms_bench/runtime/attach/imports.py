"""Acting when a script imports a module, without importing it first."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def around_import(
    name: str, *, after: Callable[[], None], before: Callable[[], None] = lambda: None
) -> Callable[[], None]:
    """It gives a function that calls this off."""
    finder = _Finder(name, before, after)
    if name in sys.modules:
        before()
        after()
    else:
        sys.meta_path.insert(0, finder)
    return finder.remove


class _Finder:
    """Has the other finders find the module, and stands around the running of its code."""

    def __init__(self, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._name = name
        self._before = before
        self._after = after
        self._is_searching = False

    def remove(self) -> None:
        # A new list, since another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        run_code = spec.loader.exec_module

        # Libraries also look for a module without importing it, so finding it is not enough.
        def exec_module(module: Any) -> None:
            # Another of these finders may have been here before.
            vars(spec.loader).pop("exec_module", None)
            self.remove()
            self._before()
            run_code(module)
            self._after()

        spec.loader.exec_module = exec_module
        return spec
