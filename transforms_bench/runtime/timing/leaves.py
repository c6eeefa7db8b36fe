"""Walking a sample: a tree of tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MOST_LEAVES = 20_000
_DEEPEST = 32


class TooLarge:
    """Stands for the part of a tree that is past the limits, as a tree that holds itself is."""


def is_numbers(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and {*map(type, value)} <= {int, float}


def leaves(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each with its path. A list of plain numbers is one leaf, and so is an empty container."""
    waiting = [("", tree, 0)]
    for _ in range(MOST_LEAVES):
        if not waiting:
            return
        path, value, depth = waiting.pop()
        if not (children := _children(value)):
            yield path, value
        elif depth < _DEEPEST:
            waiting += [(path + step, child, depth + 1) for step, child in reversed(children)]
        else:
            yield path, TooLarge()
    yield from [(path, TooLarge()) for path, _, _ in waiting[-1:]]


def _children(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUV":
        value = value.tolist() if value.ndim else [value.tolist()]
    if isinstance(value, (list, tuple)):
        return [] if is_numbers(value) else [(f"[{index}]", child) for index, child in enumerate(value)]
    if isinstance(value, Mapping):
        return [(f"[{_spell(key)}]", child) for key, child in value.items()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f".{one.name}", getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    return []


@functools.lru_cache(1024, typed=True)
def _spell(key: Any) -> str:
    return json.dumps(key, ensure_ascii=not key.isprintable()) if isinstance(key, str) else repr(key)
