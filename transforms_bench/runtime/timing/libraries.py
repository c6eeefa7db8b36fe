"""What is known of each library's transforms and containers.

Each library is one entry, which says how its transforms hold, run, name and seed their parts. Classes go by their
names, so no library is imported.
"""

from __future__ import annotations

import functools
import inspect
import random
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

# The methods through which a transform is run. AlbumentationsX's containers use the last two.
CALL_METHODS = ("__call__", "apply_in_invocation", "apply_without_invocation")


@dataclass(frozen=True)
class Library:
    """How one library's transforms hold, run, name and seed their parts."""

    # Its transforms, and their subclasses, are defined in modules whose names start so.
    modules: tuple[str, ...]
    # The attributes in which its containers keep their parts.
    parts: tuple[str, ...] = ("transforms",)
    # The classes that do nothing but run their parts in order.
    sequences: tuple[str, ...] = ()
    # The classes that only hold transforms, and are no step themselves.
    holders: tuple[str, ...] = ()
    # By class, the attribute that names a step better than its class does: with text, or with a function.
    named_by: dict[str, str] = field(default_factory=dict)
    # Whether its transforms take and return keywords.
    takes_keywords: bool = False
    # Where a transform is called for every sample and then throws its own coin: whether its last call did nothing.
    was_skipped: Callable[[Any], bool] | None = None
    # Where its transforms have generators of their own: how to seed those of one pipeline, and which one has.
    seed: Callable[[list[Any], int], None] | None = None
    generators: Callable[[Any], list[Any]] | None = None


def _seed_albumentations(transforms: list[Any], seed: int) -> None:
    # Its own set_random_seed would give every transform the same seed, so that all of their coins fall alike.
    generators = np.random.default_rng(seed), random.Random(seed)
    for transform in transforms:
        transform.set_random_state(*generators)


def _seed_monai(transforms: list[Any], seed: int) -> None:
    generator = np.random.RandomState(seed)
    for transform in transforms:
        transform.set_random_state(state=generator)


TORCHVISION = Library(
    ("torchvision.transforms",),
    sequences=("Compose",),
    named_by={"Lambda": "lambd"},
)
TORCHVISION_DATASETS = Library(
    ("torchvision.datasets.vision",), parts=("transform", "target_transform"), holders=("StandardTransform",)
)
ALBUMENTATIONS = Library(
    ("albumentations",),
    takes_keywords=True,
    was_skipped=lambda one: vars(one).get("params") == {} and one.p < 1,
    seed=_seed_albumentations,
    generators=lambda one: [one.random_generator, one.py_random],
)
TIMM = Library(("timm.data",), parts=("transforms", "ops"), named_by={"AugmentOp": "name"})
KORNIA = Library(("kornia",), parts=("_modules",))
MONAI = Library(("monai.transforms",), seed=_seed_monai, generators=lambda one: [one.R])
WEBDATASET = Library(("webdataset.filters",), parts=("args", "kw"), holders=("FilterFunction",))
TORCH = Library(
    ("torch.nn.modules.container",),
    parts=("_modules",),
    sequences=("Sequential",),
    holders=("ModuleList", "ModuleDict"),
)
LIBRARIES = (TORCHVISION, TORCHVISION_DATASETS, ALBUMENTATIONS, TIMM, KORNIA, MONAI, WEBDATASET, TORCH)


def library_of(value: Any) -> Library | None:
    """That of a transform's class, or of its nearest base class that has one."""
    return _library_of_class(type(value)) if callable(value) else None  # type: ignore[arg-type]


@functools.lru_cache(1024)
def _library_of_class(kind: type) -> Library | None:
    for base in kind.__mro__:
        for library in LIBRARIES:
            if str(base.__module__).startswith(library.modules):
                return library
    return None


def is_librarys_class(kind: type) -> bool:
    """Wherever the library is installed, which may be a checkout."""
    return any(str(kind.__module__).startswith(library.modules) for library in LIBRARIES)


def _base_among(value: Any, library: Library, names: Any) -> type | None:
    """The library's class of one of these names, if the value is an instance of it."""
    for base in value.__class__.__mro__:
        if base.__name__ in names and base.__module__.startswith(library.modules):
            return base
    return None


def only_holds(value: Any) -> bool:
    # A stage of a stream is called once, and does its work as it is iterated.
    if callable(value) and any(map(inspect.isgeneratorfunction, (value, type(value).__call__))):
        return True
    library = library_of(value)
    return bool(library and _base_among(value, library, library.holders))


def takes_keywords(value: Any) -> bool:
    library = library_of(value)
    return bool(library and library.takes_keywords)


def is_sequence(value: Any) -> bool:
    """Whether calling it does the same as calling its steps one after the other."""
    library = library_of(value)
    base = _base_among(value, library, library.sequences) if library else None
    # One that speed_up has marked puts faster functions in place while it runs.
    return base is not None and runs_plainly(value, base) and "_speed_up" not in vars(value)


def is_sequence_class(kind: type) -> bool:
    library = _library_of_class(kind)
    return bool(library and kind.__name__ in library.sequences and is_librarys_class(kind))


def parts_of(container: Any) -> list[Any]:
    """What a library's container holds, in order."""
    library = library_of(container)
    if library is None:
        return []
    for name in library.parts:
        if parts := getattr(container, name, None):
            return list(parts.values() if isinstance(parts, dict) else parts)
    return []


def runs_plainly(step: Any, kind: type) -> bool:
    """False if it is compiled, has hooks or is called in its own way: then only the whole does what the user's does."""
    for method in ("__call__", "_call_impl", "forward"):
        if getattr(step.__class__, method, None) != getattr(kind, method, None):
            return False
    if isinstance(step, torch.nn.Module):
        global_hooks = vars(torch.nn.modules.module)
        if global_hooks.get("_global_forward_hooks") or global_hooks.get("_global_forward_pre_hooks"):
            return False
    own = vars(step)
    return not any(own.get(name) for name in ("forward", "_compiled_call_impl", "_forward_hooks", "_forward_pre_hooks"))


def is_function(value: Any) -> bool:
    return isinstance(value, (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial))


def step_name(step: Any) -> str:
    if isinstance(step, functools.partial):
        return step_name(step.func)
    library = library_of(step)
    base = _base_among(step, library, library.named_by) if library else None
    if library and base:
        name = getattr(step, library.named_by[base.__name__])
        return name if isinstance(name, str) else step_name(name)
    name = getattr(step, "__name__", None)
    if name == "<lambda>":
        return f"lambda (line {step.__code__.co_firstlineno})" if hasattr(step, "__code__") else "lambda"
    return name if isinstance(name, str) else type(step).__name__
