"""Measuring a sample again where a pair of variants departs far from its usual ratio.

A core's speed changes from moment to moment, and the few long samples that this hits carry most of a mean's error.
A departure that comes again is real, and stays. docs/method.md has the rule in words.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..model.enums import RemarkKind
from ..model.interfaces import Remark
from ..results.schema import Benchmark
from .repeats import Lap, Reading, RepeatRule, is_saturated

MOST_READINGS, MOST_WORK, _RESERVE = 4, 0.25, 0.4
# A departure counts past all of these: a share of the mean Total, a multiple of the pair's median departure, and a
# share of the sample's own time.
_OF_MEAN, _OF_MEDIAN, _OF_SAMPLE = 0.3, 6, 0.1
# No machine changes a ratio by more than this factor without taking the processor away. The step itself did.
_MOST_NOISE = 2
# In standard errors. Noise hits both of a pair alike, so rechecks that favour one are removing a real cost.
_ONE_SIDED = 3.5
# In samples: what the usual is learned from, and when first.
_HISTORY, _FIRST_LESSON = 256, 6


class RecheckDepartures:
    def __init__(self, inner: RepeatRule, benchmark: Benchmark, pairs: list[tuple[int, int]], sure: int) -> None:
        """`sure` samples will be measured in any case, so their allowance may be spent in advance."""
        self._sure = sure
        self._inner, self._benchmark, self._all_pairs = inner, benchmark, pairs
        self._variants: set[int] = set()
        self._samples = self._work = self._spent = 0

    def read(self, run_lap: Callable[[], Lap]) -> Reading:
        first = self._inner.read(run_lap)
        if first.attempts.keys() != self._variants:
            self._start_anew(set(first.attempts))
        if not self._pairs or self._benchmark.has_remark(RemarkKind.ONE_SIDED):
            return first
        self._samples, self._work = self._samples + 1, self._work + _work_of(first) * (1 + first.repeats)
        # As the allowance runs low, it is kept for the largest departures.
        scarcity = max(1, _RESERVE / max(1 - self._spent / self._allowance(), 0.01))
        suspects = self._suspects(totals := self._totals(first), scarcity)
        reading = self._recheck(first, suspects, run_lap) if suspects.any() else first
        self._history.append(totals)
        if self._samples >= self._next_lesson:
            self._learn()
        return reading

    def _start_anew(self, variants: set[int]) -> None:
        self._variants, self._pairs = variants, [pair for pair in self._all_pairs if {*pair} <= variants]
        self._history: deque[np.ndarray] = deque(maxlen=_HISTORY)
        self._next_lesson = self._samples + _FIRST_LESSON
        # For each pair: the Totals that count as 1 on either side, and how far it may depart.
        self._units, self._limits = np.ones((len(self._pairs), 2)), np.full(len(self._pairs), np.inf)
        self._removed, self._removed_squared = np.zeros((2, len(self._pairs)))

    def _totals(self, reading: Reading) -> np.ndarray:
        return np.array([[max(sum(reading.attempts[n].steps_ns), 1) for n in pair] for pair in self._pairs], float)

    def _departures(self, totals: np.ndarray) -> np.ndarray:
        return totals[..., 0] / self._units[:, 0] - totals[..., 1] / self._units[:, 1]

    def _learn(self) -> None:
        """The usual ratio is a median, so that a change in a few samples does not move it. Long ones weigh more."""
        history, self._next_lesson = np.array(self._history), self._samples + len(self._history) // 3
        ratios, pairs = history[..., 0] / history[..., 1], np.arange(len(self._pairs))
        order = ratios.argsort(axis=0)
        weights = np.take_along_axis(history.prod(axis=2) ** 0.5, order, axis=0).cumsum(axis=0)
        usual = ratios[order[(weights < weights[-1] / 2).sum(axis=0), pairs], pairs]
        mean = history[..., 1].mean(axis=0)
        self._units = np.column_stack([mean * usual, mean])
        self._limits = np.maximum(_OF_MEAN, _OF_MEDIAN * np.median(abs(self._departures(history)), axis=0))

    def _suspects(self, totals: np.ndarray, scarcity: float = 1) -> np.ndarray:
        limits = np.maximum(self._limits, _OF_SAMPLE / 2 * (totals / self._units).sum(axis=1))
        return abs(self._departures(totals)) > limits * scarcity

    def _recheck(self, first: Reading, suspects: np.ndarray, run_lap: Callable[[], Lap]) -> Reading:
        readings, settled = [first], False
        while not settled and len(readings) < MOST_READINGS and self._can_afford(first):
            readings.append(self._inner.read(run_lap))
            self._spent += _work_of(first) * (1 + readings[-1].repeats)
            if readings[-1].attempts.keys() != self._variants:
                return readings[-1]
            totals = np.array([self._totals(one) for one in readings])
            departures = self._departures(totals)
            confirmed = (abs(departures[:-1] - departures[-1]) < self._limits).any(axis=0)
            settled = bool((confirmed | ~self._suspects(totals[-1])).all())
        if len(readings) == 1:
            return first
        # The last where it has settled the matter, and else the one nearest to the others.
        kept = -1 if settled else -1 - int(abs(departures[:, None] - departures).sum(axis=(1, 2))[::-1].argmin())
        log_ratios = np.log(totals[..., 0] / totals[..., 1])
        if not first.disturbed and (abs(log_ratios[0] - log_ratios[kept])[suspects] > np.log(_MOST_NOISE)).any():
            kept = 0
        if not first.disturbed and self._is_one_sided((departures[0] - departures[kept]) * suspects):
            self._benchmark.note([Remark(RemarkKind.ONE_SIDED)], 0)
            self._benchmark.undo_one_sided_rechecks()
            kept = 0
        return replace(readings[kept], repeats=sum(one.repeats for one in readings), rechecks=len(readings) - 1)

    def _allowance(self) -> float:
        foreseen = max(self._samples, self._sure)
        return MOST_WORK * max(self._work, 1) / self._samples * foreseen

    def _can_afford(self, reading: Reading) -> bool:
        return self._spent + _work_of(reading) <= self._allowance() and not is_saturated(self._benchmark)

    def _is_one_sided(self, removed: np.ndarray) -> bool:
        self._removed += removed
        self._removed_squared += removed**2
        return bool((self._removed**2 > _ONE_SIDED**2 * self._removed_squared).any())


def _work_of(reading: Reading) -> int:
    return sum(sum(attempt.steps_ns) for attempt in reading.attempts.values())
