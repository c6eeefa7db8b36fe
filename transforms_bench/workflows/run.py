"""A whole run of a study: samples, runners, the engine for each task, and saving along the way."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .. import __version__
from ..analysis.names import find_variant
from ..model.errors import InputError
from ..model.progress import Progress
from ..model.spec import Spec
from ..protocol.loop import Arm, Engine
from ..results.identity import continue_from
from ..results.schema import Benchmark, Dataset, Record, VariantInfo
from ..results.store import Saver, check_output, read_record, sole_writer
from ..runtime.remote import WorkerLost
from ..sources.sample_file import Samples
from ..study.schema import Scheduler, Study
from .interrupts import Interrupts
from .jobs import Job, open_jobs
from .runners import Runners, open_runners, start

# More work on a measured task. It calls the function whenever the record may be saved.
AfterTask = Callable[[Job, Benchmark, Callable[[], None]], None]


@dataclass
class Outcome:
    record: Record
    interrupted: bool
    saved_to: Path | None


def run_study(
    study: Study,
    progress: Progress,
    command: str = "",
    in_memory: Any = None,
    interrupts: Interrupts | None = None,
    after_task: AfterTask | None = None,
) -> Outcome:
    output = Path(study.output) if study.output else None
    if output:
        check_output(output, study.overwrite or study.resume)
    with sole_writer(output), open_jobs(study, progress) as jobs, open_runners(study, in_memory) as runners:
        earlier = read_record(output) if output and study.resume and output.exists() else None
        arms = [build_arms(job.spec, runners, study) for job in jobs]
        record = new_record(study, command, runners, jobs, arms)
        node = 0
        if earlier:
            record, node = continue_from(earlier, record, str(output))
        saver = Saver(record, output, progress)

        def between_samples() -> None:
            saver.save_if_due()
            if interrupts:
                interrupts.check()

        interrupted = False
        saver.save()
        try:
            for job, benchmark, (task_arms, _) in zip(jobs, record.benchmarks, arms, strict=True):
                if not benchmark.finished:
                    _select(runners, job.spec)
                    Engine(study, benchmark, job.samples, task_arms, node, progress, between_samples).run()
                if after_task:
                    after_task(job, benchmark, between_samples)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            saved_to = saver.save_at_last()
    return Outcome(record, interrupted, saved_to)


def _select(runners: Runners, spec: Spec) -> None:
    for runner in runners.values():
        try:
            runner.select(spec)
        except WorkerLost as lost:  # It was given up during the task before.
            start([lost.worker])


def build_arms(spec: Spec, runners: Runners, study: Study) -> tuple[list[Arm], str]:
    """The task's variants in every runner, and a digest of the user's code."""
    arms, digest = [], ""
    for interpreter, runner in runners.items():
        description = runner.select(spec)
        digest = digest or description["digest"]
        for index, fields in enumerate(description["variants"]):
            info = VariantInfo(**fields, local_name=fields["name"], interpreter=interpreter)
            if interpreter is not None:
                info.name = f"{info.name} @ {interpreter}"
                info.labels = {**info.labels, "interpreter": interpreter}
            arms.append(Arm(info, runner, index))
    find_variant(study.baseline, [arm.info.name for arm in arms], "--baseline", spec.name)
    if study.fail_on_regression and len(arms) < 2:
        raise InputError(f"--fail-on-regression: {spec.name} has one variant. Add another, or a second --python.")
    if study.control:
        # Code that has just run is faster. If only the baseline had a twin, it alone would gain from that.
        twins = [msgspec.structs.replace(arm.info, name=f"{arm.info.name} (control)", control=True) for arm in arms]
        arms += [Arm(twin, arm.runner, arm.index) for twin, arm in zip(twins, arms, strict=True)]
    names = [arm.info.name for arm in arms]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{spec.name} has two variants named {repeated[0]!r}. Rename one.")
    return arms, digest


def new_record(
    study: Study, command: str, runners: Runners, jobs: list[Job], arms: list[tuple[list[Arm], str]]
) -> Record:
    environments = {name: runner.environment(study.threads, study.device) for name, runner in runners.items()}
    full = [
        (f"--python {name}\n" if name else "") + runner.full_environment()
        for name, runner in runners.items()
        if study.full_env
    ]
    benchmarks = [
        Benchmark(
            task=job.spec.name,
            kind=job.spec.kind,
            digest=digest,
            dataset=_dataset(job.samples, study),
            variants=[arm.info for arm in task_arms],
            planned=len(study.shard_positions(len(job.samples))),
        )
        for job, (task_arms, digest) in zip(jobs, arms, strict=True)
    ]
    return Record(
        tool_version=__version__,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        command=command,
        # Set-up lines may hold secrets, and a result is passed around.
        study=msgspec.structs.replace(study, slurm=Scheduler()),
        task_paths=[job.spec.task for job in jobs],
        environment=next(iter(environments.values())),
        interpreters={name: environment for name, environment in environments.items() if name is not None},
        full_environment="\n\n".join(full) or None,
        benchmarks=benchmarks,
    )


def _dataset(samples: Samples, study: Study) -> Dataset:
    return Dataset(
        kind=samples.collection.kind,
        source=samples.collection.source,
        sample_file=str(samples.file.path.absolute()),
        fingerprint=samples.fingerprint(),
        size=len(samples),
        notes=samples.notes(study.samples_asked()),
    )
