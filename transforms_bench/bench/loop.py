"""The one measuring loop: every variant on each sample, from the same seed.

Variants take turns on a sample, in a balanced order, so that the machine's changing speed falls on all of them alike.
Where one lost its processor, all run again. Each sample becomes a row of attempts. The loop is handed its schedule,
stopping rule and auditor, and knows nothing of options.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..results.schema import Attempt, Benchmark, Row, in_groups
from ..runtime.model.messages import LineCosts, Progress, Remark, Source, Timing
from ..runtime.model.names import DataKind, RemarkKind, sample_seed
from ..runtime.model.records import Snapshot
from .audit import Auditor
from .schedule import Schedule, StoppingRule, Visit
from .stages import large_stages, slow_line_remarks, summarise_variant
from .statistics import Series, read_series
from .workers import RunnerPool

MOST_REPEATS = 3


@dataclass
class Loop:
    """Fills in `benchmark`, leaving out the samples that it already holds."""

    benchmark: Benchmark
    source: Source
    pool: RunnerPool
    schedule: Schedule
    stopping: StoppingRule
    auditor: Auditor
    most_repeats: int = MOST_REPEATS
    seed: int = 0
    node: int = 0
    progress: Progress = field(default_factory=Progress)
    # Called whenever the benchmark may be saved.
    checkpoint: Callable[[], None] = lambda: None

    def audit(self) -> None:
        first = [position for position in self.schedule.positions if position < self.auditor.samples]
        positions = [position for position in first if not self.auditor.has_seen(self.source.id_at(position))]
        if not positions:
            return
        with self.progress.stage(f"Auditing {self.benchmark.task}", len(positions)) as advance:
            for number, position in enumerate(self.stopping.budget.preparing(positions), 1):
                self.pool.retrying(partial(self._audit, position))
                # The audit warms the processes up.
                self.pool.cold = number < self.schedule.warm_up
                advance()
                self.checkpoint()

    def measure(self) -> None:
        done = {(row.pass_index, row.position) for row in self.benchmark.rows}
        # The schedule's round, and the number that it gets in the rows. A resume or a budget adds rounds.
        self._planned_round: int | None = None
        self._round = max((row.round for row in self.benchmark.rows), default=-1)
        for pass_index in itertools.count():
            visits = self.schedule.visits(pass_index)
            missing = [visit for visit in visits if (pass_index, visit.position) not in done]
            if not visits or (missing and not self._measure_pass(missing)):
                break
        # A run without an audit makes no call that it does not time.
        if self.benchmark.dataset.kind == DataKind.DATASET and self.auditor.samples:
            note_slow_lines(self.benchmark, self.pool, self._load)
        self.benchmark.ended_by = self.stopping.ended_by
        self.benchmark.finished = True

    def _measure_pass(self, visits: list[Visit]) -> bool:
        """False if the run ends before the pass does."""
        if not self._goes_on(visits[0]):
            return False
        pass_index = visits[0].pass_index
        title = f"Measuring {self.benchmark.task}" + (f", pass {pass_index + 1}" if pass_index else "")
        with self.progress.stage(title, len(visits)) as advance:
            for visit in visits:
                if visit is not visits[0] and not self._goes_on(visit):
                    return False
                self._enter_round(visit)
                self._add_row(visit, last=visit.number == len(self.schedule.positions) - 1)
                advance()
                self.checkpoint()
        return True

    def _goes_on(self, visit: Visit) -> bool:
        """Asks the stopping rule, and lets the variants that it no longer needs leave."""
        needed = self.stopping.variants_for(visit, self.benchmark, set(self.pool.placements))
        if needed:
            self.pool.keep_only(needed)
        elif visit.number and self._lacks_a_batch():
            self._add_row(visit, last=True)
        return bool(needed)

    def _lacks_a_batch(self) -> bool:
        """A Dataset's samples are collated once a batch is full, or with the one that is known to be the last."""
        collated = (len(attempt.stages_ns) > 2 for row in self.benchmark.rows for attempt in row.attempts)
        return self.benchmark.dataset.kind == DataKind.DATASET and not any(collated)

    def _enter_round(self, visit: Visit) -> None:
        budget = self.stopping.budget
        if visit.round == self._planned_round and not (self.schedule.rounds and budget.cuts_round()):
            return
        if self._planned_round is not None:
            # A process has a small bias of its own, which fresh workers turn into noise that intervals see.
            self.pool.renew()
        budget.begin_round()
        self._planned_round = visit.round
        self._round += 1

    def _add_row(self, visit: Visit, last: bool) -> None:
        if row := self.pool.retrying(partial(self._measure_sample, visit, last)):
            self.benchmark.rows.append(row)

    def _load(self, position: int, pass_index: int = 0, number: int = 0) -> int:
        """Gives the sample's seed."""
        item = self.source[position]
        item.visit = number
        self.pool.load(item)
        return sample_seed(self.seed, item.id, pass_index)

    def _audit(self, position: int) -> None:
        self.auditor.audit(self.source.id_at(position), self._load(position))

    def _warm_up(self) -> None:
        for position in self.stopping.budget.preparing(self.schedule.positions[: self.schedule.warm_up]):
            self._time(list(self.pool.placements), self._load(position))
        self.pool.cold = False

    def _measure_sample(self, visit: Visit, last: bool) -> Row | None:
        if self.pool.cold:
            self._warm_up()
        number = -1 if last else visit.pass_index * len(self.schedule.positions) + visit.number
        seed = self._load(visit.position, visit.pass_index, number)
        sample_id = self.source.id_at(visit.position)
        attempts: list[Attempt] = []
        sketches: dict[int, Snapshot] | None = {} if self.auditor.wants_sketches(sample_id) else None
        groups = self.schedule.order(in_groups(self.benchmark.variants, self.pool.placements), visit)
        self._row_samples = 1
        kept = [self._measure_group(self.schedule.order(group, visit), seed, attempts, sketches) for group in groups]
        if not any(one.attempts for one in kept):
            return None
        self.auditor.check_sketches(sample_id, seed, not visit.pass_index, sketches or {})
        return Row(
            sample_id,
            visit.position,
            annotations=self.source.count_annotations(visit.position),
            attempts=tuple(attempts),
            pass_index=visit.pass_index,
            round=self._round,
            node=self.node,
            repeats=sum(one.repeats for one in kept),
            disturbed=any(one.disturbed for one in kept),
            samples=self._row_samples,
        )

    def _measure_group(
        self, order: list[int], seed: int, attempts: list[Attempt], sketches: dict[int, Snapshot] | None
    ) -> KeptAttempts:
        """On the loaded sample. All of its attempts are added to `attempts`, and any sketches to those."""
        count_before = len(attempts)
        collate_ns: dict[int, int] = {}

        def run_all() -> dict[int, Attempt]:
            """All variants run again, in the same order, so that the times stay paired and none runs after itself."""
            is_first = len(attempts) == count_before
            timings = self._time(order, seed, sketch=is_first and sketches is not None, collate=is_first)
            made = {}
            for variant, timing in timings.items():
                if sketches is not None and timing.sketch:
                    sketches[variant] = timing.sketch
                if timing.collate_ns is not None:
                    collate_ns[variant] = timing.collate_ns
                self._row_samples = max(self._row_samples, timing.samples)
                made[variant] = Attempt.of(variant, timing, collate_ns.get(variant), used=False)
            attempts.extend(made.values())
            return made

        kept = repeat_while_disturbed(run_all, self.benchmark, self.most_repeats)
        for attempt in kept.attempts.values():
            attempt.used = True
        return kept

    def _time(self, variants: list[int], seed: int, sketch: bool = False, collate: bool = False) -> dict[int, Timing]:
        """Where they run in a loop, the first sets its length for the others."""
        timings: dict[int, Timing] = {}
        for variant in variants:
            calls = next((timing.calls for timing in timings.values()), 0)
            timings |= self.pool.each([variant], "time", seed, sketch, collate, calls)
        for variant, timing in timings.items():
            self.benchmark.add_remarks(timing.remarks, variant)
            self.benchmark.add_imports(timing.imports, variant)
        return timings


