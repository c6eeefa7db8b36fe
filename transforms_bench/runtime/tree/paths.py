"""Paths from one object to another that it holds: reading along one, and replacing what it leads to."""

from __future__ import annotations

import functools
import types
from typing import Any, NamedTuple

# The ways in which one object holds another.
ITEM = "item"  # Of a list, a tuple or a dict.
ATTRIBUTE = "attribute"  # In the holder's own __dict__.
FIELD = "field"  # Of a partial, a bound method or a function, such as `args`, `__self__` or `__defaults__`.
CLASS = "class"  # By its place in the holder's method resolution order.
GLOBAL = "global"  # A global name that a function uses.
CELL = "cell"  # A variable in a function's closure.


class Key(NamedTuple):
    """One step of a path: how the next object is held, and under which name or index."""

    kind: str
    name: Any


KeyPath = tuple[Key, ...]


def read(holder: Any, key: Key) -> Any:
    if key.kind == ITEM:
        return holder[key.name]
    if key.kind == ATTRIBUTE:
        return vars(holder)[key.name]
    if key.kind == FIELD:
        return getattr(holder, key.name)
    if key.kind == CLASS:
        return holder.__class__.__mro__[key.name]
    if key.kind == GLOBAL:
        return holder.__globals__[key.name]
    return _cell(holder, key.name).cell_contents


def follow(holder: Any, path: KeyPath) -> Any:
    return functools.reduce(read, path, holder)


def replace(holder: Any, path: KeyPath, new: Any) -> Any:
    """Puts `new` at the end of the path, in place, and gives the holder.

    What cannot be changed, such as a tuple, is made anew, and the object that holds it is changed instead.
    """
    if not path:
        return new
    old = read(holder, path[0])
    changed = replace(old, path[1:], new)
    return holder if changed is old else _write(holder, path[0], changed)


def _write(holder: Any, key: Key, value: Any) -> Any:
    if key.kind == ITEM and isinstance(holder, tuple):
        items = [*holder[: key.name], value, *holder[key.name + 1 :]]
        return tuple.__new__(type(holder), items)
    if key.kind == ITEM:
        holder[key.name] = value
    elif key.kind == GLOBAL:
        holder.__globals__[key.name] = value
    elif key.kind == CELL:
        _cell(holder, key.name).cell_contents = value
    elif isinstance(holder, functools.partial) and key.kind == FIELD:
        fields = {"func": holder.func, "args": holder.args, "keywords": holder.keywords, key.name: value}
        holder.__setstate__((*fields.values(), vars(holder)))  # type: ignore[attr-defined]
    elif isinstance(holder, types.MethodType):
        fields = {"__func__": holder.__func__, "__self__": holder.__self__, key.name: value}
        return types.MethodType(*fields.values())
    elif isinstance(holder, type) or key.kind == FIELD:
        setattr(holder, key.name, value)
    else:
        # Not setattr, which the holder's class may have changed or forbidden.
        vars(holder)[key.name] = value
    return holder


def _cell(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)]
