"""How cost grows along a sweep."""

import math
from typing import Any

import numpy as np

from .intervals import paired_ratio
from .summary import Sweep, SweepPoint
from .times import Series, Times


def list_sweeps(times: Times) -> list[Sweep]:
    lines: dict[tuple[str, str], list[Series]] = {}
    for series in times.series:
        info = series.info
        for axis in info.point:
            held = ", ".join(f"{other}={value}" for other, value in info.point.items() if other != axis)
            name = info.series + (f" ({held})" if held else "") + (f" @ {info.interpreter}" if info.interpreter else "")
            lines.setdefault((axis, name), []).append(series)
    return [_sweep(axis, name, line, times) for (axis, name), line in lines.items() if len(line) > 1]


def _sweep(axis: str, name: str, line: list[Series], times: Times) -> Sweep:
    points = []
    for series in line:
        ratio = paired_ratio(series.total_us, line[0].total_us, [times.images])
        points.append(
            SweepPoint(ratio.ratio, ratio.low, ratio.high, series.info.point[axis], series.total_us.mean().item())
        )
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
