"""The one way to stand around a call that the user's own code makes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .libraries import is_function
from .nodes import Node
from .paths import Path

# It gets what was called, the call to make, and that call's arguments and keywords.
Around = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Wrappers:
    """Sends the calls of chosen objects and functions through `around`, until `close` puts everything back.

    An object stays where it is, since the user's code may look at its type and attributes, and is reached through its
    class. A function has no class of its own, so a stand-in takes its place.
    """

    def __init__(self, around: Around) -> None:
        self._around = around
        self._undo = contextlib.ExitStack()
        # By class, the objects whose calls are wrapped, by their ids.
        self._objects: dict[type, dict[int, Any]] = {}
        self._stand_ins: dict[int, Any] = {}

    def close(self) -> None:
        self._undo.close()
        self._objects.clear()
        self._stand_ins.clear()

    def add(self, node: Node) -> None:
        if not is_function(node.target):
            self._add_object(node.target)
        elif node.parent:
            self.add_function(node.parent, node.path)

    def add_function(self, holder: Node, path: Path) -> None:
        """Wraps whatever is called at the end of the path, for the callers that find it there."""
        function = holder.at(path)
        if id(function) in self._stand_ins:
            return
        stand_in = _stand_in(function, self._around)
        self._stand_ins[id(stand_in)] = stand_in
        holder.replace(path, stand_in)
        self._undo.callback(_put_back, holder, path, holder.at(path[:-1]), stand_in, function)

    def _add_object(self, target: Any) -> None:
        kind = type(target)
        if kind not in self._objects:
            self._objects[kind] = {}
            with contextlib.suppress(TypeError):  # A class of native code cannot be changed.
                self._wrap_class(kind, self._objects[kind])
        self._objects[kind][id(target)] = target

    def _wrap_class(self, kind: Any, wrapped: dict[int, Any]) -> None:
        # As the class holds it, since it may be a static method or a class method.
        original = next(vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base))
        bind = getattr(original, "__get__", lambda *_: original)
        around = self._around

        def __call__(target: Any, /, *arguments: Any, **keywords: Any) -> Any:
            call = bind(target, type(target))
            if id(target) not in wrapped:
                return call(*arguments, **keywords)
            return around(target, call, arguments, keywords)

        own = vars(kind).get("__call__")
        kind.__call__ = __call__
        if own is None:
            self._undo.callback(delattr, kind, "__call__")
        else:
            self._undo.callback(setattr, kind, "__call__", own)


def _stand_in(function: Any, around: Around) -> Any:
    @functools.wraps(function)
    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        return around(function, function, arguments, keywords)

    if isinstance(function, functools.partial):
        vars(stand_in).update(func=function.func, args=function.args, keywords=function.keywords)
    return stand_in


def _put_back(holder: Node, path: Path, container: Any, stand_in: Any, function: Any) -> None:
    """Only where the stand-in still is. The user's code may have shuffled its steps, or replaced this one."""
    if isinstance(container, list):
        container[:] = [function if item is stand_in else item for item in container]
        return
    with contextlib.suppress(LookupError, AttributeError):
        if holder.at(path) is stand_in:
            holder.replace(path, function)
