"""Whether two outputs are the same as `tune` promises it, which is far stricter than the audit."""

from dataclasses import dataclass

import numpy as np

from ..model.enums import Agreement
from ..model.snapshot import Leaf, Role, Snapshot
from .equality import compare_leaves
from .nearness import BETWEEN_BUILDS

# In levels: what float32 adds to a difference of whole levels.
_ROUNDING = 0.001


class Mismatch(Exception):
    """Two outputs do not agree. Its text says on what."""


@dataclass
class PixelLimit:
    """How far a pixel may move."""

    # Of 255.
    levels: float
    # The `std` of each Normalize on the way, by which a level is scaled.
    deviations: list[list[float]]

    def levels_apart(self, a: np.ndarray, b: np.ndarray) -> float:
        apart = np.abs(a.astype(float) - b)
        if a.dtype.kind != "f":
            return float(apart.max())
        fitting = [one for one in self.deviations if a.ndim >= 3 and len(one) in (1, a.shape[-3])]
        deviation = np.reshape(max(fitting, key=np.mean), (-1, 1, 1)) if fitting else 1
        return float(np.max(apart * deviation * 255))


def require_same_samples(expected: list[Snapshot], found: list[Snapshot], limit: PixelLimit) -> Agreement:
    """A Dataset may return objects that cannot be compared beside its images, such as its own records."""
    pairs = enumerate(zip(expected, found, strict=True), 1)
    return Agreement.worst(require_same(a, b, limit, f"sample {n}", allows_unknown=True) for n, (a, b) in pairs)


def are_same_samples(a: list[Snapshot], b: list[Snapshot]) -> bool:
    try:
        require_same_samples(a, b, PixelLimit(0, []))
    except Mismatch:
        return False
    return True


def require_same(expected: Snapshot, found: Snapshot, limit: PixelLimit, case: str, allows_unknown: bool) -> Agreement:
    if expected.draws != found.draws:
        raise Mismatch(f"it draws other random numbers on {case}")
    if list(expected.leaves) != list(found.leaves):
        raise Mismatch(f"it returns other parts on {case}")
    worst = Agreement.IDENTICAL
    for path, a in expected.leaves.items():
        b = found.leaves[path]
        where = f" at {path}" if path else ""
        agreement = compare_leaves(path, a, b, BETWEEN_BUILDS)
        if agreement == Agreement.UNCHECKED and not allows_unknown:
            raise Mismatch(f"the output{where} is a {a.form}, which cannot be compared")
        if agreement not in (Agreement.IDENTICAL, Agreement.UNCHECKED):
            _require_near(a, b, limit, where, case)
            worst = Agreement.CLOSE
    return worst


def _require_near(a: Leaf, b: Leaf, limit: PixelLimit, where: str, case: str) -> None:
    if a.role != Role.PIXELS or (a.form, a.shape) != (b.form, b.shape) or a.values is None or b.values is None:
        raise Mismatch(f"the output{where} differs on {case}")
    levels = limit.levels_apart(a.values, b.values)
    if not limit.levels or not levels <= limit.levels + _ROUNDING:
        raise Mismatch(f"a pixel{where} is {levels:.2g} levels of 255 off on {case}")