# --- Whether the variants run on a sample again because the machine disturbed one, and which attempts then count.

# The machine is saturated while so many of the latest samples have stayed disturbed, and this share of their attempts.
_LATEST_SAMPLES = 16
_DISTURBED_SAMPLES = 8
_DISTURBED_SHARE = 0.35


@dataclass
class KeptAttempts:
    """The attempts that count for a sample, by variant, and how often the variants ran again for them."""

    attempts: dict[int, Attempt]
    repeats: int = 0

    @property
    def disturbed(self) -> bool:
        return any(attempt.is_disturbed() for attempt in self.attempts.values())


def is_saturated(benchmark: Benchmark) -> bool:
    latest = benchmark.rows[-_LATEST_SAMPLES:]
    if sum(row.disturbed for row in latest) < _DISTURBED_SAMPLES:
        return False
    # Without repeats, samples of many variants stay disturbed on a calmer machine too. Single attempts tell it apart.
    disturbed = [attempt.is_disturbed() for row in latest for attempt in row.attempts]
    return sum(disturbed) >= _DISTURBED_SHARE * len(disturbed)


def repeat_while_disturbed(
    run_all: Callable[[], dict[int, Attempt]], benchmark: Benchmark, most_repeats: int = MOST_REPEATS
) -> KeptAttempts:
    """Each variant keeps its last undisturbed attempt, or else the one that lost least.

    It goes by lost time alone. Choosing by the times themselves would remove real costs along with the noise.
    """
    kept = KeptAttempts(run_all())
    while kept.disturbed and kept.repeats < most_repeats:
        if is_saturated(benchmark):
            benchmark.add_remarks([Remark(RemarkKind.SATURATED)], 0)
            break
        best = {
            variant: min(attempt, kept.attempts[variant], key=Attempt.disturbance)
            for variant, attempt in run_all().items()
        }
        kept = KeptAttempts(best, kept.repeats + 1)
    return kept


