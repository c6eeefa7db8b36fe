"""What every command sets up: a study's tasks with their samples, and the runners that have their variants.

A job is one task with its source of samples. That is a sample file, unless the variants are Datasets, which only a
runner can tell. A runner is this process, another interpreter or a user's script. `TaskVariants` then lists the
variants of all runners in one order, which is that of the result.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..data.cache import open_samples
from ..data.sample_file import SampleFile
from ..options.commands import DATASET, check_options
from ..options.schema import Study
from ..options.study import fit_to_data, make_specs, refuse_data_options
from ..results.schema import Against, Benchmark, DataInfo, Environment, Failure, LeftOut, in_groups, make_plan
from ..runtime.against import Side
from ..runtime.model.files import digest
from ..runtime.model.messages import OwnLoader, Positions, Progress, Remark, Runner, Source, VariantInfo, WorkerLost
from ..runtime.model.names import SETUP_LABEL, DataKind, InputError, RemarkKind
from ..runtime.model.tasks import Draw, TaskSpec, agree, built_in_tasks
from ..runtime.process import importing_libraries
from .commands import commands_of
from .scripts import ScriptRunner
from .workers import InterpreterRunner, Placement, RunnerPool, start

MOST_VARIANTS = 512
# This process alone; or one for each --python, or for each script in each --python.
Runners = list[Runner]


class Checkout(Protocol):
    """The two sides of --against, which `builds/` makes."""

    sides: dict[str, Side]
    against: Against

    def variables_of(self, build: str) -> dict[str, str]:
        """All of a worker's environment."""

    def verify(self, against: Against, has_run: bool) -> None:
        """It raises InputError unless each side has loaded its own code."""


@dataclass
class Job:
    """One task of a study, with its samples."""

    spec: TaskSpec
    source: Source
    data: DataInfo
    # False where a sample cannot be fetched twice, as from a stream.
    repeatable: bool = True
    # How many samples a position has on average. Some Datasets are measured by whole batches.
    position_samples: float = 1

    def positions_for(self, samples: int) -> int:
        return math.ceil(samples / self.position_samples)


@contextlib.contextmanager
def open_jobs(
    study: Study, progress: Progress, runners: Runners | None = None, whole_batches: bool = True, observes: bool = False
) -> Iterator[list[Job]]:
    """Only a runner can tell whether a user's variants have their own samples. Without one, they are taken not to."""
    specs = make_specs(study.what, study.process, study.data)
    jobs: dict[str, Job] = {}
    for spec in specs:
        spec.whole_batches = whole_batches
        if runners and spec.task not in built_in_tasks() and runners[0].select(spec).draw:
            check_options(study, DATASET, f"{spec.name} has Datasets, which are timed as they are, and so")
            # Processes that start again for each round must find the same steps. Without an audit, no call is untimed.
            if observes and len(runners) == 1 and study.measuring.audit_samples:
                _observe_steps(spec, runners[0])
            jobs[spec.name] = job_on_own_samples(spec, runners)
    others = [spec for spec in specs if spec.name not in jobs]
    with contextlib.ExitStack() as files:
        if others:
            file = files.enter_context(contextlib.closing(open_samples(study.data, [s.kind for s in others], progress)))
            jobs |= {spec.name: _job_on_sample_file(spec, file, study) for spec in others}
        else:
            refuse_data_options(study.data, specs[0].name)
        yield [jobs[spec.name] for spec in specs]


@contextlib.contextmanager
def open_study(
    study: Study,
    progress: Progress,
    in_memory: Any = None,
    whole_batches: bool = True,
    observes: bool = False,
    checkout: Checkout | None = None,
) -> Iterator[tuple[list[Job], Runners]]:
    with contextlib.ExitStack() as stack:
        # Where the data surely is the harness's own, a mistake in it shows before torch is imported.
        built_in = bool(study.what.tasks) and all(task in built_in_tasks() for task in study.what.tasks)
        jobs = stack.enter_context(open_jobs(study, progress)) if built_in else None
        runners = stack.enter_context(open_runners(study, progress, in_memory, checkout))
        yield jobs or stack.enter_context(open_jobs(study, progress, runners, whole_batches, observes)), runners


