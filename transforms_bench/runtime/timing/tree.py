"""A user's pipeline as a tree of nodes, and the one way to wrap their calls.

The walk follows what objects hold and what their code names, so it needs no `Compose`. Each node has a path of keys
from the root, along which it can be read or replaced. `Wrappers` then sends its calls through a function of ours, and
puts everything back afterwards.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import operator
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..patches import Patches, PickledCall, Proxy
from ..user_code import file_of, is_from_signal_handler, is_users
from .libraries import CALL_METHODS, is_function, is_librarys_class, library_of, only_holds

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


def held_at(holder: Any, key: Key) -> Any:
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
    return functools.reduce(held_at, path, holder)


def replace_at(holder: Any, path: KeyPath, new: Any) -> Any:
    """Puts `new` at the end of the path, in place, and gives the holder.

    What cannot be changed, such as a tuple, is made anew, and the object that holds it is changed instead.
    """
    if not path:
        return new
    old = held_at(holder, path[0])
    changed = replace_at(old, path[1:], new)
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


# --- The tree of the transforms inside a Dataset or a step, found by what its objects hold and what its code names.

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
        return follow(self.target, path[len(self.path) :])

    def replace(self, path: KeyPath, new: Any) -> None:
        """Puts `new` at the end of a path that leads through this node, in the user's own objects."""
        replace_at(self.target, path[len(self.path) :], new)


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
            return [((Key(ITEM, name),), value) for name, value in items if not _is_plain_record(value)]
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
            key = Key(CELL, name)
            with contextlib.suppress(ValueError):  # The cell is empty.
                found.append(((key,), held_at(function, key)))
        names = list(dict.fromkeys(_names_in(function.__code__)))
        for name in names:
            if name in function.__globals__:
                key = Key(GLOBAL, name)
                self.globals.append((function, key))
                found.append(((key,), held_at(function, key)))
        # What it names in the user's modules, however many lie on the way.
        modules = set()
        for keys, module in found:
            if isinstance(module, types.ModuleType) and module not in modules and _is_users_module(module):
                modules.add(module)
                members = [name for name in names if name in vars(module)]
                found += [((*keys, Key(ATTRIBUTE, name)), vars(module)[name]) for name in members]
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
    return [((Key(FIELD, name),), getattr(holder, name)) for name in names]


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
        table = Key(ATTRIBUTE, "_modules")
        found += [((table, Key(ITEM, name)), modules[name]) for name in library.parts if name in modules]
    found += [((Key(ATTRIBUTE, name),), own[name]) for name in names]
    for place, kind in enumerate(holder.__class__.__mro__):
        if _is_users_class(kind):
            # What __init__ names has been built already, and may belong to another object.
            members = [name for name in vars(kind) if name != "__init__" and not name.startswith("__ann")]
            found += [((Key(CLASS, place), Key(ATTRIBUTE, name)), vars(kind)[name]) for name in members]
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
    return keys[0].kind in (ITEM, ATTRIBUTE)


# --- Finding the transforms that a sample really calls, however its code comes by them.
#
# A profiler's hook sees each call of a library's transform. Only its class is kept, since the object may be made anew
# for each sample.

# The hook slows plain Python down, so it ends after so many calls and returns.
_MOST_EVENTS = 20_000
_METHODS = {*CALL_METHODS, "_wrapped_call_impl", "_call_impl"}


class CalledStep(NamedTuple):
    """A class of transform that was called, with those of the steps that it held."""

    kind: type
    children: tuple[CalledStep, ...]


def observe(fetch: Callable[[], Any], known: Tree, found: list[CalledStep]) -> Any:
    """Adds the outermost transforms that it calls outside any of `known`. A running profiler is left alone."""
    known_ids = {id(node.target) for node in known.descendants()}
    events = 0
    inside: FrameType | None = None

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        nonlocal events, inside
        events += 1
        code = frame.f_code
        if events > _MOST_EVENTS:
            sys.setprofile(None)
        elif inside is not None:
            inside = None if event == "return" and frame is inside else inside
        elif event == "call" and code.co_name in _METHODS and code.co_argcount:
            step = frame.f_locals.get(code.co_varnames[0])
            if id(step) in known_ids:
                inside = frame
            elif library_of(step) and not only_holds(step):
                inside = frame
                _add(step, found)

    if sys.getprofile() is not None:
        return fetch()
    sys.setprofile(on_event)
    try:
        return fetch()
    finally:
        sys.setprofile(None)


def _add(step: Any, found: list[CalledStep]) -> None:
    try:
        tree = Tree(step, QUICK_WALK_OBJECTS)
        called = _as_classes(tree)
        tree.release()
        if called not in found:
            found.append(called)
    except Exception as error:  # It would be raised in the user's code.
        if is_from_signal_handler(error):
            raise


def _as_classes(node: Node) -> CalledStep:
    children = [_as_classes(child) for child in node.children if not is_function(child.target)]
    return CalledStep(type(node.target), tuple(children))


# --- The one way to stand around a call that the user's own code makes.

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
            if id(held_at(function, key)) in self._stand_ins:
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
