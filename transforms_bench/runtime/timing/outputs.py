"""Reading what a step or a variant returns, without changing it.

A sample is a tree of tuples, lists, dicts and dataclasses, whose leaves are images, arrays, numbers and text. A
snapshot copies them for the audit. A sketch thins the large ones out, and is cheap enough for every sample.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import itertools
import json
import math
import numbers
import os
import re
import sys
import uuid
import zlib
from collections import UserDict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..model.records import MOST_COUNTED_VALUES, PLAIN, ImageFacts, Leaf, Role, Snapshot, ValueFacts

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


# --- Describing the images in whatever a step takes or gives, without changing, decoding or copying them.

# Smaller arrays are boxes, points or labels.
_LEAST_SIDE = 8
_MOST_CHANNELS = 4
_DEEPEST_IMAGE = 4
_MOST_ITEMS = 256
_VALUE_GRID = 48
# A larger plane takes too long to count.
_MOST_COUNTED_PIXELS = 2**22
_PIL_TYPES = {"1": ("bool", 1), "I": ("int32", 4), "F": ("float32", 4), "I;16": ("uint16", 2)}


def is_pil_image(item: Any) -> bool:
    """A watched script need not have Pillow."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(item, module.Image)


def is_undecoded(item: Any) -> bool:
    """A step may still choose how Pillow decodes it. A WebP file has no tiles until then, and no pixels either."""
    if not is_pil_image(item):
        return False
    return bool(getattr(item, "tile", None)) or vars(item).get("_im", vars(item).get("im")) is None


def images_in(value: Any, depth: int = 0) -> Iterator[Any]:
    if is_pil_image(value):
        yield value
    elif isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested and _sides(tuple(value.shape)):
            yield value
    elif isinstance(value, np.ndarray):
        # A mapped file has not been read.
        if value.dtype.kind in "biuf" and not isinstance(value, np.memmap) and _sides(value.shape):
            yield value
    elif depth < _DEEPEST_IMAGE:
        is_sequence = isinstance(value, (list, tuple))
        for item in itertools.islice(value if is_sequence else (plain_dict(value) or {}).values(), _MOST_ITEMS):
            if is_sequence and isinstance(item, (int, float)) and len(value) > _MOST_CHANNELS:
                return  # A polygon, or any other list of numbers.
            yield from images_in(item, depth + 1)


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] <= _MOST_CHANNELS


