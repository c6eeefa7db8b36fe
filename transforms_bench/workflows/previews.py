"""Pictures of what each variant returns: those that the run saved, or on request new ones from its pipelines."""

import os

from ..model.enums import DataKind, Kind
from ..model.errors import InputError
from ..model.ids import SampleId, sample_seed
from ..model.interfaces import Progress, Runner, StepFailed
from ..model.spec import IN_MEMORY, is_user_file
from ..render.blocks import Gallery, Picture
from ..render.pictures import MOST_PICTURES, data_uri, draw_output
from ..results.schema import Benchmark, Record
from ..runtime.user_files.neighbours import digest_with_neighbours
from .jobs import Job, TaskVariants, open_jobs, open_runners

_MOST_SAMPLES = 3
# For each sample, a JPEG from each variant.
Drawn = dict[SampleId, dict[int, bytes]]


def galleries_of(record: Record, replay: bool) -> dict[str, Gallery]:
    return _replayed_galleries(record) if replay else _saved_galleries(record)


def _saved_galleries(record: Record) -> dict[str, Gallery]:
    found = {}
    for benchmark in record.benchmarks:
        if drawn := {audited.sample_id: audited.pictures for audited in benchmark.audit if audited.pictures}:
            found[benchmark.task] = _gallery(benchmark, drawn, "As the run's audit saw them.")
        elif benchmark.rows:
            note = "The result holds no pictures. `report --replay` makes them, by running the code that it names."
            found[benchmark.task] = Gallery({}, note)
    return found


def _replayed_galleries(record: Record) -> dict[str, Gallery]:
    tasks = [path for path in record.task_paths if path]
    file = record.benchmarks[0].dataset.sample_file
    study = record.study.replace(tasks=tasks, samples=file)
    found = {}
    study.data.num_samples = record.study.data.samples_asked()
    try:
        _check_replayable(record)
        with open_jobs(study, Progress()) as jobs, open_runners(study, Progress()) as (runner,):
            version = runner.environment([], "cpu")["torchvision"]
            for job, benchmark in zip(jobs, record.benchmarks, strict=True):
                drawn = _replay(record, benchmark, job, runner)
                found[benchmark.task] = _gallery(
                    benchmark, drawn, f"Run again from the same seeds, with torchvision {version}."
                )
    except (InputError, StepFailed) as error:
        return {one.task: Gallery({}, f"No samples are shown: {error}") for one in record.benchmarks} | found
    return found


def _gallery(benchmark: Benchmark, drawn: Drawn, origin: str) -> Gallery:
    names = benchmark.names()
    samples = {
        str(sample_id): [Picture(names[index], data_uri("image/jpeg", jpeg)) for index, jpeg in pictures.items()]
        for sample_id, pictures in drawn.items()
    }
    if benchmark.kind == Kind.CLASSIFICATION:
        return Gallery(samples, f"{origin} Values are stretched to fit the screen.")
    return Gallery(samples, f"{origin} Boxes are blue and masks orange; grey is where masks reach past the image.")


def _replay(record: Record, benchmark: Benchmark, job: Job, runner: Runner) -> Drawn:
    if job.data.fingerprint != benchmark.dataset.fingerprint:
        raise InputError("the sample file has changed since the run.")
    names = TaskVariants(job, [runner]).names
    if names != [str(variant.id) for variant in benchmark.variants if not variant.id.twin]:
        raise InputError("the pipelines have changed since the run.")
    room = MOST_PICTURES // len(record.benchmarks)
    shown = [index for index in benchmark.surviving() if index < len(names)][: max(room, 1)]
    drawn = {}
    count = min(max(room // max(len(shown), 1), 1), _MOST_SAMPLES)
    for position in _telling_positions(benchmark, len(job.source))[:count]:
        item = job.source[position]
        runner.load(item)
        pictures = {n: draw_output(runner.snapshot(n, sample_seed(record.study.data.seed, item.id))) for n in shown}
        drawn[item.id] = {index: jpeg for index, jpeg in pictures.items() if jpeg}
    return drawn


def _check_replayable(record: Record) -> None:
    if any(benchmark.dataset.kind == DataKind.DATASET for benchmark in record.benchmarks):
        raise InputError("the samples are those of a Dataset.")
    if record.study.process.builds():
        raise InputError("the variants ran in other interpreters.")
    if not os.path.isfile(record.benchmarks[0].dataset.sample_file):
        raise InputError("the sample file is not on this machine.")
    if IN_MEMORY in record.task_paths and not record.study.what.variants:
        raise InputError("the variants were passed in from Python.")
    # Even when asked to, a report runs no file but the very one that was measured.
    for path, benchmark in zip(record.task_paths, record.benchmarks, strict=True):
        if is_user_file(path) and not (os.path.isfile(path) and benchmark.digest == digest_with_neighbours(path)):
            raise InputError(f"{benchmark.task} has moved or changed since the run.")


def _telling_positions(benchmark: Benchmark, count: int) -> list[int]:
    """First the samples on which the audit saw the most."""
    seen = {audited.sample_id: len(audited.observations) for audited in benchmark.audit}
    rows = [row for row in benchmark.rows if not row.pass_index and row.position < count]
    return [row.position for row in sorted(rows, key=lambda row: -min(seen.get(row.sample_id, 0), 2))]
