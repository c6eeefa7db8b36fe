"""Finding the transforms inside a Dataset or a step, by looking at what its objects hold and what its code names."""

from __future__ import annotations

import contextlib
import functools
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from ...model.ids import Span
from ..user_files.imports import is_users
from ..variants.user_steps import is_albumentations, runs_plainly, step_name
from ..variants.variant import distinct

_DEEPEST = 12
_LONGEST = 256
_LIBRARIES = ("torchvision.transforms", "albumentations", "kornia", "timm.data", "monai.transforms")
_TRANSFORM_NAME = re.compile(r"transform|aug|preprocess|processor|pipeline|tfm", re.IGNORECASE)
# Where a library's container keeps its parts.
_PARTS = ("transforms", "ops")
SEQUENCES = (v2.Compose, transforms.Compose, torch.nn.Sequential)

# A dict or a list, and a key in it.
Place = tuple[Any, Any]


@dataclass
class Node:
    """A transform, and those that it calls."""

    name: str
    target: Any
    children: list[Node] = field(default_factory=list)
    # Where a function is kept. An object needs none, since it is timed through its class.
    places: list[Place] = field(default_factory=list)

    def span(self) -> Span:
        return Span(self.name, [child.span() for child in self.children])

    def descendants(self) -> Iterator[Node]:
        for child in self.children:
            yield child
            yield from child.descendants()


def is_function(value: Any) -> bool:
    return isinstance(value, (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial))


class Search:
    def __init__(self) -> None:
        # Everything on the way, and every global that the user's code there names.
        self.objects: dict[int, Any] = {}
        self.globals: list[Place] = []

    def with_generators(self) -> list[Any]:
        found = [
            one
            for one in self.objects.values()
            if hasattr(type(one), "set_random_seed") or "set_random_seed" in getattr(one, "__dict__", ())
        ]
        # One of Albumentations' containers passes its generators on to its parts.
        parts = {id(part) for one in found if is_albumentations(one) for part in getattr(one, "transforms", ())}
        return [one for one in found if id(one) not in parts]

    def roots_of(self, dataset: Any) -> list[Node]:
        return _unique(self._inside(dataset, ()))

    def steps_of(self, dataset: Any) -> list[Node]:
        """A Compose at the top is opened into its steps."""
        return _named(
            [step for node in self.roots_of(dataset) for step in (node.children if _is_sequence(node) else [node])]
        )

    def children_of(self, step: Any, path: tuple[int, ...] = ()) -> list[Node]:
        found = _unique(self._inside(step, path))
        # A wrapper around one Compose shows its steps.
        alone = len(found) == 1 and _is_sequence(found[0]) and not _from_library(step)
        return _named(found[0].children if alone else found)

    def _inside(self, holder: Any, path: tuple[int, ...], listed: bool = False) -> Iterator[Node]:
        if id(holder) in path or len(path) > _DEEPEST:
            return
        self.objects[id(holder)] = holder
        path = (*path, id(holder))
        for (owner, key), value in self._held(holder):
            named = listed or (isinstance(key, str) and bool(_TRANSFORM_NAME.search(key) or key in _PARTS))
            if isinstance(value, (type, types.ModuleType, torch.Tensor, str, bytes, int, float)) or value is None:
                continue
            if id(value) in path:
                continue
            if not callable(value) or type(value).__name__ == "StandardTransform":
                yield from self._inside(value, path, named and isinstance(value, (list, tuple, dict)))
            elif is_function(value) and not (
                named and isinstance(owner, (dict, list)) and not isinstance(holder, types.FunctionType)
            ):
                yield from self._inside(value, path)
            else:
                children = self.children_of(value, path)
                if named or children or _from_library(value):
                    yield Node(step_name(value), value, children, [(owner, key)] if is_function(value) else [])

    def _held(self, holder: Any) -> list[tuple[Place, Any]]:
        if isinstance(holder, (list, tuple, dict)):
            keys = holder if isinstance(holder, dict) else range(len(holder))
            return [((holder, key), holder[key]) for key in keys] if len(holder) <= _LONGEST else []
        if isinstance(holder, functools.partial):
            return [((None, None), one) for one in (holder.func, holder.args, holder.keywords)]
        if isinstance(holder, types.MethodType):
            return [((None, None), holder.__func__), ((None, None), holder.__self__)]
        if isinstance(holder, types.FunctionType):
            return self._named_by(holder)
        own = getattr(holder, "__dict__", None)
        # What is compiled must not be changed inside.
        if not isinstance(own, dict) or own.get("_compiled_call_impl") or "_orig_mod" in own or "_c" in own:
            return []
        names = list(own)
        if callable(holder) and _from_library(holder) and not _is_users_class(type(holder)):
            names = [name for name in (*_PARTS, "_modules" * isinstance(holder, torch.nn.Sequential)) if name in own]
        held: list[tuple[Place, Any]] = [((own, name), own[name]) for name in names[:_LONGEST]]
        for kind in filter(_is_users_class, type(holder).__mro__):
            held += [
                ((None, None), one)
                for name, one in vars(kind).items()
                if name != "__init__" and not name.startswith("__ann")
            ]
        return held

    def _named_by(self, function: types.FunctionType) -> list[tuple[Place, Any]]:
        if not is_users(function.__code__.co_filename):
            return []
        found: list[tuple[Place, Any]] = [((None, None), function.__defaults__)]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                found.append(((None, None), cell.cell_contents))
        codes = [function.__code__]
        scope = function.__globals__
        for code in codes:
            codes += [one for one in code.co_consts if isinstance(one, types.CodeType)]
            places = [(scope, name) for name in code.co_names if name in scope]
            self.globals += places
            found += [(place, scope[place[1]]) for place in places]
        return found


def _from_library(value: Any) -> bool:
    return (
        any(one.__module__.startswith(_LIBRARIES) for one in type(value).__mro__) or type(value) is torch.nn.Sequential
    )


def _is_users_class(kind: type) -> bool:
    methods = [one for one in vars(kind).values() if isinstance(one, types.FunctionType)]
    return any(is_users(one.__code__.co_filename) for one in methods)


def _is_sequence(node: Node) -> bool:
    return any(isinstance(node.target, kind) and runs_plainly(node.target, kind) for kind in SEQUENCES)


def _unique(nodes: Iterator[Node]) -> list[Node]:
    first: dict[int, Node] = {}
    for node in nodes:
        if (known := first.setdefault(id(node.target), node)) is not node:
            known.places += node.places
    return list(first.values())


def _named(nodes: list[Node]) -> list[Node]:
    nodes = _unique(iter(nodes))
    for node, name in zip(nodes, distinct(step_name(node.target) for node in nodes)):
        node.name = name
    return nodes
