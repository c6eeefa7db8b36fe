"""Taking a Snapshot of what a variant returned: a whole one, or a sketch that is cheap enough for every sample."""

from __future__ import annotations

import datetime
import enum
import functools
import math
import numbers
import os
import re
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...model.snapshot import PLAIN, Leaf, Role, Snapshot
from .images import is_pil_image
from .leaves import is_numbers, leaves

_GRID = 32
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
    if values.size > _GRID**2:
        if leaf.role != Role.MASKS and values.itemsize <= 8:
            # The sum of the bits sees a change between the grid's points, and is the same in any memory layout.
            is_large = values.ndim > 1 and values.size > _SUMMED_WHOLE
            rows = values[..., ::_ROW_STRIDE, :] if is_large else values
            bits = rows.view(f"u{values.itemsize}")
            checksum ^= int(bits.sum(dtype=bits.dtype)) % (2**32 - 1)
        points = _GRID // 2 if leaf.role == Role.MASKS else _GRID
        sides = values.shape[-2:] if values.ndim > 1 else [values.size // _GRID]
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
