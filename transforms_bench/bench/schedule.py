"""What is measured next, and when a measurement is done.

A pass goes over all samples once. A round is a stretch that the same worker processes measure, so there are several
only between builds or scripts. The `Schedule` cuts passes into rounds, and orders the variants on each sample. The
`StoppingRule` ends a run when its question is answered or its budget is spent. The functions at the end choose both
from a study's options.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..options.schema import DEFAULT_ROUNDS, GATE_MOST_ROUNDS, Study
from ..results.schema import Benchmark, Plan
from ..runtime.model.names import EndedBy, Verdict
from ..runtime.model.tasks import ROUND_SAMPLES
from .comparisons import MeasuredPairs
from .statistics import read_series

T = TypeVar("T")
WARM_UP_SAMPLES = 5


@dataclass(frozen=True)
class Visit:
    """One sample in one pass."""

    position: int
    pass_index: int = 0
    # How many visits come before it in its pass.
    number: int = 0
    # Visits of one round are measured by the same processes.
    round: int = 0
    opens_round: bool = False


@dataclass(frozen=True)
class Schedule:
    """The samples of each pass, cut into rounds, and the order of the variants on each."""

    positions: range
    # For the shuffle.
    salt: str = ""
    # In each pass; None where the variants run in this process, which cannot be renewed.
    rounds: int | None = None
    # Where the first pass has fewer.
    first_rounds: int | None = None
    # How many samples each fresh process runs first, off the clock.
    warm_up: int = WARM_UP_SAMPLES

    def visits(self, pass_index: int) -> list[Visit]:
        if pass_index == 0:
            rounds = self.first_rounds or self.rounds or 0
            rounds_before = 0
        else:
            rounds = self.rounds or 0
            rounds_before = (self.first_rounds or rounds) + (pass_index - 1) * rounds
        visits: list[Visit] = []
        for number, position in enumerate(self.positions):
            own_round = rounds_before + number * rounds // len(self.positions)
            opens_round = not visits or own_round != visits[-1].round
            visits.append(Visit(position, pass_index, number, own_round, opens_round))
        return visits

    def order(self, items: Sequence[T], visit: Visit) -> list[T]:
        places = balanced_order(len(items), visit.number, f"{self.salt}/{visit.pass_index}") if items else []
        return [items[place] for place in places]


def balanced_order(count: int, number: int, salt: str) -> list[int]:
    """The `number`-th order of `count` variants, from a shuffled Williams design.

    Within each block of orders, every variant takes every place equally often, and follows every other equally often.
    The first place is slower, and a variant inherits its forerunner's caches and free memory.
    """
    rows = count if count % 2 == 0 else 2 * count
    block, within = divmod(number, rows)
    rng = random.Random(f"{salt}/{block}")
    labels = rng.sample(range(count), count)
    row = rng.sample(range(rows), rows)[within]
    zigzag = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    order = [labels[(start + row) % count] for start in zigzag]
    return order if row < count else order[::-1]


# --- When a measurement is done: the one rule, and the time that it may take.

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


# --- The schedule and the stopping rule that a study's options and a task's plan ask for.

# Among this many samples, what befalls 1 in 50 has been seen in 95% of runs.
LEAST_SAMPLES = 150
GATE_FIRST_ROUNDS = 3
# A gate's further rounds have about this many samples, if a pass has few: enough to be worth fresh workers.
_GATE_ROUND_SAMPLES = 60


def chooses_rounds(study: Study) -> bool:
    """A gate between builds does, unless an option sets them. A shard cannot judge alone."""
    measuring = study.measuring
    is_gate = study.judging.fail_on_regression and len(study.process.builds()) > 1
    return is_gate and not (measuring.rounds or measuring.shard or measuring.precision)


def schedule_of(study: Study, plan: Plan, samples: int, warm_up: int = WARM_UP_SAMPLES) -> Schedule:
    measuring = study.measuring
    rounds = None
    first_rounds = None
    if plan.screened_samples:
        rounds = max(samples // ROUND_SAMPLES, 1)
    elif chooses_rounds(study):
        rounds = min(max(samples // _GATE_ROUND_SAMPLES, GATE_FIRST_ROUNDS), DEFAULT_ROUNDS)
        first_rounds = GATE_FIRST_ROUNDS
    elif study.what.runs_script() and len(study.process.builds()) < 2:
        # One script alone is compared with no other process, so it starts only once.
        rounds = study.rounds() if plan.has_several_scripts else None
    elif study.process.builds():
        rounds = study.rounds()
    shard, _ = measuring.shard_numbers()
    # A loop has a call of its own to warm up.
    warm_up = 0 if study.process.loop else warm_up
    return Schedule(measuring.positions(samples), f"{study.data.seed}/{shard}", rounds, first_rounds, warm_up)


def stopping_rule(study: Study, plan: Plan, tasks: int, budget: Budget) -> StoppingRule:
    measuring = study.measuring
    has_rounds = len(study.process.builds()) > 1 or plan.has_several_scripts

    def measured(benchmark: Benchmark) -> MeasuredPairs:
        return MeasuredPairs(benchmark, read_series(benchmark), study.judging, tasks)

    def all_until_precise(benchmark: Benchmark, visit: Visit) -> set[int]:
        assert measuring.precision
        samples_seen = None if visit.pass_index else len(benchmark.rows)
        is_settled = is_precise(measured(benchmark), measuring.precision, samples_seen)
        return set() if is_settled else set(benchmark.surviving())

    def all_until_decided(benchmark: Benchmark, _: Visit) -> set[int]:
        is_settled = is_gate_decided(measured(benchmark), study.judging.strict)
        return set() if is_settled else set(benchmark.surviving())

    rule = StoppingRule(budget=budget, by_rounds=has_rounds)
    if measuring.precision:
        rule.unsettled = all_until_precise
        rule.least_samples = LEAST_SAMPLES
        rule.least_rounds = LEAST_ROUNDS if has_rounds else 0
        rule.most_passes = measuring.max_passes
        rule.ending = EndedBy.PRECISION
    elif chooses_rounds(study):
        rule.unsettled = all_until_decided
        rule.least_samples = math.inf
        rule.most_rounds = rule.most_passes = GATE_MOST_ROUNDS
    return rule


# --- Whether the measurements so far answer what a run was asked: its precision, or its gate.

# What n samples have not shown befalls under 3 in n, with 95% confidence.
_UNSEEN = 3


def is_precise(measured: MeasuredPairs, percent: float, samples_seen: int | None) -> bool:
    """`samples_seen` is None once every sample has been measured."""
    aim = percent / 100
    if samples_seen is not None:
        # Were the unseen kind of sample twice as slow, and among the long ones, it must not move a ratio past the aim.
        unseen_share = _UNSEEN / samples_seen
        if unseen_share * measured.unevenness() ** 2 > aim:
            return False
    return measured.widest_interval() <= aim


def is_gate_decided(measured: MeasuredPairs, strict: bool) -> bool:
    """Between builds: one step is past the threshold beyond doubt, or no unclear one can change the exit status.

    A verdict of `slower` would not do. With enough looks, a change just under the threshold is once seen above it.
    """
    rule = measured.rule
    most = 1 + rule.threshold / 100
    steps = [(pair, step) for pair in measured.pairs for step in pair.steps()]
    ratios = [rule.compare(pair, step) for pair, step in steps]
    if slower := [ratio for ratio in ratios if ratio.verdict == Verdict.SLOWER]:
        return any((ratio.low or 0) > most for ratio in slower)
    unclear = [step for step, ratio in zip(steps, ratios, strict=True) if ratio.verdict == Verdict.UNCLEAR]
    if strict or len(unclear) > len(steps) / 2:
        return not unclear
    # To pass, each must clear the threshold by itself, so their number calls for no wider intervals.
    alone = replace(rule, confidence=0.95)
    return all((alone.compare(pair, step).high or math.inf) <= most for pair, step in unclear)
