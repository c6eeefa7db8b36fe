"""What every workflow sets up: a study's tasks with their samples, and the runners that have their variants."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from ..model.enums import DataKind, RemarkKind
from ..model.errors import InputError
from ..model.ids import SETUP_LABEL, VariantId
from ..model.interfaces import OwnSamples, Positions, Progress, Remark, Runner, Source, VariantDescription, WorkerLost
from ..model.spec import Spec
from ..model.tasks import built_in_tasks
from ..protocol.pool import Placement, RunnerPool
from ..results.plan import in_groups, make_plan
from ..results.schema import Benchmark, DataInfo, Failure, LeftOut, VariantInfo
from ..runtime.worker.remote import RemoteRunner, start
from ..sources.cache import open_samples
from ..sources.sample_file import SampleFile
from ..study.schema import Process, Study
from ..study.specs import fit_to_data, make_specs
from ..study.validate import refuse_data_options

MOST_VARIANTS = 512
# By the name of their --python; None is this process.
Runners = dict[str | None, Runner]


@dataclass
class Job:
    """One task of a study, with its samples."""

    spec: Spec
    source: Source
    data: DataInfo
    # False where a sample cannot be fetched twice, as from a stream.
    repeatable: bool = True


@contextlib.contextmanager
def open_jobs(study: Study, progress: Progress, runners: Runners | None = None) -> Iterator[list[Job]]:
    """Only a runner can tell whether a user's variants have their own samples. Without one, they are taken not to."""
    specs = make_specs(study.what, study.process, study.data)
    jobs: dict[str, Job] = {}
    for spec in specs:
        if runners and spec.task not in built_in_tasks():
            samples = next(iter(runners.values())).select(spec).samples
            if samples:
                jobs[spec.name] = _job_on_own_samples(spec, samples)
    others = [spec for spec in specs if spec.name not in jobs]
    with contextlib.ExitStack() as files:
        if others:
            file = files.enter_context(contextlib.closing(open_samples(study.data, [s.kind for s in others], progress)))
            jobs |= {spec.name: _job_on_sample_file(spec, file, study) for spec in others}
        else:
            refuse_data_options(study.data, specs[0].name)
        yield [jobs[spec.name] for spec in specs]


@contextlib.contextmanager
def open_study(study: Study, progress: Progress, in_memory: Any = None) -> Iterator[tuple[list[Job], Runners]]:
    with contextlib.ExitStack() as stack:
        # Where the data surely is the harness's own, a mistake in it shows before torch is imported.
        built_in = bool(study.what.tasks) and all(task in built_in_tasks() for task in study.what.tasks)
        jobs = stack.enter_context(open_jobs(study, progress)) if built_in else None
        runners = stack.enter_context(open_runners(study.process, in_memory))
        yield jobs or stack.enter_context(open_jobs(study, progress, runners)), runners


def _job_on_own_samples(spec: Spec, samples: OwnSamples) -> Job:
    fingerprint = hashlib.sha256(ascii((samples.size, samples.ids)).encode()).hexdigest()[:16]
    data = DataInfo(DataKind.DATASET, samples.source, "", fingerprint, len(samples.ids), samples.notes)
    return Job(spec, Positions(list(samples.ids)), data, samples.repeatable)


def _job_on_sample_file(spec: Spec, file: SampleFile, study: Study) -> Job:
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
def open_runners(process: Process, in_memory: Any = None) -> Iterator[Runners]:
    if not process.python:
        from ..runtime.process.seeds import preserved_state
        from ..runtime.runner import LocalRunner

        with preserved_state(process.device):
            runner = LocalRunner(process.time_limit, in_memory)
            try:
                yield {None: runner}
            finally:
                runner.restore_objects()
        return
    workers: list[Any] = [RemoteRunner(name, path, process.time_limit) for name, path in process.python.items()]
    try:
        start(workers)
        yield {worker.name: worker for worker in workers}
    except WorkerLost as lost:  # While measuring, the pool handles this itself.
        raise InputError(f"--python {lost.build}: {lost}. Check that the pipeline loads there.") from None
    finally:
        for worker in workers:
            worker.stop()


class TaskVariants:
    """A task's variants in every runner, and where each of them runs."""

    def __init__(self, job: Job, runners: Runners, twins: bool = False) -> None:
        self._job = job
        self._runners = runners
        self._descriptions = {build: runner.select(job.spec) for build, runner in runners.items()}
        self._check_descriptions()
        self.variants: list[VariantInfo] = []
        self._placements: list[Placement] = []
        for build, description in self._descriptions.items():
            for index, variant in enumerate(description.variants):
                self.variants.append(_variant_info(variant, build))
                self._placements.append(Placement(runners[build], index))
        largest = max(map(len, in_groups(self.variants, range(len(self.variants)))))
        if largest > MOST_VARIANTS:
            raise InputError(
                f"{job.spec.name} has {largest:,} variants, past the limit of {MOST_VARIANTS:,}. Split it."
            )
        self.names = [str(variant.id) for variant in self.variants]
        if twins:
            # Code that has just run is faster. If only the baseline had a twin, it alone would gain from that.
            self.variants += [structs.replace(one, id=replace(one.id, twin=True)) for one in self.variants]
            self._placements *= 2
        printed = Counter(str(variant.id) for variant in self.variants)
        if repeated := [name for name, count in printed.items() if count > 1]:
            raise InputError(f"{job.spec.name} has two variants named {repeated[0]!r}. Rename one.")

    def _check_descriptions(self) -> None:
        first = next(iter(self._descriptions.values()))
        for build, description in self._descriptions.items():
            if not description.variants:
                where = f" in {build}" if build else ""
                reasons = "; ".join(f"{name}: {why}" for name, why in description.left_out.items())
                raise InputError(f"--only leaves nothing to time{where} ({reasons}). Name more.")
            if description.samples and first.samples and description.samples.ids != first.samples.ids:
                raise InputError(
                    f"{self._job.spec.name} draws other samples with --python {build}. "
                    "Give its DataLoader no sampler, or a fixed one."
                )

    def new_benchmark(self, planned: int) -> Benchmark:
        """With nothing measured yet, but with what each runner noticed as it built the variants."""
        spec = self._job.spec
        data = self._job.data
        digest = next(iter(self._descriptions.values())).digest
        plan = make_plan(self.variants, data.kind)
        benchmark = Benchmark(spec.name, spec.kind, digest, data, planned, plan=plan, variants=self.variants)
        builds = [variant.id.build for variant in self.variants]
        for build, description in self._descriptions.items():
            first_variant = builds.index(build)
            benchmark.add_imports(description.imports, first_variant)
            benchmark.left_out += [LeftOut(name, why, build) for name, why in description.left_out.items()]
            if build:  # Only between builds does it matter which copy of a module is used.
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

    def pool(self, failures: list[Failure], incidents: list[str]) -> RunnerPool:
        """Makes this task the runners' current one."""
        for runner in self._runners.values():
            try:
                runner.select(self._job.spec)
            except WorkerLost:  # It was given up during the task before.
                start([runner])
        return RunnerPool(dict(enumerate(self._placements)), start, failures, incidents)


def _variant_info(variant: VariantDescription, build: str | None) -> VariantInfo:
    point = tuple((axis, value) for axis, value in variant.id.point)  # From a worker, it arrives as lists.
    labels = variant.labels | ({"interpreter": build} if build else {})
    return VariantInfo(VariantId(variant.id.name, point, build), labels, variant.steps, variant.group)
