"""When a measurement is done: the one rule, and the time that it may take."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ..model.enums import EndedBy
from ..results.schema import Benchmark
from .order import Visit

T = TypeVar("T")

# An interval between builds needs several rounds.
LEAST_ROUNDS = 4
# Stopping at the first tight interval would favour runs that have missed the tail. So between two looks, the
# measurements grow by this factor.
_GROWTH = 1.2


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
        if self._start is None:
            self._start = self.clock()
        return self.clock() - self._start

    def preparing(self, items: Iterable[T]) -> Iterator[T]:
        """For the audit, or a warm-up: at least one item, and more for a quarter of the time."""
        end = self.spent() + self.seconds / 4
        for item in items:
            yield item
            if self.spent() >= end:
                return

    def is_spent(self, visits: int, needs_fresh_workers: bool) -> bool:
        """Also where the workers of another round would be ready too late."""
        wait = self.start_up if needs_fresh_workers else 0
        return self.spent() + wait >= self.seconds and visits >= self.least

    def cuts_round(self) -> bool:
        """So that there are several rounds, however long one was planned to be."""
        share = max(self.seconds / (LEAST_ROUNDS + 1) - self.start_up, self.start_up / 2)
        has_time_for_another = self.spent() + 1.5 * self.start_up < self.seconds
        return self.spent() - self._round_start >= share and has_time_for_another

    def begin_round(self) -> None:
        self._round_start = self.spent()


@dataclass
class StoppingRule:
    """A variant is measured until its comparisons are settled, or the passes, the rounds or the budget run out."""

    most_passes: int = 1
    most_rounds: float = math.inf
    budget: Budget = field(default_factory=Budget)
    # From the measurements so far, the variants whose comparisons need more. None for a run that only has limits.
    unsettled: Callable[[Benchmark, Visit], set[int]] | None = None
    # Within the first pass, it does not look before so many samples and rounds.
    least_samples: float = 0
    least_rounds: int = 0
    # Between builds, it looks only where a round ends.
    by_rounds: bool = False
    # What the report says has ended a run in which all is settled.
    ending: EndedBy | None = None
    # Why it last left no variant, where an option was the cause.
    ended_by: EndedBy | None = field(default=None, init=False)
    _was_asked: bool = field(default=False, init=False)
    _next_look: float = field(default=0, init=False)

    def variants_for(self, visit: Visit, benchmark: Benchmark, running: set[int]) -> set[int]:
        """Those of the running variants that are to be measured on this visit. With none, the run is done."""
        is_first = not self._was_asked
        self._was_asked = True
        # A resumed run has fresh workers wherever it begins.
        if self.unsettled and self._looks_before(visit, benchmark, opens_round=visit.opens_round or is_first):
            self._next_look = len(benchmark.rows) * _GROWTH
            running = running & self.unsettled(benchmark, visit)
            if not running:
                self.ended_by = self.ending
            if benchmark.count_rounds() >= self.most_rounds:
                return set()
        if not running or visit.pass_index >= self.most_passes:
            return set()
        if self.budget.is_spent(len(benchmark.rows), needs_fresh_workers=visit.opens_round and not is_first):
            self.ended_by = EndedBy.BUDGET
            return set()
        return running

    def _looks_before(self, visit: Visit, benchmark: Benchmark, opens_round: bool) -> bool:
        is_early = len(benchmark.rows) < self.least_samples or benchmark.count_rounds() < self.least_rounds
        if visit.pass_index == 0 and is_early:
            return False
        if self.by_rounds:
            return opens_round
        return visit.number == 0 or len(benchmark.rows) >= self._next_look
