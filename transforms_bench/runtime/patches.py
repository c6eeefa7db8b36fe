"""Standing in for a library's attributes, objects and imports.

`Patches` is the one way to replace an attribute so that it can be undone. A `Proxy` takes an object's place without the
user's code noticing. All of it is imported as a user's Python starts, so it imports little itself.
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sized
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


# --- Objects that stand in for others: while the program runs, or in a pickle.


class Proxy:
    """Its attributes and its class are those of another object, apart from the slots of a subclass."""

    __slots__ = ("__weakref__", "_proxied")

    def __init__(self, proxied: Any) -> None:
        self._proxied = proxied

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_proxied"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._proxied, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._proxied.__class__


class PickledCall:
    """Unpickling it makes the call, and gives the call's value."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


# --- A stand-in for a loader's iterator.

NextBatch = Callable[[Iterator[Any]], Any]


class _IteratorProxy(Proxy):
    __slots__ = ("_next_batch",)

    def __init__(self, iterator: Iterator[Any], next_batch: NextBatch) -> None:
        super().__init__(iterator)
        self._next_batch = next_batch

    def __iter__(self) -> _IteratorProxy:
        return self

    def __next__(self) -> Any:
        return self._next_batch(self._proxied)


class _SizedIteratorProxy(_IteratorProxy):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self._proxied)


def iterator_proxy(iterator: Iterator[Any], next_batch: NextBatch) -> Iterator[Any]:
    """A loader's own iterator, for which `next_batch` stands in for `next`."""
    kind = _SizedIteratorProxy if isinstance(iterator, Sized) else _IteratorProxy
    return kind(iterator, next_batch)


# --- Acting when a script imports a module, without importing it first.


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
