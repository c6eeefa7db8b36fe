"""Copying all that a study needs into its folder, so that later edits cannot reach queued jobs."""

import os
import shutil
from pathlib import Path

import msgspec

from ...model.errors import InputError
from ...model.files import atomic_write, copy_file
from ...model.progress import Progress
from ...runtime.pipelines.neighbours import digest_of, with_neighbours
from ...runtime.remote import find_interpreter
from ...study.file import dump_study, resolve_study
from ...study.schema import MEASUREMENT_FIELDS, SOURCE_FIELDS, Study
from ..jobs import Job, open_jobs
from ..run import build_arms
from ..runners import open_runners
from .folder import REMEDY, Folder, Submission


def prepare_folder(study: Study, folder: Folder, progress: Progress) -> Submission:
    """Freeze the study; or if the folder has one, check that this is the same."""
    shards = study.slurm.shards or 1
    python = {name: find_interpreter(name, path) for name, path in study.python.items()}
    study = msgspec.structs.replace(study, python=python)
    with open_jobs(study, progress) as jobs:
        if (fewest := min(len(job.samples) for job in jobs)) < shards:
            raise InputError(f"--shards {shards} is more than the {fewest:,} samples. Use fewer shards.")
        identity = _identity(study, jobs)
        if folder.record.exists():
            submission = folder.read()
            if differing := [name for name, value in submission.identity.items() if identity.get(name) != value]:
                raise InputError(
                    f"{folder.given} holds another study: it differs in {', '.join(differing)}. Choose another "
                    f"--folder, or go on with the frozen study: {folder.resubmit_command()}"
                )
            return submission
        copy_file(jobs[0].samples.file.path, folder.samples, REMEDY)
    _write_study(study, folder)
    _try_building(folder)
    folder.write(submission := Submission(shards, identity))
    return submission


def _identity(study: Study, jobs: list[Job]) -> dict[str, str]:
    identity = {field: msgspec.json.encode(getattr(study, field)).decode() for field in MEASUREMENT_FIELDS}
    return identity | {
        "shards": str(study.slurm.shards),
        "tasks": ascii([job.spec.name for job in jobs]),
        "samples": " ".join(job.samples.fingerprint() for job in jobs),
        "code": " ".join(digest_of(task) for task in study.tasks if task.lower().endswith(".py")),
    }


def _write_study(study: Study, folder: Folder) -> None:
    shutil.rmtree(folder.code, ignore_errors=True)
    tasks = list(study.tasks)
    for number, task in enumerate(study.tasks):
        if task.lower().endswith(".py"):
            main, *neighbours = with_neighbours(Path(task))
            place = folder.code / str(number)
            copy_file(main, place / Path(task).name, REMEDY)
            for source in neighbours:
                copy_file(source, place / source.relative_to(main.parent), REMEDY)
            tasks[number] = os.path.relpath(place / Path(task).name, folder.path)
    changes = dict.fromkeys((*SOURCE_FIELDS, "cache_dir", "output")) | {"synthetic": False, "overwrite": False}
    changes |= {"samples": folder.samples.name, "tasks": tasks, "format": "text"}
    frozen = msgspec.structs.replace(study, **changes, slurm=msgspec.structs.replace(study.slurm, folder="."))
    with atomic_write(folder.study, REMEDY) as file:
        file.write(dump_study(frozen))


def _try_building(folder: Folder) -> None:
    """A mistake shows now, not after hours in the queue. The GPU is left to the nodes."""
    study = resolve_study([str(folder.study)], {"device": "cpu"})
    try:
        with open_jobs(study, Progress()) as jobs, open_runners(study) as runners:
            for job in jobs:
                build_arms(job.spec, runners, study)
    except InputError as error:
        hint = (
            "\nThis is the folder's copy, which has only the .py files that it imports. Give others an absolute path."
        )
        raise InputError(f"{error}{hint if str(folder.code) in str(error) else ''}") from None
