"""How cost grows along a sweep."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.ids import VariantId
from .pairs import Pair, VerdictRule
from .summary import Sweep, SweepPoint
from .times import Series


def list_sweeps(series: list[Series], rule: VerdictRule) -> list[Sweep]:
    # By the axis that varies, and the variant with the values of its other axes.
    lines: dict[tuple[str, VariantId], list[Series]] = {}
    for one in series:
        axes = [axis for axis, _ in one.info.id.point]
        for axis in axes:
            held = tuple((other, str(one.info.labels[other])) for other in axes if other != axis)
            lines.setdefault((axis, replace(one.info.id, point=held)), []).append(one)
    return [_sweep(axis, str(name), line, rule) for (axis, name), line in lines.items() if len(line) > 1]


def _sweep(axis: str, name: str, line: list[Series], rule: VerdictRule) -> Sweep:
    column = Pair(line[0], line[0]).decisive
    points = []
    for one in line:
        found = rule.compare(Pair(one, line[0]), column)
        mean_us = float(one.column(column).mean())
        points.append(SweepPoint(found.ratio, found.low, found.high, one.info.labels[axis], mean_us))
    sizes = [_magnitude(axis, point.value) for point in points]
    exponent = None
    if min(sizes) > 0 and len(set(sizes)) > 1:
        exponent = float(np.polyfit(np.log(sizes), np.log([point.ratio for point in points]), 1)[0])
    return Sweep(axis, name, points, exponent)


def _magnitude(axis: str, value: Any) -> float:
    """0 for a value that is no amount."""
    if axis == "image_size":
        sides = value if isinstance(value, list) else [value]
        return float(sides[0] * sides[-1])
    return float(value) if type(value) in (int, float) and math.isfinite(value) else 0.0
