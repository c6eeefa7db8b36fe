"""The one measuring loop: every variant on each sample, in a balanced order, from the same seed."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ..analysis.audit import audit_sample
from ..analysis.comparisons import widest_interval
from ..model.errors import InputError
from ..model.progress import Progress
from ..model.sample import Sample
from ..results.schema import Benchmark, Failure, Row, VariantInfo
from ..runtime.remote import Worker, WorkerLost
from ..runtime.timer import StepFailed, Timing
from ..study.schema import Study
from ..workflows.runners import Runner, start
from .order import balanced_order, sample_seed

T = TypeVar("T")

WARM_UP_SAMPLES = 5
MAX_ATTEMPTS = 4
# A measurement is disturbed when it lost more than both of these.
LOST_SHARE, LOST_NS = 0.02, 200_000
# A worker that is lost this often is given up.
MAX_LOSSES = 8


class SampleSource(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, position: int) -> Sample: ...
    def count_annotations(self, position: int) -> int: ...


@dataclass
class Arm:
    """One variant in one runner."""

    info: VariantInfo
    runner: Runner
    index: int
    losses: int = 0


class _StartOver(Exception):
    """A worker was replaced, so the sample at hand must begin again."""


def is_disturbed(timing: Timing) -> bool:
    return timing.lost_ns > max(LOST_NS, LOST_SHARE * sum(timing.times_ns))


class Engine:
    """Fills in `benchmark`, leaving out the samples that it already holds."""

    def __init__(
        self,
        study: Study,
        benchmark: Benchmark,
        samples: SampleSource,
        arms: list[Arm],
        node: int = 0,
        progress: Progress | None = None,
        between_samples: Callable[[], None] = lambda: None,
    ) -> None:
        self._study, self._benchmark, self._samples, self._arms = study, benchmark, samples, arms
        self._node, self._progress, self._between_samples = node, progress or Progress(), between_samples
        self._positions = study.shard_positions(len(samples))
        self._failed = {failure.variant for failure in benchmark.failures}
        self._round = max((row.round for row in benchmark.rows), default=-1) + 1
        self._losses: dict[str, int] = {}
        self._cold = True

    def run(self) -> None:
        self._audit()
        study, rows = self._study, self._benchmark.rows
        for pass_index in range(study.max_passes if study.precision else 1):
            begun = bool(rows) and rows[-1].pass_index >= pass_index
            if pass_index and not begun and widest_interval(self._benchmark, study) * 100 <= (study.precision or 0):
                break
            self._measure_pass(pass_index)
        self._benchmark.finished = True

    def _live(self) -> list[Arm]:
        return [arm for arm in self._arms if arm.info.name not in self._failed]

    def _audit(self) -> None:
        audit = self._benchmark.audit
        positions = [position for position in self._positions if position < self._study.audit_samples][len(audit) :]
        if not positions:
            return
        with self._progress.stage(f"Auditing {self._benchmark.task}", len(positions)) as advance:
            for position in positions:
                self._with_live_workers(self._audit_sample, position)
                advance()
                self._between_samples()

    def _audit_sample(self, position: int) -> None:
        sample = self._load(position)
        arms = [arm for arm in self._live() if not arm.info.control]
        taken = self._each(arms, sample, 0, lambda arm, seed: arm.runner.snapshot(arm.index, seed))
        snapshots = [(arm.info, taken[arm.info.name]) for arm in arms if arm.info.name in taken]
        self._benchmark.audit.append(audit_sample(sample.id, snapshots))

    def _measure_pass(self, pass_index: int) -> None:
        done = {row.position for row in self._benchmark.rows if row.pass_index == pass_index}
        turns = [turn for turn, position in enumerate(self._positions) if position not in done]
        if not turns:
            return
        rounds = self._study.rounds if self._study.python else 1
        title = f"Measuring {self._benchmark.task}" + (f", pass {pass_index + 1}" if pass_index else "")
        with self._progress.stage(title, len(turns)) as advance:
            for _, stretch in itertools.groupby(turns, lambda turn: turn * rounds // len(self._positions)):
                self._begin_round()
                for turn in stretch:
                    if not self._live():
                        return
                    self._with_live_workers(lambda turn: self._measure_sample(turn, pass_index), turn)
                    advance()
                    self._between_samples()

    def _begin_round(self) -> None:
        """A process has a small bias of its own, which fresh workers turn into noise that the intervals can see."""
        rows = self._benchmark.rows
        if self._study.python and rows and rows[-1].round == self._round:
            self._round += 1
            self._restart(dict.fromkeys(arm.runner for arm in self._live()))

    def _measure_sample(self, turn: int, pass_index: int) -> None:
        if self._cold:
            for position in self._positions[:WARM_UP_SAMPLES]:
                self._each(self._live(), self._load(position), 0, _time)
            self._cold = False
        position = self._positions[turn]
        sample = self._load(position)
        salt = f"{self._study.seed}/{self._study.shard_numbers()[0]}/{pass_index}"
        order = [self._arms[index] for index in balanced_order(len(self._arms), turn, salt)]
        kept: dict[str, Timing] = {}
        attempts, disturbed = 0, True
        while disturbed and attempts < MAX_ATTEMPTS:
            attempts += 1
            # All variants run again, in the same order, so that the times stay paired and none runs after itself.
            for name, timing in self._each(order, sample, pass_index, _time).items():
                # Chosen by lost time alone, never by being faster.
                if name not in kept or not is_disturbed(timing) or _less_disturbed(timing, kept[name]):
                    kept[name] = timing
            kept = {name: timing for name, timing in kept.items() if name not in self._failed}
            disturbed = any(map(is_disturbed, kept.values()))
        if kept:
            times = [kept[arm.info.name].times_ns if arm.info.name in kept else None for arm in self._arms]
            annotations = self._samples.count_annotations(position)
            row = Row(sample.id, position, pass_index, annotations, times, self._round, self._node, attempts, disturbed)
            self._benchmark.rows.append(row)

    def _load(self, position: int) -> Sample:
        sample = self._samples[position]
        for runner in dict.fromkeys(arm.runner for arm in self._live()):
            try:
                runner.load(sample)
            except WorkerLost as lost:
                self._replace(lost, sample)
        return sample

    def _each(self, arms: list[Arm], sample: Sample, pass_index: int, call: Callable[[Arm, int], T]) -> dict[str, T]:
        seed = sample_seed(self._study.seed, sample.id, pass_index)
        values = {}
        for arm in arms:
            if arm.info.name in self._failed:
                continue
            try:
                values[arm.info.name] = call(arm, seed)
            except StepFailed as failure:
                self._retire(arm, Failure(arm.info.name, failure.message, failure.step, sample.id, seed))
            except WorkerLost as lost:
                # One death or silence may come from outside; a second on the same variant is that variant's doing.
                arm.losses += 1
                if arm.losses > 1:
                    self._retire(arm, Failure(arm.info.name, str(lost), None, sample.id, seed))
                self._replace(lost, sample)
        return values

    def _with_live_workers(self, work: Callable[[int], None], argument: int) -> None:
        while True:
            try:
                return work(argument)
            except _StartOver:
                continue

    def _replace(self, lost: WorkerLost, sample: Sample) -> None:
        name = lost.worker.name
        self._benchmark.incidents.append(f"--python {name}, sample {sample.id}: {lost}")
        self._losses[name] = self._losses.get(name, 0) + 1
        lost.worker.stop()
        if self._losses[name] >= MAX_LOSSES:
            self._retire_runner(lost.worker, f"its worker was lost {MAX_LOSSES} times; last, {lost}")
        elif any(arm.runner is lost.worker for arm in self._live()):
            self._restart([lost.worker])
        raise _StartOver

    def _restart(self, runners: Iterable[Runner]) -> None:
        workers = [runner for runner in runners if isinstance(runner, Worker)]
        self._cold = True
        try:
            start(workers)
        except InputError:
            for worker in workers:
                try:
                    start([worker])
                except InputError as error:
                    self._retire_runner(worker, str(error))

    def _retire_runner(self, runner: Runner, message: str) -> None:
        for arm in self._live():
            if arm.runner is runner:
                self._retire(arm, Failure(arm.info.name, message))

    def _retire(self, arm: Arm, failure: Failure) -> None:
        self._failed.add(arm.info.name)
        self._benchmark.failures.append(failure)


def _time(arm: Arm, seed: int) -> Timing:
    return arm.runner.time(arm.index, seed)


def _less_disturbed(new: Timing, old: Timing) -> bool:
    return is_disturbed(old) and new.lost_ns < old.lost_ns
