"""How many samples an item holds, where a Dataset makes its own batches and nothing else says so."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from ..timing.images import is_pil_image

_CHANNEL_COUNTS = (1, 3, 4)
_IMAGE_DIMENSIONS = 3
_DEEPEST = 4

Shape = tuple[int, ...]


def count_samples(item: Any) -> int:
    """The first dimension of its arrays, or the length of its list of samples. A single sample counts 1."""
    return _count(item, _DEEPEST) or 1


def _count(item: Any, depth: int) -> int | None:
    """None where it holds nothing that tells."""
    if is_pil_image(item):
        return 1
    if (shape := _shape(item)) is not None:
        return 1 if not shape or _is_one_image(shape) else shape[0]
    parts = _parts(item) if depth else []
    if isinstance(item, (list, tuple)) and _are_samples(parts, depth):
        return len(parts)
    # Images tell best, and they have the most dimensions.
    parts.sort(key=lambda part: -len(_shape(part) or ()))
    shapes = [shape for part in parts if (shape := _shape(part))]
    if shapes and _share_first_dimension(*shapes):
        return shapes[0][0]
    if any(map(_is_one_label, parts)):
        return 1
    return next(filter(None, (_count(part, depth - 1) for part in parts)), None)


def _shape(item: Any) -> Shape | None:
    shape = getattr(item, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else None


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, (list, tuple)):
        return list(item)
    return list(getattr(item, "__dict__", {}).values())


def _is_one_image(shape: Shape) -> bool:
    return len(shape) == _IMAGE_DIMENSIONS and (shape[0] in _CHANNEL_COUNTS or shape[-1] in _CHANNEL_COUNTS)


def _is_one_label(part: Any) -> bool:
    return isinstance(part, numbers.Number) or _shape(part) == ()


def _share_first_dimension(largest: Shape, *others: Shape) -> bool:
    """As images and their labels do. An RGB image with three boxes does so by chance."""
    is_rgb_image = len(largest) == _IMAGE_DIMENSIONS and largest[0] == 3
    return not is_rgb_image and any(shape[0] == largest[0] for shape in others)


def _are_samples(parts: list[Any], depth: int) -> bool:
    """They are all alike, which an image and its mask are not, and none is a batch itself."""
    if len({_kind_of(part, depth) for part in parts}) != 1:
        return False
    first = parts[0]
    if any(len(_shape(one) or ()) > _IMAGE_DIMENSIONS for one in (first, *_parts(first))):
        return False
    return isinstance(first, (str, bytes, numbers.Number, Mapping)) or _count(first, depth - 1) == 1


def _kind_of(part: Any, depth: int) -> Any:
    if is_pil_image(part):
        return part.mode
    if isinstance(part, Mapping):
        return frozenset(part)
    if isinstance(part, (list, tuple)) and part and depth:
        return list, _kind_of(part[0], depth - 1)
    return type(part), getattr(part, "dtype", None), len(_shape(part) or ())
