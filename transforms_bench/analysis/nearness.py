"""Whether two arrays of one shape are near enough, by what they mean. Each check gives how they differ, or None."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class AuditLimits:
    # In levels of 255: on average, and for any one value.
    mean: float
    far: float
    # In pixels: for a coordinate, and for the edge of a mask.
    coordinate: float
    edge: int
    # For the grid of a sketch, whose points are no neighbours.
    coarse: bool = False

    def for_sketches(self) -> "AuditLimits":
        return replace(self, coarse=True)


# PIL and tensor kernels round and resample differently.
BETWEEN_VARIANTS = AuditLimits(mean=1.5, far=32, coordinate=0.5, edge=2)
# The same steps in two builds may differ by rounding only.
BETWEEN_BUILDS = AuditLimits(mean=0.5, far=8, coordinate=0.01, edge=1)

# Images from 0 to 1, and normalised ones, stay within this.
_UNIT_RANGE = 4
# One level of an 8-bit image that was scaled, and perhaps normalised.
_LEVEL_STEPS = (0.99 / 255, 0.025)
_SCALE_SAMPLES = 4096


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
    channels = a.shape[0] if a.ndim == 3 and a.shape[0] <= 16 else 1
    exact: Any = np.float64 if a.dtype == np.float64 else np.float32
    first, second = (one.astype(exact, copy=False).reshape(channels, -1) for one in (a, b))
    level = min(1.0, max(a.max(), b.max(), 1) / 16) if a.dtype == np.uint8 else _levels(first, second)
    with np.errstate(all="ignore"):
        signed = np.nan_to_num((first - second) / level, copy=False)
        levels = np.abs(signed)
        # Zeros on both sides, as around a peak or in padding, do not water the mean down.
        mean = float(levels.sum(dtype=float) / max(np.count_nonzero((first != 0) | (second != 0)), 1))
        most = levels.max()
        # Rounding cancels within a channel. A shift of one, as by another mean in Normalize, is not shared out.
        mean = max(mean, float(np.abs(signed.mean(axis=1, dtype=float)).max()))
    if mean > limits.mean or most > limits.far:
        return f"{min(mean, 255):.1f} levels of 255 apart on average, {min(most, 255):.0f} at most"
    return None


def _levels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each channel, a 255th of the range of most of its values."""
    stride = max(first.shape[1] // _SCALE_SAMPLES, 1) | 1
    thinned = np.concatenate([first[:, ::stride], second[:, ::stride]], axis=1)
    own = np.array(
        [_scale(one if one.any() else np.concatenate(both)) for one, *both in zip(thinned, first, second, strict=True)]
    )
    # A flat channel borrows from the others, but a channel of far larger values hides none.
    levels = np.maximum(own, np.minimum(own.max(), 16 * own)) / 255
    step = max(_grid_step(channel[::stride]) for side in (first, second) for channel in side)
    return np.maximum(levels, step)[:, None]


def _scale(values: np.ndarray) -> float:
    if not len(nonzero := values[values != 0].astype(float)):
        return 0.0
    low, high = np.quantile(nonzero, [0.05, 0.95], method="nearest")
    size = max(-low, high)
    # Far from zero only the range counts, down to what float32 can tell apart.
    return float(max(high - low, size if size <= _UNIT_RANGE or len(nonzero) < len(values) else size * 1e-3))


def _grid_step(values: np.ndarray) -> float:
    """The step of values that came from an 8-bit image, which is a level however flat that image is; else 0."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < 3:
        return 0.0
    step = float(gaps.min())
    plausible = _LEVEL_STEPS[0] <= step <= _LEVEL_STEPS[1] or (step == 1 and values.max() > 16)
    return step if plausible and np.abs(gaps / step - np.round(gaps / step)).max() < 0.05 else 0.0


def coordinates_apart(a: np.ndarray, b: np.ndarray, limits: AuditLimits) -> str | None:
    first = a.astype(float)
    second = b.astype(float)
    size = float(np.median(np.abs(np.concatenate([first, second])).reshape(2 * len(a), -1).max(axis=1)))
    # Coordinates from 0 to 1 are taken to span a thousand pixels.
    pixel = 1.0 if size > 2 else size / 1000
    gap = float(np.abs(first - second).max())
    return f"{gap:.3g}{' pixels' if size > 2 else ''} apart" if gap > limits.coordinate * pixel else None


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
    return tuple(map(int, np.unravel_index(apart.argmax(), apart.shape))) if apart.any() else None


def masks_apart(planes: list[tuple[np.ndarray, np.ndarray]], limits: AuditLimits) -> str | None:
    """Resampling moves an edge a little. So a pixel may differ where each side has the other's value near it."""
    differing = covered = stray = area = 0
    for a, b in planes:
        rows, columns = np.nonzero(a != b)
        differing = differing + len(rows)
        covered = covered + int(np.count_nonzero((a != 0) | (b != 0)))
        area = a.size
        if len(rows) > area / 4:
            stray += len(rows)
        else:
            near = _is_near(a, b, rows, columns, limits.edge) & _is_near(b, a, rows, columns, limits.edge)
            stray += int((~near).sum())
    fine = stray <= area / 5000 and differing <= max(covered / 10, area / 200)
    if not (differing <= max(covered / 5, 8) if limits.coarse else fine):
        return f"{differing / max(covered, 1):.0%} of their area"
    return None


def _is_near(a: np.ndarray, b: np.ndarray, rows: np.ndarray, columns: np.ndarray, reach: int) -> np.ndarray:
    padded = np.pad(b, reach, mode="edge")
    wanted = a[rows, columns]
    found = np.zeros(len(rows), bool)
    for down in range(2 * reach + 1):
        for right in range(2 * reach + 1):
            found |= padded[rows + down, columns + right] == wanted
    return found