# --- After measuring: the user's own lines that make `other` or `collate` large.

_TRACED_SAMPLES = 4
# Where the mean is so many times the median, the time goes to a few samples.
_SKEWED = 2


def note_slow_lines(benchmark: Benchmark, pool: RunnerPool, load: Callable[[int], int]) -> None:
    """`load` has the runners load the sample at a position, and gives its seed."""

    def trace(variant: int, position: int) -> dict[str, LineCosts]:
        traced: dict[int, dict[str, LineCosts]] = pool.each([variant], "time_lines", load(position))
        return traced.get(variant, {})

    for series in read_series(benchmark):
        stages = summarise_variant(series, "", benchmark).stages
        if not stages or not large_stages(stages):
            continue
        variant = benchmark.variants.index(series.info)
        traces = [pool.retrying(partial(trace, variant, position)) for position in _positions(series, benchmark)]
        benchmark.add_remarks(slow_line_remarks(traces, stages), variant)


def _positions(series: Series, benchmark: Benchmark) -> list[int]:
    """Of the samples to trace."""
    assert series.stages_us is not None
    other_us = series.stages_us[:, 1]
    positions = np.array([benchmark.rows[row].position for row in series.rows])
    if other_us.mean() > _SKEWED * np.median(other_us):
        slowest = np.argsort(-other_us)[:_TRACED_SAMPLES]
        return sorted(set(positions[slowest].tolist()))
    # Early ones, since a stream is read again up to them. The very first may include its opening.
    measured = sorted(set(positions.tolist()))
    return measured[1 : 1 + _TRACED_SAMPLES] or measured
