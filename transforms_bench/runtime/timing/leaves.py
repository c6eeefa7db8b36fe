"""Walking a sample: a tree of tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections import UserDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

MOST_LEAVES = 20_000
_DEEPEST = 32


class LeafPath(NamedTuple):
    """Where a leaf lies in a sample: as reports print it, such as [1]["boxes"], and as its indices and keys."""

    text: str = ""
    keys: tuple[int | str, ...] = ()


class TooLarge:
    """Stands for the part of a tree that is past the limits, as a tree that holds itself is."""


def is_numbers(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and {*map(type, value)} <= {int, float}


def plain_dict(value: Any) -> dict[Any, Any] | None:
    """None for any other mapping, which may read a file or draw a number for each of its values."""
    value = value.data if isinstance(value, UserDict) else value
    return dict(dict.items(value)) if isinstance(value, dict) else None


def leaves(tree: Any) -> Iterator[tuple[LeafPath, Any]]:
    """Each with its path. A list of plain numbers is one leaf, and so is an empty container."""
    waiting = [(LeafPath(), tree)]
    for _ in range(MOST_LEAVES):
        if not waiting:
            return
        path, value = waiting.pop()
        children = _children(value)
        if not children:
            yield path, value
        elif len(path.keys) >= _DEEPEST:
            yield path, TooLarge()
        else:
            for text, key, child in reversed(children):
                waiting.append((LeafPath(path.text + text, (*path.keys, key)), child))
    if waiting:
        yield waiting[-1][0], TooLarge()


def _children(value: Any) -> list[tuple[str, Any, Any]]:
    """Each with what it adds to the path's text and to its keys."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUV":
        value = value.tolist() if value.ndim else [value.tolist()]
    if isinstance(value, (list, tuple)):
        return [] if is_numbers(value) else [(f"[{index}]", index, child) for index, child in enumerate(value)]
    if (items := plain_dict(value)) is not None:
        return [(*_text_and_key(key), child) for key, child in items.items()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(f".{one.name}", one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    return []


@functools.lru_cache(1024, typed=True)
def _text_and_key(key: Any) -> tuple[str, int | str]:
    if isinstance(key, str):
        return f"[{json.dumps(key, ensure_ascii=not key.isprintable())}]", str.__str__(key)
    return f"[{key!r}]", key if type(key) is int else repr(key)
