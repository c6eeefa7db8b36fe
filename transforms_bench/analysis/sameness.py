"""Whether two outputs are the same as `tune` promises it, which is far stricter than the audit."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace

import numpy as np

from ..model.enums import Agreement
from ..model.snapshot import Leaf, Role, Snapshot
from .equality import compare_leaves
from .nearness import BETWEEN_BUILDS

# In levels: what float32 adds to a difference of whole levels.
_ROUNDING = 0.001
# Of levels. It is finite, since JSON has no infinity.
NO_LIMIT = 1e9


class Mismatch(Exception):
    """Two outputs do not agree. Its text says on what."""


@dataclass
class Difference:
    """Between two images, in levels of 255."""

    most: float = 0
    mean: float = 0
    # The mean with its sign.
    drift: float = 0


@dataclass
class PixelLimit:
    """How far a pixel may move."""

    # Of 255.
    levels: float
    # The `std` of each Normalize on the way, by which a level is scaled.
    deviations: list[list[float]]
    # Of each pair of images that has been held to it.
    differences: list[Difference] = field(default_factory=list)

    def add(self, a: np.ndarray, b: np.ndarray) -> Difference:
        apart = b.astype(np.float32) - a
        if a.dtype.kind == "f":
            fitting = [one for one in self.deviations if a.ndim >= 3 and len(one) in (1, a.shape[-3])]
            apart *= 255 * (np.reshape(max(fitting, key=np.mean), (-1, 1, 1)) if fitting else 1)
        distances = np.abs(apart)
        self.differences.append(Difference(float(distances.max()), float(distances.mean()), float(apart.mean())))
        return self.differences[-1]

    def overall(self) -> Difference:
        most, mean, drift = np.transpose([astuple(one) for one in self.differences or [Difference()]])
        return Difference(float(most.max()), float(mean.mean()), float(drift.mean()))


def require_same_samples(
    expected: list[Snapshot], found: list[Snapshot], limit: PixelLimit, expected_again: Callable[[], list[Snapshot]]
) -> Agreement:
    """UNCHECKED where no image can be compared. A part that differs in the original's own next run is left out."""
    if not any(sample.first(Role.PIXELS) for sample in expected):
        return Agreement.UNCHECKED
    try:
        return _require_same_but(set(), expected, found, limit)
    except Mismatch:
        pairs = list(zip(expected, expected_again(), strict=True))
    unrepeatable = [(path, leaf) for a, b in pairs for path, leaf in a.leaves.items() if not _has_same(b, path, leaf)]
    if any(leaf.role == Role.PIXELS for _, leaf in unrepeatable) or any(a.draws != b.draws for a, b in pairs):
        return Agreement.UNCHECKED
    limit.differences.clear()
    return _require_same_but({path for path, _ in unrepeatable}, expected, found, limit)


def _has_same(sample: Snapshot, path: str, leaf: Leaf) -> bool:
    other = sample.leaves.get(path)
    return other is not None and compare_leaves(path, leaf, other, BETWEEN_BUILDS) == Agreement.IDENTICAL


def _require_same_but(paths: set[str], expected: list[Snapshot], found: list[Snapshot], limit: PixelLimit) -> Agreement:
    def compared(sample: Snapshot) -> Snapshot:
        # A Dataset may return objects of its own beside its images.
        leaves = {path: leaf for path, leaf in sample.leaves.items() if path not in paths and leaf.role != Role.OPAQUE}
        return replace(sample, leaves=leaves)

    pairs = enumerate(zip(expected, found, strict=True), 1)
    return Agreement.worst(
        require_same(compared(a), compared(b), limit, f"sample {number}") for number, (a, b) in pairs
    )


def require_same(expected: Snapshot, found: Snapshot, limit: PixelLimit, case: str) -> Agreement:
    if expected.draws != found.draws:
        raise Mismatch(f"it draws other random numbers on {case}")
    if list(expected.leaves) != list(found.leaves):
        raise Mismatch(f"it returns other parts on {case}")
    worst = Agreement.IDENTICAL
    for path, a in expected.leaves.items():
        b = found.leaves[path]
        where = f" at {path}" if path else ""
        agreement = compare_leaves(path, a, b, BETWEEN_BUILDS)
        if agreement == Agreement.UNCHECKED:
            raise Mismatch(f"the output{where} is a {a.form}, which cannot be compared")
        if agreement != Agreement.IDENTICAL:
            _require_near(a, b, limit, where, case)
            worst = Agreement.CLOSE
        elif a.layout != b.layout and not limit.levels:
            # Later code would see that, as in the order in which it draws noise.
            raise Mismatch(f"the output{where} has another layout in memory on {case}")
        elif a.role == Role.PIXELS:
            limit.differences.append(Difference())
    return worst


def _require_near(a: Leaf, b: Leaf, limit: PixelLimit, where: str, case: str) -> None:
    if a.role != Role.PIXELS or (a.form, a.shape) != (b.form, b.shape) or a.values is None or b.values is None:
        raise Mismatch(f"the output{where} differs on {case}")
    levels = limit.add(a.values, b.values).most
    if not limit.levels or not levels <= limit.levels + _ROUNDING:
        raise Mismatch(f"a pixel{where} is {levels:.2g} levels of 255 off on {case}")