def _observe_steps(spec: TaskSpec, runner: Runner) -> None:
    """A sample that ends its process is left to the run, which says so."""
    spec.observes_steps = True
    try:
        runner.select(spec)
    except WorkerLost:
        spec.observes_steps = False
        _select_or_restart(spec, runner)


def _select_or_restart(spec: TaskSpec, runner: Runner) -> None:
    try:
        runner.select(spec)
    except WorkerLost:
        start([runner])


def job_on_own_samples(spec: TaskSpec, runners: Runners) -> Job:
    draws = [draw for runner in runners if (draw := runner.select(spec).draw)]
    draw = draws[0]
    if len(draws) > 1:
        draw = spec.draw = _agreed_between_processes(draws, spec)
    notes = list(draw.notes)
    if spec.decoders:
        notes.append("--decoders takes the place of the Dataset's own loader, and of all else that it does.")
    ids = draw.ids()
    fingerprint = digest(ascii((draw.size, ids)).encode())
    data = DataInfo(DataKind.DATASET, draw.source, "", fingerprint, len(ids), notes)
    # A script's loaders are the same in each --python.
    by_script = {loaders.script: loaders for runner in reversed(runners) if (loaders := runner.script_loaders)}
    data.loaders = list(reversed(by_script.values()))
    return Job(spec, Positions(list(ids)), data, not draw.is_stream, draw.row_samples())


def _agreed_between_processes(draws: list[Draw], spec: TaskSpec) -> Draw:
    try:
        draw = agree(draws)
    except InputError as error:
        raise InputError(f"{spec.name}: {error}") from None
    # Functions in two processes cannot be compared, but what they return can.
    draw.audits_batches = spec.script and any(one.has_own_collate for one in draws)
    return draw


def _job_on_sample_file(spec: TaskSpec, file: SampleFile, study: Study) -> Job:
    chosen = file.select(spec.kind, study.data.samples_asked(), spec.like_for_like, study.data.keep_mode)
    images = chosen.images
    fit_to_data(spec, chosen.collection.has_masks)
    if study.data.samples:  # A cached file was checked as it was opened.
        for position in study.measuring.positions(len(images)):
            images.verify(position)
    data = DataInfo(
        chosen.collection.kind,
        chosen.collection.source,
        sample_file=str(file.path.absolute()),
        fingerprint=chosen.fingerprint,
        size=len(images),
        notes=chosen.notes,
        converted_share=chosen.converted_share,
        flat_share=chosen.flat_share,
    )
    return Job(spec, images, data)


@contextlib.contextmanager
def open_runners(
    study: Study, progress: Progress, in_memory: Any = None, checkout: Checkout | None = None
) -> Iterator[Runners]:
    process = study.process
    sides = checkout.sides if checkout else {}
    workers: list[Any]
    if study.what.runs_script():
        workers = [ScriptRunner(command, study, progress) for command in commands_of(study, sides)]
        progress.say(
            "The script's own set-up really runs: what it downloads, writes or logs before it trains, it does."
        )
    elif process.builds():
        workers = [
            InterpreterRunner(
                name, path, process.time_limit, sides.get(name), checkout.variables_of(name) if checkout else None
            )
            for name, path in process.builds().items()
        ]
    else:
        with importing_libraries():
            from ..runtime.runner import LocalRunner
            from ..runtime.state import preserved_state

        with preserved_state(process.device), contextlib.closing(LocalRunner(process.time_limit, in_memory)) as runner:
            yield [runner]
        return
    with contextlib.ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.stop)
        try:
            start(workers)
            yield workers
        except WorkerLost as lost:  # While measuring, the pool handles this itself.
            raise InputError(f"{lost.title}: {lost}. Check that the pipeline loads there.") from None


