"""Comparing two outputs, leaf by leaf."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..model.enums import Agreement, Word
from ..model.snapshot import PLAIN, Leaf, Role, Snapshot
from . import nearness
from .nearness import AuditLimits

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
        detail = nearness.masks_apart(list(zip(_planes(a), _planes(b), strict=True)), limits)
        return LeafDifference(path, role, Way.VALUES, detail) if detail else None
    finite = nearness.without_specials(a.values, b.values.reshape(a.values.shape))
    if not finite:
        detail = "NaN or infinite values that the other side lacks"
    elif role == Role.PIXELS:
        detail = nearness.pixels_apart(*finite, limits)
    elif role in (Role.BOXES, Role.POINTS):
        detail = nearness.coordinates_apart(*finite, limits)
    else:
        return _compare_numbers(path, role, a, b, finite)
    return LeafDifference(path, role, Way.VALUES, detail) if detail else None


def _compare_numbers(path: str, role: Role, a: Leaf, b: Leaf, finite: tuple[np.ndarray, ...]) -> LeafDifference | None:
    rounding = 1e-2 if "16" in a.form + b.form else 1e-4
    place = nearness.first_number_apart(finite[0], finite[1], rounding)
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
