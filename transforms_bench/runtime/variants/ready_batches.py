"""How many samples an item holds, where a Dataset makes its own batches and nothing else says so."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from PIL import Image

_CHANNEL_COUNTS = (1, 3, 4)
# An array with this many dimensions is a batch of images, whatever stands beside it.
_BATCH_DIMENSIONS = 4
_DEEPEST = 4


def count_samples(item: Any) -> int:
    """The first dimension of its first array, or the length of its list of images. A single sample counts 1."""
    return _count(item, _DEEPEST) or 1


def _count(item: Any, depth: int) -> int | None:
    """None where it holds nothing that tells."""
    if isinstance(item, Image.Image):
        return 1
    if (shape := _shape(item)) is not None:
        return _count_in_array(shape)
    parts = _parts(item) if depth else []
    is_list_of_one_kind = isinstance(item, (list, tuple)) and _are_alike(parts)
    if is_list_of_one_kind and (isinstance(parts[0], (str, bytes, numbers.Number)) or _count(parts[0], depth - 1) == 1):
        return len(parts)
    has_a_batch_of_images = any(len(_shape(part) or ()) >= _BATCH_DIMENSIONS for part in parts)
    if any(map(_is_one_label, parts)) and not has_a_batch_of_images:
        return 1
    # Images tell best, and they have the most dimensions.
    for part in sorted(parts, key=lambda part: len(_shape(part) or ()) < _BATCH_DIMENSIONS):
        if count := _count(part, depth - 1):
            return count
    return None


def _shape(item: Any) -> tuple[int, ...] | None:
    shape = getattr(item, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else None


def _count_in_array(shape: tuple[int, ...]) -> int:
    is_one_image = len(shape) == 3 and (shape[0] in _CHANNEL_COUNTS or shape[-1] in _CHANNEL_COUNTS)
    return 1 if is_one_image or not shape else shape[0]


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, (list, tuple)):
        return list(item)
    return list(getattr(item, "__dict__", {}).values())


def _are_alike(parts: list[Any]) -> bool:
    """As the samples of a batch are, and an image and its mask are not."""

    def kind_of(part: Any) -> Any:
        if isinstance(part, Image.Image):
            return part.mode
        return type(part), getattr(part, "dtype", None), len(_shape(part) or ())

    return len({kind_of(part) for part in parts}) == 1


def _is_one_label(part: Any) -> bool:
    return isinstance(part, numbers.Number) or _shape(part) == ()
