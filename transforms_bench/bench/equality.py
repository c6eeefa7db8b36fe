"""Comparing two outputs, leaf by leaf, within a tolerance.

What counts as near depends on what a leaf means. Pixels are held apart in levels of 255 whatever their scale, boxes in
pixels, masks by how far an edge has moved, and ids not at all. The audit and `tune` both compare here, with their own
limits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..runtime.model.names import Agreement, Word
from ..runtime.model.records import PLAIN, Leaf, Role, Snapshot

_BY_MEANING = [Role.BOXES, Role.POINTS, Role.MASKS, Role.PIXELS, Role.NUMBERS, Role.TEXT, Role.OPAQUE]


class Way(Word):
    """How a leaf differs. No random draw explains the first three."""

    MISSING = "missing"
    TYPE = "type"
    RANGE = "range"
    SHAPE = "shape"
    VALUES = "values"


@dataclass
class LeafDifference:
    """One leaf that is not near enough."""

    path: str
    role: Role
    way: Way
    detail: str = ""
    # Where the leaf is a list of numbers: the first that differs.
    item: int | None = None

    def full_path(self) -> str:
        return self.path if self.item is None else f"{self.path}[{self.item}]"


@dataclass
class OutputComparison:
    """How two outputs agree, leaf by leaf."""

    differences: list[LeafDifference] = field(default_factory=list)
    # By path, for the leaves that are not identical.
    leaves: dict[str, Agreement] = field(default_factory=dict)

    @property
    def agreement(self) -> Agreement:
        return Agreement.worst(self.leaves.values())


def compare_outputs(a: Snapshot, b: Snapshot, limits: AuditLimits) -> OutputComparison:
    found = OutputComparison()
    for path in a.leaves | b.leaves:
        first = a.leaves.get(path)
        second = b.leaves.get(path)
        if first and second:
            result = compare_leaves(path, first, second, limits)
        else:
            result = LeafDifference(path, (first or b.leaves[path]).role, Way.MISSING)
        if isinstance(result, LeafDifference):
            found.differences.append(result)
        if result != Agreement.IDENTICAL:
            found.leaves[path] = Agreement.DIFFERENT if isinstance(result, LeafDifference) else result
    return found


def compare_leaves(path: str, a: Leaf, b: Leaf, limits: AuditLimits) -> LeafDifference | Agreement:
    # One side may know more of the meaning, as boxes in their own class do beside a plain tensor.
    role = min(a.role, b.role, key=_BY_MEANING.index)

    def differs(way: Way, detail: str) -> LeafDifference:
        return LeafDifference(path, role, way, detail)

    plain = PLAIN in (a.form, b.form) and a.values is not None and b.values is not None
    if a.form != b.form and not plain:
        return differs(Way.TYPE, f"{a.form} against {b.form}")
    if Role.OPAQUE in (a.role, b.role):
        return Agreement.UNCHECKED
    if a.values is None or b.values is None:
        return Agreement.IDENTICAL if a.text == b.text else differs(Way.VALUES, f"{a.text[:40]} against {b.text[:40]}")
    ranges = _ranges_apart(a.values, b.values) if role == Role.PIXELS else None
    if ranges:
        return differs(Way.RANGE, ranges)
    # An id may be a number on one side and a tensor of one on the other.
    if a.shape != b.shape and not (plain and a.form != b.form and math.prod(a.shape) == math.prod(b.shape) == 1):
        if role == Role.BOXES and a.shape[1:] == b.shape[1:]:
            return differs(Way.SHAPE, f"{format_shape(a.shape[:1])} against {format_shape(b.shape[:1])}")
        return differs(Way.SHAPE, f"{format_shape(a.shape)} against {format_shape(b.shape)}")
    if a.canvas and b.canvas and a.canvas != b.canvas:
        return differs(Way.VALUES, f"on a canvas of {format_shape(a.canvas)} against {format_shape(b.canvas)}")
    if (a.cover is None) == (b.cover is None) and _is_equal(a.values, b.values):
        same = (a.form, a.shape, a.text, a.values.dtype) == (b.form, b.shape, b.text, b.values.dtype)
        return Agreement.IDENTICAL if same else Agreement.CLOSE
    return _compare_values(path, role, a, b, limits) or Agreement.CLOSE


def _is_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b) or (a.dtype.kind == "f" and np.isnan(a.sum()) and np.array_equal(a, b, equal_nan=True))


def _compare_values(path: str, role: Role, a: Leaf, b: Leaf, limits: AuditLimits) -> LeafDifference | None:
    assert a.values is not None and b.values is not None
    if role == Role.MASKS and any(one.dtype.kind == "f" and (one % 1 != 0).any() for one in (a.values, b.values)):
        role = Role.PIXELS  # Soft masks.
    if role == Role.MASKS:
        detail = masks_apart(list(zip(_planes(a), _planes(b), strict=True)), limits)
        return LeafDifference(path, role, Way.VALUES, detail) if detail else None
    finite = without_specials(a.values, b.values.reshape(a.values.shape))
    if not finite:
        detail = "NaN or infinite values that the other side lacks"
    elif role == Role.PIXELS:
        detail = pixels_apart(*finite, limits)
    elif role in (Role.BOXES, Role.POINTS):
        detail = coordinates_apart(*finite, limits)
    else:
        return _compare_numbers(path, role, a, b, finite)
    return LeafDifference(path, role, Way.VALUES, detail) if detail else None


def _compare_numbers(path: str, role: Role, a: Leaf, b: Leaf, finite: tuple[np.ndarray, ...]) -> LeafDifference | None:
    rounding = 1e-2 if "16" in a.form + b.form else 1e-4
    place = first_number_apart(finite[0], finite[1], rounding)
    if place is None:
        return None
    numbers = [f"{side[place]:.9g}" if side.dtype.kind == "f" else str(side[place]) for side in finite]
    is_list = a.form == b.form == PLAIN and a.shape
    return LeafDifference(path, role, Way.VALUES, " against ".join(numbers), place[0] if is_list else None)


def _planes(leaf: Leaf) -> np.ndarray:
    assert leaf.values is not None
    values = leaf.values if leaf.cover is None else np.unpackbits(leaf.values, axis=-1, count=leaf.shape[-1])
    return values.reshape(-1, *values.shape[-2:])


def _ranges_apart(a: np.ndarray, b: np.ndarray) -> str | None:
    """Only where one side is from 0 to 255, and the other within the few units of scaled or normalised values."""
    if a.dtype.kind != "f" or not a.size or not b.size:
        return None
    thinned = [one[..., :: one.shape[-2] // 8 + 1, :: one.shape[-1] // 8 + 1] for one in (a, b)]
    # Nine tenths of a side's values lie below these.
    low, high = sorted(float(np.sort(one, axis=None)[one.size * 9 // 10]) for one in thinned)
    if low <= 4 and 16 * max(low, 1) < high < 256:
        return f"values up to {a.max():.3g} against {b.max():.3g}"
    return None


def format_shape(shape: list[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


# --- Whether two arrays of one shape are near enough, by what they mean. Each check gives how they differ, or None.


@dataclass(frozen=True)
class AuditLimits:
    """How far two outputs may differ and still agree."""

    # In levels of 255, on average.
    mean: float
    # In levels of 255, for any one value.
    far: float
    # In pixels, for a coordinate.
    coordinate: float
    # In pixels, for the edge of a mask.
    edge: int
    # For the grid of a sketch, whose points are no neighbours.
    coarse: bool = False

    def for_sketches(self) -> AuditLimits:
        return replace(self, coarse=True)


# PIL and tensor kernels round and resample differently.
BETWEEN_VARIANTS = AuditLimits(mean=1.5, far=32, coordinate=0.5, edge=2)
# The same steps in two builds may differ by rounding only.
BETWEEN_BUILDS = AuditLimits(mean=0.5, far=8, coordinate=0.01, edge=1)

# Images from 0 to 1, and normalised ones, stay within this.
_UNIT_RANGE = 4
# One level of an 8-bit image that was scaled, and perhaps normalised, lies between these.
_SMALLEST_LEVEL = 0.99 / 255
_LARGEST_LEVEL = 0.025
# How far, in steps, a value may lie off the grid of those levels.
_GRID_TOLERANCE = 0.05
_LEAST_GRID_GAPS = 3
# Whole numbers that stay within this are more likely classes than an image's levels.
_SMALL_WHOLE_NUMBERS = 16
# A longer first axis is not one of channels.
_MOST_CHANNELS = 16
# A channel is judged by another's scale up to so many times its own.
_MOST_BORROWED_SCALE = 16
_SCALE_SAMPLES = 4096
_FLOAT32_RESOLUTION = 1e-3

# Coordinates up to this run from 0 to 1, and are taken to span so many pixels.
_LARGEST_RELATIVE_COORDINATE = 2
_RELATIVE_SPAN_PIXELS = 1000

# For masks, each is "one pixel in so many": of the whole area, or of what the masks cover.
_TOO_MANY_FOR_EDGES = 4
_STRAY_OF_AREA = 5000
_DIFFERING_OF_AREA = 200
_DIFFERING_OF_COVERED = 10
_SKETCH_DIFFERING_OF_COVERED = 5
# So many points of a sketch may always differ.
_SKETCH_DIFFERING_POINTS = 8


def without_specials(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """With zeros for NaN and infinities; None unless both have the same ones in the same places."""
    if "f" not in (a.dtype.kind, b.dtype.kind):
        return a, b
    finite = np.isfinite(a) & np.isfinite(b)
    if finite.all():
        return a, b
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return None
    return np.where(finite, a, 0), np.where(finite, b, 0)


def pixels_apart(a: np.ndarray, b: np.ndarray, limits: AuditLimits) -> str | None:
    first, second = _channel_rows(a), _channel_rows(b)
    if a.dtype == np.uint8:
        largest = max(a.max(), b.max(), 1)
        return _apart_in_levels(first, second, min(1.0, largest / _SMALL_WHOLE_NUMBERS), limits)
    # No level is smaller than this, so what agrees by it agrees. Finding the levels costs far more.
    least_level = _grid_step(first[0, :: _stride_of(first)])
    if least_level and not _apart_in_levels(first, second, least_level, limits):
        return None
    return _apart_in_levels(first, second, _levels(first, second), limits)


class PixelGap:
    """How far two images lie apart, in levels of 255. Each has a row for each channel, whose `level` may differ."""

    def __init__(self, first: np.ndarray, second: np.ndarray, level: Any) -> None:
        self._images = first, second
        with np.errstate(all="ignore"):
            # Channels of zeros have no level, and are no levels apart.
            self._signed = (first - second) / np.maximum(level, np.finfo(first.dtype).tiny, dtype=first.dtype)
        self._levels = np.abs(self._signed)
        self.most = float(self._levels.max())

    def mean(self) -> float:
        """Zeros on both sides, as around a peak or in padding, do not water it down."""
        first, second = self._images
        return float(self._levels.sum(dtype=float) / max(np.count_nonzero((first != 0) | (second != 0)), 1))

    def drifts(self) -> np.ndarray:
        """For each channel, the mean with its sign. Rounding cancels in it."""
        with np.errstate(all="ignore"):
            return self._signed.mean(axis=1, dtype=float)


def _channel_rows(image: np.ndarray) -> np.ndarray:
    channels = image.shape[0] if image.ndim == 3 and image.shape[0] <= _MOST_CHANNELS else 1
    exact: Any = np.float64 if image.dtype == np.float64 else np.float32
    return image.astype(exact, copy=False).reshape(channels, -1)


def _apart_in_levels(first: np.ndarray, second: np.ndarray, level: Any, limits: AuditLimits) -> str | None:
    gap = PixelGap(first, second, level)
    if gap.most <= limits.mean:
        return None
    # A shift of one channel, as by another mean in Normalize, is not shared out.
    mean = max(gap.mean(), float(np.abs(gap.drifts()).max()))
    if mean > limits.mean or gap.most > limits.far:
        return f"{min(mean, 255):.1f} levels of 255 apart on average, {min(gap.most, 255):.0f} at most"
    return None


def _levels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each channel, a 255th of the range of most of its values."""
    stride = _stride_of(first)
    scales = []
    for one, other in zip(first, second, strict=True):
        values = np.concatenate([one[::stride], other[::stride]])
        if not values.any():
            values = np.concatenate([one, other])
        scales.append(_scale(values))
    own = np.array(scales)
    # A flat channel borrows from the others, but a channel of far larger values hides none.
    borrowed = np.minimum(own.max(), _MOST_BORROWED_SCALE * own)
    levels = np.maximum(own, borrowed) / 255
    step = max(_grid_step(channel[::stride]) for side in (first, second) for channel in side)
    return np.maximum(levels, step)[:, None]


