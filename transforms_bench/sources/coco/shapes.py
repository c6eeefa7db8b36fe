"""Checking segmentations, so that pycocotools' C code sees only polygons and RLEs that are safe."""

from typing import Any

import numpy as np

from .. import limits
from ..notes import Notes, Unusable
from .loose_values import as_numbers, is_empty

Shape = list[list[float]] | dict[str, list[int]]

_LEAST_POLYGON_POINTS = 3

# In a compressed RLE, each character is a group of six bits: five of a number, and one that says that more follow.
_FIRST_CHARACTER = ord("0")
_GROUP_VALUES = 64
_BITS_IN_GROUP = 5
_NUMBER_BITS = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000
_LARGEST_SHIFT = 35


def empty_mask(width: int, height: int) -> Shape:
    return {"size": [height, width], "counts": [height * width]}


def has_pixels(shape: Shape) -> bool:
    return not isinstance(shape, dict) or len(shape["counts"]) > 1


def clean_shape(value: Any, width: int, height: int, notes: Notes, where: str) -> Shape | None:
    """Polygons or an uncompressed RLE; None where nothing usable is left."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "counts" in value[0]:
        value = value[0]
    if is_empty(value):
        return None
    if isinstance(value, dict):
        try:
            return _clean_rle(value, width, height, notes, where)
        except Unusable as problem:
            notes.add(f"RLE masks {problem.cause}, left out", problem.example(where))
            return None
    if not _is_list_of_polygons(value):
        notes.add("polygons without their outer list, wrapped", where)
        value = [value]
    polygons = []
    for part in value:
        try:
            polygons.append(_clean_polygon(part))
        except Unusable as problem:
            notes.add(f"polygons {problem.cause}, left out", where)
    return polygons or None


def _is_list_of_polygons(value: Any) -> bool:
    """Judged by its first item. `value` is not empty."""
    return isinstance(value, list) and isinstance(value[0], list) and not _is_point(value[0])


def _is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


def _clean_polygon(part: Any) -> list[float]:
    if isinstance(part, list) and all(_is_point(point) for point in part):
        part = [coordinate for point in part for coordinate in point]
    numbers = as_numbers(part)
    if numbers is None or len(numbers) % 2:
        raise Unusable("that are not pairs of numbers")
    if len(numbers) < 2 * _LEAST_POLYGON_POINTS:
        raise Unusable("of fewer than three points")
    if max(map(abs, numbers)) > limits.COORDINATE:
        raise Unusable(f"with coordinates past the limit of {limits.COORDINATE:,}")
    return numbers


def _clean_rle(value: dict[str, Any], width: int, height: int, notes: Notes, where: str) -> Shape | None:
    counts = value.get("counts")
    if is_empty(counts):
        return None
    if not is_empty(value.get("size")) and as_numbers(value["size"]) != [height, width]:
        raise Unusable("of another size than their image", f"size {value['size']} for [{height}, {width}]")
    if isinstance(counts, str | list) and len(counts) > limits.RLE_RUNS:
        raise Unusable(f"past the limit of {limits.RLE_RUNS:,} runs")
    runs = _decompress(counts) if isinstance(counts, str) else as_numbers(counts)
    if runs is None or any(run < 0 or run != int(run) for run in runs) or sum(runs) != width * height:
        raise Unusable("whose counts do not add up to their image")
    if isinstance(counts, str):
        notes.add("compressed RLE masks, expanded to counts", where)
    return {"size": [height, width], "counts": [int(run) for run in runs]}


def _decompress(text: str) -> list[int] | None:
    """COCO's string form: signed 5-bit groups, as differences from the run two before. pycocotools cannot check it."""
    if text.startswith("b'") and text.endswith("'"):  # str() of bytes
        text = text[2:-1].replace("\\\\", "\\")
    runs: list[int] = []
    value = 0
    shift = 0
    for character in text:
        group = ord(character) - _FIRST_CHARACTER
        if not 0 <= group < _GROUP_VALUES or shift > _LARGEST_SHIFT:
            return None
        value |= (group & _NUMBER_BITS) << shift
        shift += _BITS_IN_GROUP
        if group & _MORE_BIT:
            continue
        if group & _SIGN_BIT:
            value -= 1 << shift
        if len(runs) > 2:
            value += runs[-2]
        runs.append(value)
        value = 0
        shift = 0
    ends_within_a_number = shift > 0
    return None if ends_within_a_number else runs


def bounding_box(shape: Shape) -> list[float] | None:
    if isinstance(shape, dict):
        height = shape["size"][0]
        edges = np.cumsum(shape["counts"])
        ends = edges[1::2]
        starts = edges[0::2][: len(ends)]
        first = starts[ends > starts]
        last = ends[ends > starts] - 1
        if not len(first):
            return None
        left = first.min() // height
        right = last.max() // height + 1
        # Runs go down the columns, so one that reaches the next column touches both edges.
        if (first // height != last // height).any():
            top = 0
            bottom = height
        else:
            top = (first % height).min()
            bottom = (last % height).max() + 1
    else:
        points = np.concatenate(shape).reshape(-1, 2)
        left, top = points.min(axis=0)
        right, bottom = points.max(axis=0)
    return [float(left), float(top), float(right - left), float(bottom - top)]


def check_mask_cost(shapes: list[Shape], width: int, height: int) -> None:
    """Refuse an image whose masks would exhaust memory when they are decoded."""
    polygons = [polygon for shape in shapes if isinstance(shape, list) for polygon in shape]
    planes = len(polygons) + sum(isinstance(shape, dict) for shape in shapes)
    if any(map(has_pixels, shapes)) and planes * width * height > limits.MASK_BYTES:
        raise Unusable(f"whose masks are past the limit of {limits.MASK_BYTES >> 30} GiB", f"{planes:,} masks")
    # pycocotools allocates in proportion to a polygon's outline.
    if sum(map(_outline_length, polygons)) > limits.OUTLINE_PIXELS:
        raise Unusable(f"whose polygons are past the limit of {limits.OUTLINE_PIXELS:,} pixels of outline")


def _outline_length(polygon: list[float]) -> float:
    """Along the axes, which is at least its true length."""
    closed = np.reshape(polygon + polygon[:2], (-1, 2))
    return float(np.abs(np.diff(closed, axis=0)).sum())
