"""What every workflow sets up: a study's tasks with their samples, and the runners that have their variants."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..model.enums import DataKind, RemarkKind
from ..model.errors import InputError
from ..model.ids import SETUP_LABEL, VariantId
from ..model.interfaces import Import, Positions, Progress, Remark, Runner, Source, WorkerLost
from ..model.spec import Spec
from ..model.tasks import KERNELS, built_in_tasks
from ..protocol.pool import Placement, RunnerPool
from ..results.schema import DataInfo, Failure, LeftOut, VariantInfo
from ..runtime.worker.remote import RemoteRunner, start
from ..sources.cache import open_samples
from ..sources.sample_file import SampleFile
from ..study.plan import fit_to_data, plan
from ..study.schema import Process, Study
from ..study.validate import refuse_data_options

MOST_VARIANTS = 512
# By the name of their --python; None is this process.
Runners = dict[str | None, Runner]


@dataclass
class Job:
    spec: Spec
    source: Source
    data: DataInfo
    # False where a sample cannot be fetched twice, as from a stream.
    repeatable: bool = True


@contextlib.contextmanager
def open_jobs(study: Study, progress: Progress, runners: Runners | None = None) -> Iterator[list[Job]]:
    """Only a runner can tell whether a user's variants have their own samples. Without one, they are taken not to."""
    specs = plan(study.what, study.process, study.data)
    first = next(iter((runners or {}).values()), None)
    own = {spec.name: first and spec.task not in built_in_tasks() and first.select(spec)["samples"] for spec in specs}
    kinds = [spec.kind for spec in specs if not own[spec.name]]
    with contextlib.ExitStack() as files:
        if kinds:
            file = files.enter_context(contextlib.closing(open_samples(study.data, kinds, progress)))
        else:
            refuse_data_options(study.data, specs[0].name)
        yield [_own_job(spec, found) if (found := own[spec.name]) else _job(spec, file, study) for spec in specs]


@contextlib.contextmanager
def open_study(study: Study, progress: Progress, in_memory: Any = None) -> Iterator[tuple[list[Job], Runners]]:
    with contextlib.ExitStack() as stack:
        # Where the data surely is the harness's own, a mistake in it shows before torch is imported.
        built_in = bool(study.what.tasks) and all(task in built_in_tasks() for task in study.what.tasks)
        jobs = stack.enter_context(open_jobs(study, progress)) if built_in else None
        runners = stack.enter_context(open_runners(study.process, in_memory))
        yield jobs or stack.enter_context(open_jobs(study, progress, runners)), runners


def _own_job(spec: Spec, samples: Any) -> Job:
    ids = samples["ids"]
    source = samples["source"]
    fingerprint = hashlib.sha256(ascii((samples["size"], ids)).encode()).hexdigest()[:16]
    return Job(
        spec,
        Positions(ids),
        DataInfo(DataKind.DATASET, source, "", fingerprint, len(ids), samples["notes"]),
        samples["repeatable"],
    )


def _job(spec: Spec, file: SampleFile, study: Study) -> Job:
    chosen = file.select(spec.kind, study.data.samples_asked(), spec.like_for_like, study.data.keep_mode)
    images = chosen.images
    drawn = chosen.collection
    fit_to_data(spec, drawn.has_masks)
    # A cached file was checked as it was opened.
    for position in study.measuring.positions(len(images)) if study.data.samples else ():
        images.verify(position)
    path = str(file.path.absolute())
    return Job(spec, images, DataInfo(drawn.kind, drawn.source, path, chosen.fingerprint, len(images), chosen.notes))


@contextlib.contextmanager
def open_runners(process: Process, in_memory: Any = None) -> Iterator[Runners]:
    if not process.python:
        from ..runtime.process.seeds import preserved_state
        from ..runtime.runner import LocalRunner

        with preserved_state(process.device), contextlib.closing(LocalRunner(process.time_limit, in_memory)) as bench:
            yield {None: bench}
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
    """A task's variants in every runner."""

    def __init__(self, spec: Spec, runners: Runners, twins: bool = False) -> None:
        self._spec = spec
        self._runners = runners
        self.variants: list[VariantInfo] = []
        self._placements: list[Placement] = []
        # What each runner noticed as it built them, by its first variant.
        self.news: dict[int, list[Remark | Import]] = {}
        self.left_out: list[LeftOut] = []
        own: dict[str, Any] = {}
        for build, runner in runners.items():
            description = runner.select(spec)
            if not description["variants"]:
                reasons = "; ".join(f"{name}: {why}" for name, why in description["left_out"].items())
                raise InputError(f"--only leaves nothing to time{f' in {build}' * bool(build)} ({reasons}). Name more.")
            self.digest: str = description["digest"]
            if (samples := description["samples"]) and samples["ids"] != own.setdefault("ids", samples["ids"]):
                raise InputError(
                    f"{spec.name} draws other samples with --python {build}. "
                    "Give its DataLoader no sampler, or a fixed one."
                )
            # Only between builds does it matter which copy of a module is used.
            shadows = ["{} from {}, not the installed {}".format(*one) for one in description["shadows"] if build]
            news = description["imports"] + [Remark(RemarkKind.SHADOW, shadow) for shadow in shadows]
            self.news[len(self.variants)] = news
            self.left_out += [LeftOut(name, why, build) for name, why in description["left_out"].items()]
            for index, fields in enumerate(description["variants"]):
                labels = fields["labels"] | ({"interpreter": build} if build else {})
                point = tuple(map(tuple, fields["id"].point))  # JSON has made lists of it.
                self.variants.append(VariantInfo(VariantId(fields["id"].name, point, build), labels, fields["steps"]))
                self._placements.append(Placement(runner, index))
        if len(self.variants) > MOST_VARIANTS and spec.task != KERNELS:
            raise InputError(
                f"{spec.name} has {len(self.variants):,} variants, past the limit of {MOST_VARIANTS:,}. Split it."
            )
        self.names = [str(variant.id) for variant in self.variants]
        if twins:
            # Code that has just run is faster. If only the baseline had a twin, it alone would gain from that.
            self.variants += [VariantInfo(replace(one.id, twin=True), one.labels, one.steps) for one in self.variants]
            self._placements *= 2
        printed = [str(variant.id) for variant in self.variants]
        if repeated := [name for name in printed if printed.count(name) > 1]:
            raise InputError(f"{spec.name} has two variants named {repeated[0]!r}. Rename one.")

    def refuse_setup(self, command: str) -> None:
        for variant in (one for one in self.variants if SETUP_LABEL in one.labels):
            raise InputError(
                f"{command} times all of a pipeline, but '{variant.id}' has set-up steps or a dtype. Make them steps."
            )

    def pool(self, failures: list[Failure], incidents: list[str]) -> RunnerPool:
        """Makes this task the runners' current one."""
        for runner in self._runners.values():
            try:
                runner.select(self._spec)
            except WorkerLost:  # It was given up during the task before.
                start([runner])
        return RunnerPool(dict(enumerate(self._placements)), start, failures, incidents)
