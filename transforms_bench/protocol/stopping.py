"""When a measurement is done. A rule is asked before each visit."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ..results.schema import Benchmark
from .order import Visit

# From what is measured so far, and the visit that would come next.
StopRule = Callable[[Benchmark, Visit], bool]


@dataclass
class AfterPasses:
    passes: int

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        return visit.pass_index >= self.passes


@dataclass
class WhenPrecise:
    """Looks after each whole pass."""

    percent: float
    # The largest half-width of an interval, as a share.
    widest: Callable[[Benchmark], float]

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        return visit.pass_index > 0 and visit.number == 0 and self.widest(benchmark) * 100 <= self.percent


@dataclass
class AfterSeconds:
    """From the first visit. It never stops before `least` visits, which an interval needs."""

    seconds: float
    least: int = 0
    clock: Callable[[], float] = time.monotonic
    _start: float | None = None

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        self._start = self.clock() if self._start is None else self._start
        return len(benchmark.rows) >= self.least and self.clock() - self._start >= self.seconds
