"""Whether the variants run on a sample again because the machine disturbed one, and which attempts then count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..model.enums import RemarkKind
from ..model.interfaces import Remark
from ..results.schema import Attempt, Benchmark

# Each time that the variants go round: their attempts, by variant. One that has failed is missing.
Lap = dict[int, Attempt]

MAX_LAPS = 4
# Saturated: while this many of the latest samples have stayed disturbed, and this share of attempts.
_STUCK = 8
_LATEST = 16
_DISTURBED_SHARE = 0.35


@dataclass
class Reading:
    """The attempts that count for a sample, and how many further laps each rule took for them."""

    attempts: Lap
    repeats: int = 0
    rechecks: int = 0

    @property
    def disturbed(self) -> bool:
        return any(attempt.is_disturbed() for attempt in self.attempts.values())


class RepeatRule(Protocol):
    def read(self, run_lap: Callable[[], Lap]) -> Reading: ...


def is_saturated(benchmark: Benchmark) -> bool:
    latest = benchmark.rows[-_LATEST:]
    if sum(row.disturbed for row in latest) < _STUCK:
        return False
    # Without repeats, samples of many variants stay disturbed on a calmer machine too. Single attempts tell it apart.
    disturbed = [attempt.is_disturbed() for row in latest for attempt in row.attempts]
    return sum(disturbed) >= _DISTURBED_SHARE * len(disturbed)


@dataclass
class RepeatDisturbed:
    """Goes by lost time alone, never by which attempt was faster."""

    benchmark: Benchmark
    most_laps: int = MAX_LAPS

    def read(self, run_lap: Callable[[], Lap]) -> Reading:
        """Each variant keeps its last undisturbed attempt, or else the one that lost least."""
        reading = Reading(run_lap())
        while reading.disturbed and reading.repeats + 1 < self.most_laps:
            if is_saturated(self.benchmark):
                self.benchmark.note([Remark(RemarkKind.SATURATED)], 0)
                break
            best = {n: min(new, reading.attempts[n], key=Attempt.disturbance) for n, new in run_lap().items()}
            reading = Reading(best, reading.repeats + 1)
        return reading