def _sides(shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Height, width and channels."""
    if _has_channels_last(shape):
        height, width, channels = shape[-3:]
    else:
        channels, height, width = (1, 1, 1, *shape)[-3:]
    if min(height, width) < _LEAST_SIDE or 0 in shape:
        return None
    return height, width, channels if channels <= _MOST_CHANNELS else 1


def describe_image(image: Any, with_values: bool) -> ImageFacts:
    if is_pil_image(image):
        (width, height), channels = image.size, len(image.getbands())
        count = width * height * channels
        dtype, value_bytes = _PIL_TYPES.get(image.mode, ("uint8", 1))
    else:
        height, width, channels = _sides(tuple(image.shape)) or (0, 0, 1)
        count = math.prod(image.shape)
        dtype = str(image.dtype).rpartition(".")[2]
        value_bytes = image.element_size() if isinstance(image, torch.Tensor) else image.itemsize
    values = _values(image, channels, count == width * height <= _MOST_COUNTED_PIXELS) if with_values else None
    return ImageFacts(width, height, channels, count // channels, dtype, count * value_bytes, values)


def _values(image: Any, channels: int, is_counted: bool) -> ValueFacts | None:
    is_elsewhere = isinstance(image, torch.Tensor) and (image.device.type != "cpu" or image.is_complex())
    if is_elsewhere or is_undecoded(image):
        return None
    grid = _grid(image, channels)
    lows, highs = grid.min(axis=1), grid.max(axis=1)
    if not np.isfinite([lows, highs]).all():
        return None
    values = ValueFacts(float(lows.min()), float(highs.max()), float((highs - lows).max()), zlib.crc32(grid.tobytes()))
    if is_counted and len(np.unique(grid)) <= MOST_COUNTED_VALUES:
        plane = _as_array(image)
        if plane.dtype == np.uint8:
            counts = np.bincount(plane.ravel())
            values.distinct, values.counts = list(map(float, np.flatnonzero(counts))), counts[counts > 0].tolist()
        else:
            distinct, counts = np.unique(plane.astype(np.float32), return_counts=True)
            if len(distinct) <= MOST_COUNTED_VALUES and np.isfinite(distinct).all():
                values.distinct, values.counts = distinct.tolist(), counts.tolist()
    return values


def _as_array(image: Any) -> np.ndarray:
    if not isinstance(image, torch.Tensor):
        return np.asarray(image)
    plain = image.detach().as_subclass(torch.Tensor)
    return np.asarray((plain.float() if plain.is_floating_point() else plain).numpy())


def _grid(image: Any, channels: int) -> np.ndarray:
    """Some pixels from all over it, with a row for each channel."""
    if is_pil_image(image):
        # Not by `resize`, which the user's subclass, or a faster form of it, may have changed.
        size = min(image.width, _VALUE_GRID), min(image.height, _VALUE_GRID)
        thinned = np.asarray(image._new(image.im.resize(size, 0, (0, 0, *image.size))))
        return np.array(thinned.reshape(-1, channels).T, np.float64, order="C")
    if isinstance(image, torch.Tensor):
        image = image.detach().as_subclass(torch.Tensor)
    is_last = _has_channels_last(tuple(image.shape))
    thinned = _as_array(image[tuple(slice(None, None, side // _VALUE_GRID + 1) for side in image.shape)])
    planes = thinned if is_last or channels == 1 else np.moveaxis(thinned, -3, -1)
    return np.array(planes.reshape(-1, channels).T, np.float64, order="C")


# --- Taking a Snapshot of what a variant returned: a whole one, or a sketch that is cheap enough for every sample.

_SKETCH_GRID = 32
# Of a larger array than this, a sketch sums only every so many rows.
_SUMMED_WHOLE = 2**16
_ROW_STRIDE = 8
_LARGEST_DENSE = 2**28
# These are compared by their text.
_TEXT_TYPES = (
    *(str, bytes, bytearray, bool, type(None), enum.Enum, os.PathLike, range, slice, torch.dtype, torch.device),
    *(numbers.Number, np.generic, datetime.date, datetime.timedelta, uuid.UUID),
)
_ROLE_BY_CLASS = {"BoundingBoxes": Role.BOXES, "KeyPoints": Role.POINTS, "Mask": Role.MASKS}
_ROLE_BY_WORD = {
    "boxes": Role.BOXES,
    "bboxes": Role.BOXES,
    "keypoints": Role.POINTS,
    "mask": Role.MASKS,
    "masks": Role.MASKS,
}


def take_snapshot(output: Any, mask_keys: tuple[int, ...] | None = None, whole: bool = True) -> Snapshot:
    """`mask_keys` lead to the task's class mask, whatever its type."""
    snapshot = Snapshot({}, {})
    for path, value in leaves(output):
        role = Role.MASKS if path.keys == mask_keys else _role_by_keys(path.keys[-1:])
        try:
            leaf = _leaf(value, role, first=not snapshot.leaves)
            sketch, checksum = _sketch(leaf)
            leaf = _own_copy(leaf) if whole else sketch
        except Exception:  # Such as a nested or a meta tensor, which has no array.
            leaf = Leaf(Role.OPAQUE, type(value).__name__)
            checksum = 0
        leaf.keys = list(path.keys)
        snapshot.leaves[path.text] = leaf
        snapshot.checksums[path.text] = checksum
    return snapshot


def _leaf(value: Any, role: Role | None, first: bool) -> Leaf:
    """Its values may still be the variant's own memory."""
    if isinstance(value, torch.Tensor):
        return _tensor_leaf(value, role, first)
    if is_pil_image(value):
        shown = value.convert("RGBA") if value.mode == "P" and role != Role.MASKS else value
        form = "PIL image" if value.mode == "RGB" else f"PIL image {value.mode}"
        return _channels_first(_array_leaf(form, np.asarray(shown), role, is_image=True))
    if isinstance(value, (np.ndarray, np.number)) and value.dtype.kind in "buifc":
        form = f"NumPy {value.dtype}" if value.ndim else PLAIN
        return _channels_first(_array_leaf(form, np.asarray(value), role, first))
    if type(value) in (int, float) or is_numbers(value):
        array = np.array(value)
        # Whole numbers past 64 bits make no array of numbers.
        if array.dtype.kind in "if":
            return Leaf(Role.NUMBERS, PLAIN, array, list(array.shape))
    if isinstance(value, _TEXT_TYPES) or is_numbers(value):
        return Leaf(Role.TEXT, type(value).__name__, text=ascii(value))
    if isinstance(value, (set, frozenset)) and all(isinstance(one, _TEXT_TYPES) for one in value):
        return Leaf(Role.TEXT, "set", text=ascii(sorted(map(ascii, value))))
    if isinstance(value, (list, tuple)) and not value:
        return Leaf(Role.NUMBERS, PLAIN, np.zeros(0), [0])
    if isinstance(value, Mapping) and not value:
        return Leaf(Role.TEXT, "dict", text="{}")
    return Leaf(Role.OPAQUE, type(value).__name__)


@functools.lru_cache(1024)
def _role_by_keys(keys: tuple[int | str, ...]) -> Role | None:
    """By the last word of the last key, so that "gt.boxes" are boxes too."""
    if not keys or not isinstance(keys[-1], str):
        return None
    return _ROLE_BY_WORD.get(re.split(r"\W", keys[-1])[-1])


def _tensor_leaf(given: Any, role: Role | None, first: bool) -> Leaf:
    # A watched script need not have torchvision, so its classes go by their names.
    classes = [kind.__name__ for kind in type(given).__mro__]
    # Every attribute of a tv_tensor costs many times that of a plain one.
    tensor = given.as_subclass(torch.Tensor) if "TVTensor" in classes else given
    form = str(tensor.dtype).removeprefix("torch.")
    box_format = ""
    canvas = []
    if "TVTensor" in classes:
        role = next((_ROLE_BY_CLASS[name] for name in classes if name in _ROLE_BY_CLASS), role)
        first = first or "Image" in classes or "Video" in classes
        canvas = list(map(int, getattr(given, "canvas_size", ())))
        if "BoundingBoxes" in classes and given.format.name != "XYXY":
            from torchvision.transforms.v2.functional import convert_bounding_box_format

            box_format = given.format.name
            corners = "XYXY" if tensor.shape[-1] == 4 else "XYXYXYXY"
            tensor = convert_bounding_box_format(tensor.double(), given.format, type(given.format)[corners])
    if tensor.layout != torch.strided:
        if tensor.numel() > _LARGEST_DENSE:
            raise MemoryError
        form = f"{str(tensor.layout).removeprefix('torch.')} {form}"
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif "float8" in form or "bfloat" in form:
        tensor = tensor.float()
    leaf = _array_leaf(form, tensor.numpy(force=True), role, first)
    leaf.text = box_format
    leaf.canvas = canvas
    if leaf.role == Role.PIXELS:
        leaf.layout = _layout(leaf.shape, tensor.stride())
    return leaf


def _array_leaf(form: str, array: np.ndarray, role: Role | None, is_image: bool) -> Leaf:
    """Without a role from its class or key, an array is pixels if it can be an image, and else numbers."""
    shape = list(array.shape)
    kind = array.dtype.kind
    if kind == "c":
        return Leaf(Role.NUMBERS, form, np.stack([array.real, array.imag], axis=-1), shape)
    if role is None or array.ndim < 2:
        # Whole numbers are classes or ids, where one more is another thing, unless they are the bytes of an image.
        coloured = array.ndim >= 3 and bool({shape[-3], shape[-1]} & {3, 4})
        if kind == "f":
            pixels = array.ndim >= 3 or (is_image and array.ndim == 2)
        else:
            pixels = array.dtype == np.uint8 and (coloured or (is_image and array.ndim >= 2))
        role = Role.PIXELS if pixels and array.size else Role.NUMBERS
    return Leaf(role, form, array, shape)


def _channels_first(leaf: Leaf) -> Leaf:
    if leaf.role == Role.PIXELS and leaf.values is not None and leaf.values.ndim == 3 and leaf.shape[-1] <= 4:
        leaf.values = np.moveaxis(leaf.values, -1, 0)
    return leaf


def _sketch(leaf: Leaf) -> tuple[Leaf, int]:
    checksum = zlib.crc32(f"{leaf.form} {leaf.shape} {leaf.text} {leaf.canvas}".encode())
    values = leaf.values
    if values is None:
        return leaf, checksum
    if values.size > _SKETCH_GRID**2:
        if leaf.role != Role.MASKS and values.itemsize <= 8:
            # The sum of the bits sees a change between the grid's points, and is the same in any memory layout.
            is_large = values.ndim > 1 and values.size > _SUMMED_WHOLE
            rows = values[..., ::_ROW_STRIDE, :] if is_large else values
            bits = rows.view(f"u{values.itemsize}")
            checksum ^= int(bits.sum(dtype=bits.dtype)) % (2**32 - 1)
        points = _SKETCH_GRID // 2 if leaf.role == Role.MASKS else _SKETCH_GRID
        sides = values.shape[-2:] if values.ndim > 1 else [values.size // _SKETCH_GRID]
        grid: Any = (..., *(slice(None, None, math.ceil(side / points)) for side in sides))
        values = values[grid]
    values = values.copy()
    sketch = Leaf(leaf.role, leaf.form, values, leaf.shape, leaf.text, leaf.canvas)
    return sketch, zlib.crc32(values.tobytes(), checksum)


def _own_copy(leaf: Leaf) -> Leaf:
    """A step may write into the same buffer on its next call."""
    values = leaf.values
    if values is None:
        return leaf
    if leaf.role == Role.MASKS and values.ndim == 3 and values.itemsize == 1 and values.view("u1").max(initial=0) < 2:
        ones = values.view("u1")
        return replace(leaf, values=np.packbits(ones, axis=-1), cover=ones.sum(axis=0, dtype=np.uint8))
    return replace(leaf, values=values.copy(order="K"))


def layout_of(value: Any) -> str | None:
    """By the order of the strides, so that a cropped view keeps its image's layout."""
    if not torch.is_tensor(value) or value.is_nested or value.layout != torch.strided:
        return None
    return _layout(list(value.shape), value.stride())


def _layout(shape: list[int], strides: tuple[int, ...]) -> str | None:
    if len(shape) < 3 or min(shape[-3:]) < 2:
        return None
    return "channels_last" if strides[-3] < strides[-1] else "contiguous"
