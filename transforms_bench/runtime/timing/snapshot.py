"""Taking a Snapshot of what a variant returned: a whole one, or a sketch that is cheap enough for every sample."""

from __future__ import annotations

import datetime
import enum
import functools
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
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from ...model.snapshot import PLAIN, Leaf, Role, Snapshot
from .leaves import is_numbers, leaves

_GRID = 32
# Of a larger array than this, a sketch sums only every so many rows.
_SUMMED_WHOLE = 2**16
_ROW_STRIDE = 8
_LARGEST_DENSE = 2**28
_SPELLED = (str, bytes, bytearray, bool, type(None), enum.Enum, os.PathLike, range, slice, torch.dtype, torch.device)
_SPELLED_TOO = (numbers.Number, np.generic, datetime.date, datetime.timedelta, uuid.UUID)
_ROLE_BY_CLASS = {"BoundingBoxes": Role.BOXES, "KeyPoints": Role.POINTS, "Mask": Role.MASKS}
_ROLE_BY_KEY = {"boxes": Role.BOXES, "bboxes": Role.BOXES, "keypoints": Role.POINTS}
_ROLE_BY_KEY |= {"mask": Role.MASKS, "masks": Role.MASKS}
_LAST_KEY = re.compile(r'(\w+)("\])?$')


def take_snapshot(output: Any, mask_path: str | None = None, whole: bool = True) -> Snapshot:
    """`mask_path` is where the task keeps its class mask, whatever its type."""
    snapshot = Snapshot({}, {})
    for path, value in leaves(output):
        try:
            leaf = _leaf(path, value, path == mask_path, first=not snapshot.leaves)
            sketch, checksum = _sketch(leaf)
            leaf = _own_copy(leaf) if whole else sketch
        except Exception:  # Such as a nested or a meta tensor, which has no array.
            leaf = Leaf(Role.OPAQUE, type(value).__name__)
            checksum = 0
        snapshot.leaves[path] = leaf
        snapshot.checksums[path] = checksum
    return snapshot


def _leaf(path: str, value: Any, is_mask: bool, first: bool) -> Leaf:
    """Its values may still be the variant's own memory."""
    role = Role.MASKS if is_mask else _role_by_key(path)
    if isinstance(value, torch.Tensor):
        return _tensor_leaf(value, role, first)
    if isinstance(value, Image.Image):
        shown = value.convert("RGBA") if value.mode == "P" and role != Role.MASKS else value
        leaf = _array_leaf(
            "PIL image" + ("" if value.mode == "RGB" else f" {value.mode}"), np.asarray(shown), role, True
        )
        return _channels_first(leaf)
    if isinstance(value, (np.ndarray, np.number)) and value.dtype.kind in "buifc":
        form = f"NumPy {value.dtype}" if value.ndim else PLAIN
        return _channels_first(_array_leaf(form, np.asarray(value), role, first))
    if (type(value) in (int, float) or is_numbers(value)) and (array := np.array(value)).dtype.kind in "if":
        return Leaf(Role.NUMBERS, PLAIN, array, list(array.shape))
    if isinstance(value, (*_SPELLED, *_SPELLED_TOO)) or is_numbers(value):
        return Leaf(Role.TEXT, type(value).__name__, text=ascii(value))
    if isinstance(value, (set, frozenset)) and all(isinstance(one, (*_SPELLED, *_SPELLED_TOO)) for one in value):
        return Leaf(Role.TEXT, "set", text=ascii(sorted(map(ascii, value))))
    if isinstance(value, (list, tuple)) and not value:
        return Leaf(Role.NUMBERS, PLAIN, np.zeros(0), [0])
    if isinstance(value, Mapping) and not value:
        return Leaf(Role.TEXT, "dict", text="{}")
    return Leaf(Role.OPAQUE, type(value).__name__)


@functools.lru_cache(1024)
def _role_by_key(path: str) -> Role | None:
    return _ROLE_BY_KEY.get(key[1]) if (key := _LAST_KEY.search(path)) else None


def _tensor_leaf(given: Any, role: Role | None, first: bool) -> Leaf:
    # Every attribute of a tv_tensor costs many times that of a plain one.
    own_class = isinstance(given, tv_tensors.TVTensor)
    tensor = given.as_subclass(torch.Tensor) if own_class else given
    form = str(tensor.dtype).removeprefix("torch.")
    spelling = ""
    canvas = []
    if own_class:
        role = next((_ROLE_BY_CLASS[c.__name__] for c in type(given).__mro__ if c.__name__ in _ROLE_BY_CLASS), role)
        first = first or isinstance(given, (tv_tensors.Image, tv_tensors.Video))
        canvas = list(map(int, getattr(given, "canvas_size", ())))
        if isinstance(given, tv_tensors.BoundingBoxes) and given.format.name != "XYXY":
            spelling = given.format.name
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
    leaf.text = spelling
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
        pixels = array.ndim >= 3 if kind == "f" else array.dtype == np.uint8 and coloured
        pixels |= is_image and array.ndim >= 2 and (kind == "f" or array.dtype == np.uint8)
        role = Role.PIXELS if pixels and array.size else Role.NUMBERS
    return Leaf(role, form, array, shape)


def _channels_first(leaf: Leaf) -> Leaf:
    if leaf.role == Role.PIXELS and leaf.values is not None and leaf.values.ndim == 3 and leaf.shape[-1] <= 4:
        leaf.values = np.moveaxis(leaf.values, -1, 0)
    return leaf


def _sketch(leaf: Leaf) -> tuple[Leaf, int]:
    checksum = zlib.crc32(f"{leaf.form} {leaf.shape} {leaf.text} {leaf.canvas}".encode())
    if (values := leaf.values) is None:
        return leaf, checksum
    if values.size > _GRID**2:
        if leaf.role != Role.MASKS and values.itemsize <= 8:
            # The sum of the bits sees a change between the grid's points, and is the same in any memory layout.
            rows = values[..., :: _ROW_STRIDE if values.size > _SUMMED_WHOLE else 1, :] if values.ndim > 1 else values
            bits = rows.view(f"u{values.itemsize}")
            checksum ^= int(bits.sum(dtype=bits.dtype)) % (2**32 - 1)
        points = _GRID // 2 if leaf.role == Role.MASKS else _GRID
        sides = values.shape[-2:] if values.ndim > 1 else [values.size // _GRID]
        grid: Any = (..., *(slice(None, None, -(-side // points)) for side in sides))
        values = values[grid]
    values = values.copy()
    return Leaf(leaf.role, leaf.form, values, leaf.shape, leaf.text, leaf.canvas), zlib.crc32(
        values.tobytes(), checksum
    )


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
