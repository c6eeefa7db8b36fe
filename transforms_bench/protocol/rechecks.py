"""Measuring a sample again where a pair of variants departs far from its usual ratio.

A core's speed changes from moment to moment, and the few long samples that this hits carry most of a mean's error.
A departure that comes again is real, and stays. docs/method.md has the rule in words.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..model.enums import RemarkKind
from ..model.interfaces import Remark
from ..results.schema import Benchmark
from .repeats import Lap, Reading, RepeatRule, is_saturated

MOST_READINGS = 4
_RESERVE = 0.4
# A departure must also be past this share of the sample's own time.
_OF_SAMPLE = 0.1
# In standard errors. Noise hits both of a pair alike, so rechecks that favour one are removing a real cost.
_ONE_SIDED = 3.5
# In samples: what the usual is learned from, and when first.
_HISTORY = 256
_FIRST_LESSON = 6


@dataclass(frozen=True)
class Limits:
    # A departure counts past both: a share of the mean Total, and a multiple of the pair's median departure.
    of_mean: float
    of_median: float
    # The share of work that rechecks may add.
    most_work: float
    # No machine changes a ratio by more than this factor without taking the processor away. The step itself did.
    most_noise: float
    # Until the usual ratio is learned, a run's first samples take it to be 1. Otherwise nothing is rechecked so long.
    starts_even: bool


FOR_PIPELINES = Limits(0.3, 6, 0.25, 2, starts_even=False)
# A case of `kernels` has few samples, so that every departure matters, and it keeps no state.
FOR_KERNELS = Limits(0.12, 3, 0.6, math.inf, starts_even=True)


class _Usual:
    """What is known of the pairs within one heat."""

    def __init__(self, pairs: list[tuple[int, int]], first: Reading, limits: Limits, even: bool) -> None:
        self.pairs = pairs
        self._rule = limits
        self._history: deque[np.ndarray] = deque(maxlen=_HISTORY)
        self._until_lesson = _FIRST_LESSON
        # For each pair: the Totals that count as 1 on either side, and how far it may depart.
        self._units = np.ones((len(pairs), 2)) * self.totals(first).min(axis=1, keepdims=True)
        self.limits = np.full(len(pairs), limits.of_mean if even else np.inf)
        self._removed, self._removed_squared = np.zeros((2, len(pairs)))

    def totals(self, reading: Reading) -> np.ndarray:
        totals = [[max(sum(reading.attempts[n].steps_ns), 1) for n in pair] for pair in self.pairs]
        return np.array(totals, float).reshape(-1, 2)

    def departures(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., 0] / self._units[:, 0] - totals[..., 1] / self._units[:, 1]

    def suspects(self, totals: np.ndarray, scarcity: float = 1) -> np.ndarray:
        limits = np.maximum(self.limits, _OF_SAMPLE / 2 * (totals / self._units).sum(axis=1))
        return abs(self.departures(totals)) > limits * scarcity

    def add(self, totals: np.ndarray) -> None:
        self._history.append(totals)
        self._until_lesson -= 1
        if not self._until_lesson:
            self._learn()

    def _learn(self) -> None:
        """The usual ratio is a median, so that a change in a few samples does not move it. Long ones weigh more."""
        history = np.array(self._history)
        self._until_lesson = len(self._history) // 3
        ratios = history[..., 0] / history[..., 1]
        pairs = np.arange(len(self.pairs))
        order = ratios.argsort(axis=0)
        weights = np.take_along_axis(history.prod(axis=2) ** 0.5, order, axis=0).cumsum(axis=0)
        usual = ratios[order[(weights < weights[-1] / 2).sum(axis=0), pairs], pairs]
        mean = history[..., 1].mean(axis=0)
        self._units = np.column_stack([mean * usual, mean])
        typical = np.median(abs(self.departures(history)), axis=0)
        self.limits = np.maximum(self._rule.of_mean, self._rule.of_median * typical)

    def is_one_sided(self, removed: np.ndarray) -> bool:
        self._removed += removed
        self._removed_squared += removed**2
        return bool((self._removed**2 > _ONE_SIDED**2 * self._removed_squared).any())


class RecheckDepartures:
    def __init__(
        self, inner: RepeatRule, benchmark: Benchmark, pairs: list[tuple[int, int]], sure: int, limits: Limits
    ) -> None:
        """`sure` readings will be taken in any case, so their allowance may be spent in advance."""
        self._inner = inner
        self._benchmark = benchmark
        self._pairs = pairs
        self._sure = sure
        self._limits = limits
        self._heats: dict[frozenset[int], _Usual] = {}
        self._readings = self._work = self._spent = 0

    def read(self, run_lap: Callable[[], Lap]) -> Reading:
        first = self._inner.read(run_lap)
        if (heat := frozenset(first.attempts)) not in self._heats:
            even = self._limits.starts_even and not self._benchmark.rows
            self._heats[heat] = _Usual([pair for pair in self._pairs if {*pair} <= heat], first, self._limits, even)
        if not (usual := self._heats[heat]).pairs or self._benchmark.has_remark(RemarkKind.ONE_SIDED):
            return first
        self._readings = self._readings + 1
        self._work = self._work + _work_of(first) * (1 + first.repeats)
        # As the allowance runs low, it is kept for the largest departures.
        scarcity = max(1, _RESERVE / max(1 - self._spent / self._allowance(), 0.01))
        suspects = usual.suspects(totals := usual.totals(first), scarcity)
        reading = self._recheck(first, usual, suspects, run_lap) if suspects.any() else first
        usual.add(totals)
        return reading

    def _recheck(self, first: Reading, usual: _Usual, suspects: np.ndarray, run_lap: Callable[[], Lap]) -> Reading:
        readings = [first]
        settled = False
        while not settled and len(readings) < MOST_READINGS and self._can_afford(first):
            readings.append(self._inner.read(run_lap))
            self._spent += _work_of(first) * (1 + readings[-1].repeats)
            if readings[-1].attempts.keys() != first.attempts.keys():
                return readings[-1]
            totals = np.array([usual.totals(one) for one in readings])
            departures = usual.departures(totals)
            confirmed = (abs(departures[:-1] - departures[-1]) < usual.limits).any(axis=0)
            settled = bool((confirmed | ~usual.suspects(totals[-1])).all())
        if len(readings) == 1:
            return first
        # The last where it has settled the matter, and else the one nearest to the others.
        kept = -1 if settled else -1 - int(abs(departures[:, None] - departures).sum(axis=(1, 2))[::-1].argmin())
        log_ratios = np.log(totals[..., 0] / totals[..., 1])
        moved = abs(log_ratios[0] - log_ratios[kept])[suspects]
        if not first.disturbed and (moved > np.log(self._limits.most_noise)).any():
            kept = 0
        if not first.disturbed and usual.is_one_sided((departures[0] - departures[kept]) * suspects):
            self._benchmark.note([Remark(RemarkKind.ONE_SIDED)], 0)
            self._benchmark.undo_one_sided_rechecks()
            kept = 0
        return replace(readings[kept], repeats=sum(one.repeats for one in readings), rechecks=len(readings) - 1)

    def _allowance(self) -> float:
        foreseen = max(self._readings, self._sure)
        return self._limits.most_work * max(self._work, 1) / self._readings * foreseen

    def _can_afford(self, reading: Reading) -> bool:
        return self._spent + _work_of(reading) <= self._allowance() and not is_saturated(self._benchmark)


def _work_of(reading: Reading) -> int:
    return sum(sum(attempt.steps_ns) for attempt in reading.attempts.values())
