"""The one way to stand around a call that the user's own code makes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from ..patches import Patches
from . import paths
from .libraries import CALL_METHODS, is_function
from .nodes import Node, Tree
from .paths import KeyPath
from .proxy import PickledCall, Proxy

# It gets what was called, the call to make, and that call's arguments and keywords.
AroundCall = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Wrappers:
    """Sends the calls of chosen objects and functions through `around`, until `close` puts everything back.

    An object stays where it is, since the user's code may look at its type and attributes, and is reached through its
    class. A function has no class of its own, so a stand-in takes its place.
    """

    def __init__(self, around: AroundCall) -> None:
        self._around = around
        self._patches = Patches()
        # Whose calls are wrapped: objects by their ids, and all of some classes.
        self._objects: dict[int, Any] = {}
        self._whole_classes: set[type] = set()
        self._methods: set[tuple[type | None, str]] = set()
        # By the id of each function.
        self._stand_ins: dict[int, Any] = {}

    def close(self) -> None:
        self._patches.close()
        self._objects.clear()
        self._whole_classes.clear()
        self._methods.clear()
        self._stand_ins.clear()

    def add(self, node: Node) -> None:
        if not is_function(node.target):
            self._objects[id(node.target)] = node.target
            self._wrap_class(type(node.target))
        elif node.parent:
            self.add_function(node.parent, node.path)

    def add_function(self, holder: Node, path: KeyPath) -> None:
        """Wraps whatever is called at the end of the path, for the callers that find it there."""
        function = holder.at(path)
        if type(function) is _StandIn and function._around is self._around:
            return
        # One for all of its places, so that `is` holds between them.
        stand_in = self._stand_ins.setdefault(id(function), _StandIn(function, self._around))
        holder.replace(path, stand_in)
        self._patches.callback(_put_back, holder, path, holder.at(path[:-1]), stand_in, function)

    def add_globals(self, tree: Tree) -> None:
        """The functions that are wrapped already, also under the names by which the user's code knows them."""
        for function, key in tree.globals:
            if id(paths.read(function, key)) in self._stand_ins:
                self.add_function(Node(function), (key,))

    def add_class(self, kind: type) -> None:
        """All of its objects, also those that are yet to be made."""
        self._whole_classes.add(kind)
        self._wrap_class(kind)

    def _wrap_class(self, kind: type) -> None:
        for name in CALL_METHODS:
            # AlbumentationsX checks that a class has not changed such a method, so it is wrapped where it is written.
            writer = next((base for base in kind.__mro__ if name in vars(base)), None)
            holder = kind if name == "__call__" else writer
            if writer and (holder, name) not in self._methods:
                self._methods.add((holder, name))
                with contextlib.suppress(TypeError):  # A class of native code cannot be changed.
                    self._wrap_method(holder, name, vars(writer)[name])

    def _wrap_method(self, kind: Any, name: str, original: Any) -> None:
        """`original` is as its class holds it, since it may be a static method or a class method."""
        bind = getattr(original, "__get__", lambda *_: original)
        around, objects, whole_classes = self._around, self._objects, self._whole_classes

        # The user's code may choose a step's arguments by its signature.
        @functools.wraps(original)
        def method(target: Any, /, *arguments: Any, **keywords: Any) -> Any:
            call = bind(target, type(target))
            # A subclass has a wrapper of its own, which has seen this call already.
            is_own = type(target) is kind or name != "__call__"
            if not (is_own and (id(target) in objects or type(target) in whole_classes)):
                return call(*arguments, **keywords)
            return around(target, call, arguments, keywords)

        self._patches.set(kind, name, method)


class _StandIn(Proxy):
    """The user's code may compare a function, look it up in a table, read its attributes or pickle it."""

    __slots__ = ("_around",)

    def __init__(self, function: Any, around: AroundCall) -> None:
        super().__init__(function)
        self._around = around

    @property
    def __wrapped__(self) -> Any:
        return self._proxied

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._around(self._proxied, self._proxied, arguments, keywords)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        is_bound = isinstance(self._proxied, types.MethodType)
        is_method = instance is not None and hasattr(type(self._proxied), "__get__") and not is_bound
        return types.MethodType(self, instance) if is_method else self

    def __eq__(self, other: object) -> bool:
        return bool(self._proxied == (other._proxied if type(other) is _StandIn else other))

    def __hash__(self) -> int:
        return hash(self._proxied)

    def __repr__(self) -> str:
        return repr(self._proxied)

    def __reduce_ex__(self, _: Any) -> Any:
        """pickle finds a function by its name, and refuses it where that leads to another object."""
        name = getattr(self._proxied, "__qualname__", "")
        module = sys.modules.get(getattr(self._proxied, "__module__", ""))
        if getattr(module, name, None) is self:
            return getattr, (PickledCall(importlib.import_module, self._proxied.__module__), name)
        return operator.getitem, ((self._proxied,), 0)


def _put_back(holder: Node, path: KeyPath, container: Any, stand_in: Any, function: Any) -> None:
    """Only where the stand-in still is. The user's code may have shuffled its steps, or replaced this one."""
    if isinstance(container, list):
        container[:] = [function if item is stand_in else item for item in container]
        return
    with contextlib.suppress(LookupError, AttributeError):
        if holder.at(path) is stand_in:
            holder.replace(path, function)
