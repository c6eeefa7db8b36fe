"""Running a few of a result's samples again, to show what each variant returns."""

import os
from typing import Any

from ..model.enums import Kind
from ..model.errors import InputError
from ..model.ids import sample_seed
from ..model.interfaces import Progress, Runner, StepFailed
from ..model.spec import IN_MEMORY, is_user_file
from ..render.pictures import Gallery, draw_sample
from ..results.schema import Benchmark, Record
from ..runtime.pipelines.neighbours import digest_of
from .jobs import Cast, Job, open_jobs, open_runners

# For the whole page, which must stay small.
_MOST_PICTURES = 60


def galleries(record: Record, in_memory: Any = None) -> dict[str, Gallery]:
    wanted = [benchmark.task for benchmark in record.benchmarks if benchmark.rows and benchmark.surviving()]
    tasks, file = [path for path in record.task_paths if path], record.benchmarks[0].dataset.sample_file
    study, found = record.study.replace(tasks=tasks, samples=file), {}
    study.data.num_samples = record.study.data.samples_asked()
    try:
        _check_replayable(record, in_memory)
        with open_jobs(study, Progress()) as jobs, open_runners(study.process, in_memory) as runners:
            for job, benchmark in zip(jobs, record.benchmarks, strict=True):
                if benchmark.task in wanted:
                    found[benchmark.task] = _gallery(record, benchmark, job, runners[None])
    except (InputError, StepFailed) as error:
        return {task: Gallery({}, f"No samples are shown: {error}") for task in wanted} | found
    return found


def _gallery(record: Record, benchmark: Benchmark, job: Job, runner: Runner) -> Gallery:
    if job.data.fingerprint != benchmark.dataset.fingerprint:
        raise InputError("the sample file has changed since the run.")
    names = Cast(job.spec, {None: runner}).names
    if names != [str(variant.id) for variant in benchmark.variants if not variant.id.twin]:
        raise InputError("the pipelines have changed since the run.")
    room = _MOST_PICTURES // len(record.benchmarks)
    shown = [index for index in benchmark.surviving() if index < len(names)][: max(room, 1)]
    pictures = {}
    for position in _telling_positions(benchmark)[: min(max(room // len(shown or [0]), 1), 3)]:
        runner.load(item := job.source[position])
        taken = {names[n]: runner.snapshot(n, sample_seed(record.study.data.seed, item.id)) for n in shown}
        images = {name: one for name, one in taken.items() if one.image is not None}
        pictures[str(item.id)] = [draw_sample(n, one.image, one.boxes, one.mask_plane) for n, one in images.items()]
    note = "Run again from the same seeds. Boxes are blue and masks orange; grey is where masks reach past the image."
    if benchmark.kind == Kind.CLASSIFICATION:
        note = "Run again from the same seeds, with values stretched to fit the screen."
    if (version := runner.environment([], "cpu")["torchvision"]) != record.environment.get("torchvision"):
        note += f" They are made with torchvision {version}, not with the version that was timed."
    return Gallery(pictures, note)


def _check_replayable(record: Record, in_memory: Any) -> None:
    if record.study.process.python:
        raise InputError("the variants ran in other interpreters.")
    if not os.path.isfile(record.benchmarks[0].dataset.sample_file):
        raise InputError("the sample file is not on this machine.")
    if IN_MEMORY in record.task_paths and not record.study.what.variants and in_memory is None:
        raise InputError("the variants were passed in from Python.")
    # A report runs no file but the very one that was measured.
    for path, benchmark in zip(record.task_paths, record.benchmarks, strict=True):
        if is_user_file(path) and not (os.path.isfile(path) and benchmark.digest == digest_of(path)):
            raise InputError(f"{benchmark.task} has moved or changed since the run.")


def _telling_positions(benchmark: Benchmark) -> list[int]:
    """First the samples on which the audit saw the most."""
    seen = {audited.sample_id: len(audited.observations) for audited in benchmark.audit}
    rows = [row for row in benchmark.rows if not row.pass_index]
    return [row.position for row in sorted(rows, key=lambda row: -min(seen.get(row.sample_id, 0), 2))]
