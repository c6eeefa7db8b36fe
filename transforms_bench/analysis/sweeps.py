"""How cost grows along a sweep."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.ids import VariantId
from .pairs import Pair, VerdictRule
from .summary import Sweep, SweepPoint
from .times import Series


def list_sweeps(series: list[Series], judge: VerdictRule) -> list[Sweep]:
    lines: dict[tuple[str, VariantId], list[Series]] = {}
    for one in series:
        for axis, _ in (point := one.info.id.point):
            held = tuple((other, str(one.info.labels[other])) for other, _ in point if other != axis)
            lines.setdefault((axis, replace(one.info.id, point=held)), []).append(one)
    return [_sweep(axis, str(name), line, judge) for (axis, name), line in lines.items() if len(line) > 1]


def _sweep(axis: str, name: str, line: list[Series], judge: VerdictRule) -> Sweep:
    column = Pair(line[0], line[0]).decisive
    points = [
        SweepPoint(
            *judge.compare(Pair(one, line[0]), column).fields()[:3],
            one.info.labels[axis],
            one.column(column).mean().item(),
        )
        for one in line
    ]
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
