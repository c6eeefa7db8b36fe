"""Describing the images in whatever a step takes or gives, without changing, decoding or copying them."""

from __future__ import annotations

import itertools
import math
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ...model.calls import MOST_COUNTED_VALUES, ImageFacts, ValueFacts
from .leaves import plain_dict

# Smaller arrays are boxes, points or labels.
_LEAST_SIDE = 8
_MOST_CHANNELS = 4
_DEEPEST = 4
_MOST_ITEMS = 256
_GRID = 48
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
    elif depth < _DEEPEST:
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


def describe(image: Any, with_values: bool) -> ImageFacts:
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
        size = min(image.width, _GRID), min(image.height, _GRID)
        thinned = np.asarray(image._new(image.im.resize(size, 0, (0, 0, *image.size))))
        return np.array(thinned.reshape(-1, channels).T, np.float64, order="C")
    if isinstance(image, torch.Tensor):
        image = image.detach().as_subclass(torch.Tensor)
    is_last = _has_channels_last(tuple(image.shape))
    thinned = _as_array(image[tuple(slice(None, None, side // _GRID + 1) for side in image.shape)])
    planes = thinned if is_last or channels == 1 else np.moveaxis(thinned, -3, -1)
    return np.array(planes.reshape(-1, channels).T, np.float64, order="C")
