"""The tree of the transforms inside a Dataset or a step, found by what its objects hold and what its code names."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..user_files.imports import file_of, is_users
from . import paths
from .libraries import is_function, is_librarys_class, library_of, only_holds
from .paths import Key, KeyPath

# How many objects deep the walk goes. A longer list or dict than the second is data, and is not looked into.
_DEEPEST = 16
_LONGEST = 256
# For a walk during real training, which must take no more than some milliseconds.
QUICK_WALK_OBJECTS = 1000
_TRANSFORM_NAME = re.compile(r"transform|aug|preprocess|processor|pipeline|tfm|^ops$", re.IGNORECASE)
_PLAIN_TYPES = frozenset({str, bytes, int, float, bool, type(None)})
_HOLD_NO_TRANSFORM = (type, types.ModuleType, torch.Tensor, str, bytes, int, float, type(None))


@dataclass(eq=False)
class Node:
    """One place at which a pipeline holds a transform. An object that is held twice has two nodes."""

    target: Any
    # From the root's object to this one.
    path: KeyPath = ()
    parent: Node | None = field(default=None, repr=False)
    children: list[Node] = field(default_factory=list)

    def descendants(self) -> Iterator[Node]:
        """Each before its own children."""
        for child in self.children:
            yield child
            yield from child.descendants()

    def at(self, path: KeyPath) -> Any:
        """What is now at the end of a path that leads through this node."""
        return paths.follow(self.target, path[len(self.path) :])

    def replace(self, path: KeyPath, new: Any) -> None:
        """Puts `new` at the end of a path that leads through this node, in the user's own objects."""
        paths.replace(self.target, path[len(self.path) :], new)


class Tree(Node):
    """The root node, whose object is a Dataset or a step. It also keeps what the walk met between the nodes."""

    def __init__(self, target: Any, most_objects: float = math.inf) -> None:
        """Past `most_objects`, it no longer looks into a list or a dict unless that is named as holding transforms."""
        super().__init__(target)
        self._most_objects = most_objects
        self._objects: dict[int, Any] = {}
        # Each function of the user's, with the key of a global that it names.
        self.globals: list[tuple[types.FunctionType, Key]] = []
        # By the id of what held no transform, the least depth at which it was met. Many ways may lead to one object.
        self._empty: dict[tuple[int, bool], int] = {}
        self._add_children(self, target, (), above=(), listed=False)

    @property
    def objects(self) -> list[Any]:
        """Every object on the way, transform or not."""
        return list(self._objects.values())

    def release(self) -> None:
        """Nodes refer to each other in circles, which would keep the user's objects alive until a collection."""
        for node in list(self.descendants()):
            node.parent = None

    def _add_children(self, parent: Node, holder: Any, path: KeyPath, above: tuple[int, ...], listed: bool) -> None:
        """`above` has the ids of the objects on the path. `listed` says that all which `holder` holds are steps."""
        depth = len(above)
        if depth >= self._empty.get((id(holder), listed), _DEEPEST):
            return
        if len(self._objects) >= self._most_objects and isinstance(holder, (list, tuple, dict)) and not listed:
            return
        self._objects[id(holder)] = holder
        above = (*above, id(holder))
        count_before = len(parent.children)
        for keys, value in self._held_by(holder):
            if isinstance(value, _HOLD_NO_TRANSFORM) or id(value) in above:
                continue
            named = listed or _names_a_transform(holder, keys[-1])
            if not callable(value) or only_holds(value) or isinstance(value, staticmethod):
                lists_steps = named and isinstance(value, (list, tuple, dict, torch.nn.Module))
                self._add_children(parent, value, path + keys, above, lists_steps)
            elif is_function(value) and not (named and _can_hold_a_step(keys)):
                self._add_children(parent, value, path + keys, above, listed=False)
            else:
                node = Node(value, path + keys, parent)
                self._add_children(node, value, node.path, above, listed=False)
                if named or node.children or library_of(value):
                    parent.children.append(node)
        if len(parent.children) == count_before:
            self._empty[id(holder), listed] = depth

    def _held_by(self, holder: Any) -> list[tuple[KeyPath, Any]]:
        if isinstance(holder, (list, tuple, dict)):
            if len(holder) > _LONGEST:
                return []
            items = holder.items() if isinstance(holder, dict) else enumerate(holder)
            return [((Key(paths.ITEM, name),), value) for name, value in items if not _is_plain_record(value)]
        if isinstance(holder, functools.partial):
            return _fields(holder, "func", "args", "keywords")
        if isinstance(holder, types.MethodType):
            return _fields(holder, "__func__", "__self__")
        if isinstance(holder, (staticmethod, classmethod)):
            return _fields(holder, "__func__")
        if isinstance(holder, types.FunctionType):
            return self._used_by(holder)
        return _attributes(holder)

    def _used_by(self, function: types.FunctionType) -> list[tuple[KeyPath, Any]]:
        if not is_users(function.__code__.co_filename):
            return []
        found = _fields(function, "__defaults__")
        for name in function.__code__.co_freevars:
            key = Key(paths.CELL, name)
            with contextlib.suppress(ValueError):  # The cell is empty.
                found.append(((key,), paths.read(function, key)))
        names = list(dict.fromkeys(_names_in(function.__code__)))
        for name in names:
            if name in function.__globals__:
                key = Key(paths.GLOBAL, name)
                self.globals.append((function, key))
                found.append(((key,), paths.read(function, key)))
        # What it names in the user's modules, however many lie on the way.
        modules = set()
        for keys, module in found:
            if isinstance(module, types.ModuleType) and module not in modules and _is_users_module(module):
                modules.add(module)
                members = [name for name in names if name in vars(module)]
                found += [((*keys, Key(paths.ATTRIBUTE, name)), vars(module)[name]) for name in members]
        return found


