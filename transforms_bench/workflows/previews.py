"""Running a few of a result's samples again, to show what each variant returns."""

import contextlib
import os
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import InputError
from ..model.spec import IN_MEMORY
from ..protocol.order import sample_seed
from ..render.pictures import Gallery, Picture, draw_sample
from ..results.schema import Benchmark, Record
from ..runtime.pipelines.neighbours import digest_of
from ..runtime.timer import StepFailed
from ..sources.sample_file import SampleFile, Samples
from ..study.plan import fit_to_data, plan
from .runners import Runner, open_runners

# For the whole page, which must stay small.
_MOST_PICTURES = 60


def galleries(record: Record, in_memory: Any = None) -> dict[str, Gallery]:
    found = {}
    for benchmark, task in zip(record.benchmarks, record.task_paths, strict=True):
        if benchmark.rows and benchmark.surviving():
            try:
                found[benchmark.task] = _gallery(record, benchmark, task, in_memory)
            except (InputError, StepFailed) as error:
                found[benchmark.task] = Gallery({}, f"No samples are shown: {error}")
    return found


def _gallery(record: Record, benchmark: Benchmark, task: str, in_memory: Any) -> Gallery:
    study = msgspec.structs.replace(record.study, tasks=[path for path in record.task_paths if path])
    _check_replayable(record, benchmark, task, in_memory)
    with contextlib.closing(SampleFile(Path(benchmark.dataset.sample_file))) as file:
        samples = Samples(file, benchmark.kind, study.num_samples, study.like_for_like)
        if samples.fingerprint() != benchmark.dataset.fingerprint:
            raise InputError("the sample file has changed since the run.")
        spec = next(spec for spec in plan(study) if spec.task == task)
        fit_to_data(spec, samples.collection.has_masks)
        with open_runners(study, in_memory) as runners:
            runner = runners[None]
            built = runner.select(spec)
            measured = [variant.name for variant in benchmark.variants if not variant.control]
            if built["digest"] != benchmark.digest or [variant["name"] for variant in built["variants"]] != measured:
                raise InputError("the pipelines have changed since the run.")
            room = _MOST_PICTURES // len(record.benchmarks)
            shown = [index for index in benchmark.surviving() if index < len(measured)][: max(room, 1)]
            pictures = {}
            for position in _telling_positions(benchmark)[: min(max(room // len(shown or [0]), 1), 3)]:
                runner.load(sample := samples[position])
                seed = sample_seed(study.seed, sample.id)
                pictures[str(sample.id)] = [one for i in shown for one in _picture(runner, i, measured[i], seed)]
            version = runner.environment(study.threads, study.device)["torchvision"]
    note = "Run again from the same seeds. Boxes are blue and masks orange; grey is where masks reach past the image."
    if benchmark.kind == "classification":
        note = "Run again from the same seeds, with values stretched to fit the screen."
    if version != record.environment.get("torchvision"):
        note += f" They are made with torchvision {version}, not with the version that was timed."
    return Gallery(pictures, note)


def _check_replayable(record: Record, benchmark: Benchmark, task: str, in_memory: Any) -> None:
    if record.study.python:
        raise InputError("the variants ran in other interpreters.")
    if not os.path.isfile(benchmark.dataset.sample_file):
        raise InputError("the sample file is not on this machine.")
    if task == IN_MEMORY and not record.study.variants and in_memory is None:
        raise InputError("the variants were passed in from Python.")
    # A report runs no file but the very one that was measured.
    for path, other in zip(record.task_paths, record.benchmarks, strict=True):
        if path.lower().endswith(".py") and not (os.path.isfile(path) and other.digest == digest_of(path)):
            raise InputError(f"{other.task} has moved or changed since the run.")


def _telling_positions(benchmark: Benchmark) -> list[int]:
    """First the samples on which the audit saw the most."""
    seen = {audited.sample_id: len(audited.observations) for audited in benchmark.audit}
    rows = sorted(
        (row for row in benchmark.rows if not row.pass_index), key=lambda row: -min(seen.get(row.sample_id, 0), 2)
    )
    return [row.position for row in rows]


def _picture(runner: Runner, index: int, name: str, seed: int) -> list[Picture]:
    snapshot = runner.snapshot(index, seed)
    return [] if snapshot.image is None else [draw_sample(name, snapshot.image, snapshot.boxes, snapshot.mask_plane)]
