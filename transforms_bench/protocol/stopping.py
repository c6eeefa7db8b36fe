"""When a measurement is done. A rule is asked before each visit."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from ..analysis.comparisons import Lineup
from ..model.enums import Ending
from ..results.schema import Benchmark
from .order import Visit

T = TypeVar("T")
# From what is measured so far, and the visit that would come next. An Ending is a yes that the report tells of.
StopRule = Callable[[Benchmark, Visit], bool | Ending]

# Among this many samples, what befalls 1 in 50 has been seen in 95% of runs.
LEAST_SAMPLES = 150
_LEAST_ROUNDS = 4
# Between two looks, the measurements grow by a factor within these.
_GROWTH = 1.05, 1.5


def rounds_of(benchmark: Benchmark) -> int:
    return benchmark.rows[-1].round + 1 if benchmark.rows else 0


@dataclass
class AfterPasses:
    passes: int

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        return visit.pass_index >= self.passes


@dataclass
class WhenPrecise:
    """Stopping at the first tight interval would favour runs that have missed the tail. So looks are few, and late."""

    percent: float
    lineup: Callable[[Benchmark], Lineup]
    # Between builds it looks only where a round ends.
    by_rounds: bool = False
    _next_look: float = LEAST_SAMPLES

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool | Ending:
        count = len(benchmark.rows)
        in_first_pass = visit.pass_index == 0
        if count < self._next_look and (visit.pass_index, visit.number) != (1, 0):
            return False
        if self.by_rounds and not (visit.opens_round and (rounds_of(benchmark) >= _LEAST_ROUNDS or not in_first_pass)):
            return False
        lineup = self.lineup(benchmark)
        growth = (lineup.widest_interval() * 100 / self.percent) ** 2
        if in_first_pass:
            # What n samples have not shown befalls under 3 in n. Were those twice as slow, and among the long ones,
            # that must not move a ratio past the aim.
            growth = max(growth, 300 / self.percent * lineup.unevenness() ** 2 / count)
        self._next_look = count * min(max(growth, _GROWTH[0]), _GROWTH[1])
        return growth <= 1 and Ending.PRECISION


@dataclass
class WhenDecided:
    """For a gate: it looks after each round, once every sample has been measured."""

    is_decided: Callable[[Benchmark], bool]
    most_rounds: int

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        due = visit.pass_index > 0 and visit.opens_round
        return due and (rounds_of(benchmark) >= self.most_rounds or self.is_decided(benchmark))


@dataclass
class Budget:
    """The seconds that one task may take, from when it is first asked. It allows `least` visits, for an interval."""

    seconds: float = math.inf
    least: int = 2
    clock: Callable[[], float] = time.monotonic
    # How long fresh workers take to start.
    start_up: float = 0
    _start: float | None = None
    _round_start: float = 0

    def spent(self) -> float:
        self._start = self.clock() if self._start is None else self._start
        return self.clock() - self._start

    def preparing(self, items: Iterable[T]) -> Iterator[T]:
        """For the audit, or a warm-up: at least one item, and more for a quarter of the time."""
        end = self.spent() + self.seconds / 4
        for item in items:
            yield item
            if self.spent() >= end:
                return

    def ends(self, benchmark: Benchmark, renews: bool) -> bool:
        """Also where the workers of another round would be ready too late."""
        return self.spent() + self.start_up * renews >= self.seconds and len(benchmark.rows) >= self.least

    def cuts_round(self) -> bool:
        """An interval between builds needs several rounds, however long one was planned to be."""
        share = max(self.seconds / (_LEAST_ROUNDS + 1) - self.start_up, self.start_up / 2)
        return self.spent() - self._round_start >= share and self.spent() + 1.5 * self.start_up < self.seconds

    def begin_round(self) -> None:
        self._round_start = self.spent()
