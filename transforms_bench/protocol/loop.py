"""The one measuring loop: every variant on each sample, from the same seed."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..model.enums import DataKind, Ending
from ..model.ids import sample_seed
from ..model.interfaces import Progress, Source, Timing
from ..results.schema import Attempt, Benchmark, Row
from .auditor import Auditor
from .order import Schedule, Visit
from .pool import RunnerPool
from .repeats import Lap, Reading, RepeatRule
from .stopping import Budget, StopRule


@dataclass
class Loop:
    """Fills in `benchmark`, leaving out the samples that it already holds."""

    benchmark: Benchmark
    source: Source
    pool: RunnerPool
    schedule: Schedule
    repeats: RepeatRule
    stops: Sequence[StopRule]
    auditor: Auditor
    seed: int = 0
    node: int = 0
    progress: Progress = field(default_factory=Progress)
    # Called whenever the benchmark may be saved.
    checkpoint: Callable[[], None] = lambda: None
    budget: Budget = field(default_factory=Budget)

    def audit(self) -> None:
        first = [position for position in self.schedule.positions if position < self.auditor.samples]
        if positions := [position for position in first if not self.auditor.has_seen(self.source.id_at(position))]:
            with self.progress.stage(f"Auditing {self.benchmark.task}", len(positions)) as advance:
                for number, position in enumerate(self.budget.preparing(positions), 1):
                    self.pool.retrying(partial(self._audit, position))
                    # The audit warms the processes up.
                    self.pool.cold = number < self.schedule.warm_up
                    advance()
                    self.checkpoint()

    def measure(self) -> None:
        done = {(row.pass_index, row.position) for row in self.benchmark.rows}
        self._round = -1
        self._stored_round = max((row.round for row in self.benchmark.rows), default=-1)
        for pass_index in itertools.count() if self.schedule.positions else ():
            visits = [visit for visit in self.schedule.visits(pass_index) if (pass_index, visit.position) not in done]
            if visits and (self._is_done(visits[0]) or not self._measure_pass(visits)):
                break
        self.benchmark.finished = True

    def _measure_pass(self, visits: list[Visit]) -> bool:
        """False if a rule cut it short."""
        title = f"Measuring {self.benchmark.task}" + (f", pass {n + 1}" if (n := visits[0].pass_index) else "")
        with self.progress.stage(title, len(visits)) as advance:
            for visit in visits:
                if visit is not visits[0] and self._is_done(visit):
                    if self._lacks_a_batch():
                        self._add_row(visit, last=True)
                    return False
                if visit.round != self._round or (self.schedule.rounds and self.budget.cuts_round()):
                    # A process has a small bias of its own, which fresh workers turn into noise that intervals see.
                    if self._round >= 0:
                        self.pool.renew()
                    self.budget.begin_round()
                    self._round = visit.round
                    self._stored_round = self._stored_round + 1
                self._add_row(visit, last=visit.number == len(self.schedule.positions) - 1)
                advance()
                self.checkpoint()
        return True

    def _is_done(self, visit: Visit) -> bool:
        answers = (stop(self.benchmark, visit) for stop in self.stops)
        done = not self.pool.placements or next(filter(None, answers), False)
        if not done and self.budget.ends(self.benchmark, 0 <= self._round != visit.round):
            done = Ending.BUDGET
        self.benchmark.ended_by = done if isinstance(done, Ending) else None
        return bool(done)

    def _lacks_a_batch(self) -> bool:
        """A Dataset's samples are collated once a batch is full, or with the one that is known to be the last."""
        collated = (len(attempt.stages_ns) > 2 for row in self.benchmark.rows for attempt in row.attempts)
        return self.benchmark.dataset.kind == DataKind.DATASET and not any(collated)

    def _add_row(self, visit: Visit, last: bool) -> None:
        if row := self.pool.retrying(partial(self._measure, visit, last)):
            self.benchmark.rows.append(row)

    def _load(self, position: int, pass_index: int = 0, number: int = 0) -> int:
        """Gives the sample's seed."""
        item = self.source[position]
        item.visit = number
        self.pool.load(item)
        return sample_seed(self.seed, item.id, pass_index)

    def _audit(self, position: int) -> None:
        self.auditor.audit(self.source.id_at(position), self._load(position))

    def _time(self, variants: list[int], seed: int, sketch: bool = False, collate: bool = False) -> dict[int, Timing]:
        """Where they run in a loop, the first sets its length for the others."""
        timings: dict[int, Timing] = {}
        for variant in variants:
            calls = next((timing.calls for timing in timings.values()), 0)
            timings |= self.pool.each([variant], "time", seed, sketch, collate, calls)
        for index, timing in timings.items():
            self.benchmark.note(timing.news, index)
        return timings

    def _measure(self, visit: Visit, last: bool) -> Row | None:
        for position in self.budget.preparing(self.schedule.positions[: self.schedule.warm_up * self.pool.cold]):
            self._time(list(self.pool.placements), self._load(position))
        self.pool.cold = False
        number = -1 if last else visit.pass_index * len(self.schedule.positions) + visit.number
        seed = self._load(visit.position, visit.pass_index, number)
        sample_id = self.source.id_at(visit.position)
        attempts = list[Attempt]()
        sketches = dict[int, Any]() if self.auditor.wants_sketches(sample_id) else None
        heats = self.schedule.order(self.benchmark.heats(self.pool.placements), visit)
        readings = [self._read(self.schedule.order(heat, visit), seed, attempts, sketches) for heat in heats]
        if not any(reading.attempts for reading in readings):
            return None
        row = Row(sample_id, visit.position, self.source.count_annotations(visit.position), tuple(attempts))
        row.pass_index = visit.pass_index
        row.round = self._stored_round
        row.node = self.node
        row.repeats = sum(one.repeats for one in readings)
        row.rechecks = sum(one.rechecks for one in readings)
        row.disturbed = any(reading.disturbed for reading in readings)
        self.auditor.screen(sample_id, seed, not visit.pass_index, sketches or {})
        return row

    def _read(self, order: list[int], seed: int, attempts: list[Attempt], sketches: dict[int, Any] | None) -> Reading:
        """One heat on the loaded sample. All of its attempts are added to `attempts`, and any sketches to those."""
        start = len(attempts)
        collated = dict[int, int]()

        def run_lap() -> Lap:
            """All variants run again, in the same order, so that the times stay paired and none runs after itself."""
            first = len(attempts) == start
            timings = self._time(order, seed, first and sketches is not None, first)
            if sketches is not None:
                sketches.update({index: timing.sketch for index, timing in timings.items() if timing.sketch})
            collated.update({index: one.collate_ns for index, one in timings.items() if one.collate_ns is not None})
            lap = {index: _attempt(index, timing, collated.get(index)) for index, timing in timings.items()}
            attempts.extend(lap.values())
            return lap

        reading = self.repeats.read(run_lap)
        for attempt in reading.attempts.values():
            attempt.used = True
        return reading


def _attempt(variant: int, timing: Timing, collate_ns: int | None) -> Attempt:
    collation = () if collate_ns is None else (collate_ns,)
    stages = () if timing.load_ns is None else (timing.load_ns, timing.other_ns, *collation)
    return Attempt(variant, tuple(timing.steps_ns), timing.lost_ns, False, tuple(timing.inner_ns), stages)
