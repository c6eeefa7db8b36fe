"""The one measuring loop: every variant on each sample, from the same seed."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ..model.enums import DataKind
from ..model.ids import sample_seed
from ..model.interfaces import Progress, Source, Timing
from ..model.snapshot import Snapshot
from ..results.plan import in_groups
from ..results.schema import Attempt, Benchmark, Row
from .auditor import Auditor
from .order import Schedule, Visit
from .pool import RunnerPool
from .repeats import MOST_REPEATS, KeptAttempts, repeat_while_disturbed
from .stopping import StoppingRule
from .tracing import note_slow_lines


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