def _stride_of(channels: np.ndarray) -> int:
    # An odd stride does not fall on the same few columns of each row.
    return int(max(channels.shape[1] // _SCALE_SAMPLES, 1) | 1)


def _scale(values: np.ndarray) -> float:
    nonzero = values[values != 0].astype(float)
    if not len(nonzero):
        return 0.0
    low, high = np.quantile(nonzero, [0.05, 0.95], method="nearest")
    size = max(-low, high)
    has_zeros = len(nonzero) < len(values)
    if size > _UNIT_RANGE and not has_zeros:
        # Far from zero only the range counts, down to what float32 can tell apart.
        size = size * _FLOAT32_RESOLUTION
    return float(max(high - low, size))


def _grid_step(values: np.ndarray) -> float:
    """The step of values that came from an 8-bit image, which is a level however flat that image is; else 0."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < _LEAST_GRID_GAPS:
        return 0.0
    step = float(gaps.min())
    is_scaled_level = _SMALLEST_LEVEL <= step <= _LARGEST_LEVEL
    is_whole_level = step == 1 and values.max() > _SMALL_WHOLE_NUMBERS
    if not is_scaled_level and not is_whole_level:
        return 0.0
    off_grid = np.abs(gaps / step - np.round(gaps / step)).max()
    return step if off_grid < _GRID_TOLERANCE else 0.0


def coordinates_apart(a: np.ndarray, b: np.ndarray, limits: AuditLimits) -> str | None:
    first = a.astype(float)
    second = b.astype(float)
    objects = np.abs(np.concatenate([first, second])).reshape(2 * len(a), -1)
    size = float(np.median(objects.max(axis=1)))
    in_pixels = size > _LARGEST_RELATIVE_COORDINATE
    pixel = 1.0 if in_pixels else size / _RELATIVE_SPAN_PIXELS
    gap = float(np.abs(first - second).max())
    if gap > limits.coordinate * pixel:
        unit = " pixels" if in_pixels else ""
        return f"{gap:.3g}{unit} apart"
    return None


def first_number_apart(a: np.ndarray, b: np.ndarray, rounding: float) -> tuple[int, ...] | None:
    """Whole numbers must be equal. Others may differ by `rounding` of their own size, or near zero of a typical one."""
    if "f" in (a.dtype.kind, b.dtype.kind):
        first = a.astype(float)
        second = b.astype(float)
        size = np.maximum(np.abs(first), np.abs(second))
        typical = np.quantile(size[size > 0], 0.5, method="lower") if size.any() else 0
        with np.errstate(over="ignore"):
            apart = np.abs(first - second) > rounding * np.maximum(size, typical / 10)
    else:
        apart = a != b
    if not apart.any():
        return None
    first_place = np.unravel_index(apart.argmax(), apart.shape)
    return tuple(map(int, first_place))


def masks_apart(planes: list[tuple[np.ndarray, np.ndarray]], limits: AuditLimits) -> str | None:
    """Resampling moves an edge a little. So a pixel may differ where each side has the other's value near it."""
    differing = 0
    covered = 0
    # The differing pixels that no moved edge explains.
    stray = 0
    area = 0
    for a, b in planes:
        rows, columns = np.nonzero(a != b)
        differing += len(rows)
        covered += int(np.count_nonzero((a != 0) | (b != 0)))
        area = a.size
        if len(rows) > area / _TOO_MANY_FOR_EDGES:
            stray += len(rows)
        else:
            near = _is_near(a, b, rows, columns, limits.edge) & _is_near(b, a, rows, columns, limits.edge)
            stray += int((~near).sum())
    if limits.coarse:
        agree = differing <= max(covered / _SKETCH_DIFFERING_OF_COVERED, _SKETCH_DIFFERING_POINTS)
    else:
        most_differing = max(covered / _DIFFERING_OF_COVERED, area / _DIFFERING_OF_AREA)
        agree = stray <= area / _STRAY_OF_AREA and differing <= most_differing
    if agree:
        return None
    return f"{differing / max(covered, 1):.0%} of their area"


def _is_near(a: np.ndarray, b: np.ndarray, rows: np.ndarray, columns: np.ndarray, reach: int) -> np.ndarray:
    padded = np.pad(b, reach, mode="edge")
    wanted = a[rows, columns]
    found = np.zeros(len(rows), bool)
    for down in range(2 * reach + 1):
        for right in range(2 * reach + 1):
            found |= padded[rows + down, columns + right] == wanted
    return found