def environments_of(runners: Runners, threads: list[int], device: str) -> tuple[Environment, dict[str, Environment]]:
    """That of the first runner, and that of each --python."""
    by_build = {runner.build: runner.environment(threads, device) for runner in runners}
    return by_build[runners[0].build], {build: found for build, found in by_build.items() if build is not None}


class TaskVariants:
    """A task's variants in every runner, and where each of them runs."""

    def __init__(self, job: Job, runners: Runners, twins: bool = False) -> None:
        self._job = job
        self._descriptions = {runner: runner.select(job.spec) for runner in runners}
        self._check_descriptions()
        self.variants: list[VariantInfo] = []
        self.placements: list[Placement] = []
        self.own_loaders: list[OwnLoader | None] = []
        for runner, description in self._descriptions.items():
            self.own_loaders += description.own_loaders
            for index, variant in enumerate(description.variants):
                labels = variant.labels | ({"interpreter": runner.build} if runner.build else {})
                self.variants.append(replace(variant, id=replace(variant.id, build=runner.build), labels=labels))
                self.placements.append(Placement(runner, index))
        largest = max(map(len, in_groups(self.variants, range(len(self.variants)))))
        if largest > MOST_VARIANTS:
            raise InputError(
                f"{job.spec.name} has {largest:,} variants, past the limit of {MOST_VARIANTS:,}. Split it."
            )
        self.names = [str(variant.id) for variant in self.variants]
        if twins:
            # Code that has just run is faster. If only the baseline had a twin, it alone would gain from that.
            self.variants += [replace(one, id=replace(one.id, twin=True)) for one in self.variants]
            self.placements *= 2
        printed = Counter(str(variant.id) for variant in self.variants)
        if repeated := [name for name, count in printed.items() if count > 1]:
            raise InputError(f"{job.spec.name} has two variants named {repeated[0]!r}. Rename one.")

    def _check_descriptions(self) -> None:
        for runner, description in self._descriptions.items():
            if not description.variants:
                where = f" in {runner.build}" if runner.build else ""
                reasons = "; ".join(f"{name}: {why}" for name, why in description.left_out.items())
                raise InputError(f"--only leaves nothing to time{where} ({reasons}). Name more.")

    def new_benchmark(self, planned: int) -> Benchmark:
        """With nothing measured yet, but with what each runner noticed as it built the variants."""
        spec = self._job.spec
        data = self._job.data
        first_build = self.variants[0].id.build
        digests = [found.digest for runner, found in self._descriptions.items() if runner.build == first_build]
        plan = make_plan(self.variants, data.kind)
        plan.has_several_scripts = len(data.loaders) > 1
        benchmark = Benchmark(spec.name, spec.kind, "+".join(digests), data, planned, plan=plan, variants=self.variants)
        runners = [placement.runner for placement in self.placements]
        for runner, description in self._descriptions.items():
            first_variant = runners.index(runner)
            benchmark.add_imports(description.imports, first_variant)
            benchmark.left_out += [LeftOut(name, why, runner.build) for name, why in description.left_out.items()]
            # Only between environments does it matter which copy of a module is used.
            if runner.build and not runner.side:
                shadows = [
                    f"{name} from {own}, not the installed {hidden}" for name, own, hidden in description.shadows
                ]
                benchmark.add_remarks([Remark(RemarkKind.SHADOW, shadow) for shadow in shadows], first_variant)
        return benchmark

    def refuse_setup(self, command: str) -> None:
        for variant in self.variants:
            if SETUP_LABEL in variant.labels:
                problem = f"'{variant.id}' has set-up steps or a dtype"
                raise InputError(f"{command} times all of a pipeline, but {problem}. Make them steps.")

    def select(self) -> None:
        """Makes this task the runners' current one. One that has been lost starts again."""
        for runner in self._descriptions:
            _select_or_restart(self._job.spec, runner)

    def pool(self, failures: list[Failure], incidents: list[str]) -> RunnerPool:
        self.select()
        return RunnerPool(dict(enumerate(self.placements)), start, failures, incidents)