def _is_users_module(module: types.ModuleType) -> bool:
    """One that a program has made itself has no file."""
    file = file_of(module)
    return is_users(file) if file else vars(module).get("__spec__") is None


def _is_plain_record(value: Any) -> bool:
    """Such as a file's name with its label. A Dataset has many, and this is the quickest way past them."""
    if type(value) in (tuple, list):
        return len(value) > _LONGEST or _PLAIN_TYPES.issuperset(map(type, value))
    return type(value) in _PLAIN_TYPES


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _fields(holder: Any, *names: str) -> list[tuple[KeyPath, Any]]:
    return [((Key(paths.FIELD, name),), getattr(holder, name)) for name in names]


def _attributes(holder: Any) -> list[tuple[KeyPath, Any]]:
    own = getattr(holder, "__dict__", None)
    if not isinstance(own, dict) or _is_compiled(own):
        return []
    names = list(itertools.islice(own, _LONGEST))
    library = library_of(holder)
    found: list[tuple[KeyPath, Any]] = []
    if library and not _is_users_class(holder.__class__):
        # A library's transform may keep others as its helpers. Only the parts of a container are steps.
        names = [name for name in library.parts if name in own]
        # A Module keeps the attributes that are Modules in a table of their own.
        modules = own.get("_modules", {})
        table = Key(paths.ATTRIBUTE, "_modules")
        found += [((table, Key(paths.ITEM, name)), modules[name]) for name in library.parts if name in modules]
    found += [((Key(paths.ATTRIBUTE, name),), own[name]) for name in names]
    for place, kind in enumerate(holder.__class__.__mro__):
        if _is_users_class(kind):
            # What __init__ names has been built already, and may belong to another object.
            members = [name for name in vars(kind) if name != "__init__" and not name.startswith("__ann")]
            found += [((Key(paths.CLASS, place), Key(paths.ATTRIBUTE, name)), vars(kind)[name]) for name in members]
    return found


def _is_compiled(attributes: dict[str, Any]) -> bool:
    """By torch.compile or TorchScript. It must not be changed inside."""
    return bool(attributes.get("_compiled_call_impl")) or "_orig_mod" in attributes or "_c" in attributes


def _is_users_class(kind: type) -> bool:
    methods = [member for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    return any(is_users(method.__code__.co_filename) for method in methods) and not is_librarys_class(kind)


def _names_a_transform(holder: Any, key: Key) -> bool:
    library = library_of(holder)
    if library and key.name in library.parts:
        return True
    return isinstance(key.name, str) and bool(_TRANSFORM_NAME.search(key.name))


def _can_hold_a_step(keys: KeyPath) -> bool:
    """A function in an attribute or a list is a step. A method, or a function that code names, is only looked into."""
    return keys[0].kind in (paths.ITEM, paths.ATTRIBUTE)
