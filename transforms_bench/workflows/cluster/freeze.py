"""Copying all that a study needs into its folder, so that later edits cannot reach queued jobs."""

import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...model.errors import InputError
from ...model.files import atomic_write, copy_file
from ...model.interfaces import Progress
from ...model.spec import IN_MEMORY, is_user_file
from ...model.tasks import task_digest
from ...results.merge import partial_merge, refuse_shard
from ...results.schema import DataInfo
from ...results.store import check_output
from ...runtime.user_files.neighbours import digest_with_neighbours, with_neighbours
from ...runtime.worker.interpreter import find_interpreter
from ...study.file import dump_study, resolve_study
from ...study.schema import SOURCE_FIELDS, Study
from ..jobs import open_jobs, open_runners
from ..run import checked_variants
from .folder import REMEDY, Folder, Submission


class _Task(NamedTuple):
    """A task, with what must stay the same between its shards."""

    name: str
    data: DataInfo
    code_digest: str


def prepare_folder(study: Study, folder: Folder, progress: Progress) -> Submission:
    """Freeze the study; or if the folder has one, check that this is the same."""
    shards = study.slurm.shards or 1
    python = {name: find_interpreter(name, path) for name, path in study.process.python.items()}
    study = study.replace(python=python)
    with open_jobs(study, progress) as jobs:
        fewest = min(len(job.source) for job in jobs)
        if fewest < shards:
            raise InputError(f"--shards {shards} is more than the {fewest:,} samples. Use fewer shards.")
        tasks = [_Task(job.spec.name, job.data, _code_digest(job.spec.task)) for job in jobs]
        identity = _identity(study, shards, tasks)
        if output := study.saving.output:
            refuse_shard(Path(output))
            overwrite = study.saving.overwrite or _partial_merge_identity(Path(output)) == identity
            check_output(Path(output), overwrite)
        if folder.record.exists():
            submission = folder.read()
            # An option that came after the folder was made had its default there.
            frozen = _measured(Study()) | submission.identity
            differing = [name for name, value in frozen.items() if identity.get(name) != value]
            if not differing:
                return submission
            # A submit that was killed or refused before it had a job holds no claim on the folder.
            if submission.jobs or folder.shard_result(0).parent.exists() or _is_frozen_in(study, folder):
                raise InputError(
                    f"{folder.given} holds another study: it differs in {', '.join(differing)}. Choose another "
                    f"--folder, or go on with the frozen study: {folder.resubmit_command()}"
                )
            folder.record.unlink()
        copy_file(Path(jobs[0].data.sample_file), folder.samples, REMEDY)
    _write_study(study, folder)
    _try_building(folder)
    submission = Submission(shards, identity)
    folder.write(submission)
    return submission


def _code_digest(task: str) -> str:
    if task == IN_MEMORY:
        return ""
    return digest_with_neighbours(task) if is_user_file(task) else task_digest(task)


def _is_frozen_in(study: Study, folder: Folder) -> bool:
    """Freezing it again would delete the code that it names."""
    return any(Path(task).resolve().is_relative_to(folder.code.resolve()) for task in study.what.tasks)


def _measured(study: Study) -> dict[str, str]:
    return {name: msgspec.json.encode(value).decode() for name, value in study.measured().items()}


def _identity(study: Study, shards: int, tasks: list[_Task]) -> dict[str, str]:
    return _measured(study) | {
        "shards": str(shards),
        "tasks": ascii([task.name for task in tasks]),
        "samples": " ".join(task.data.fingerprint for task in tasks),
        "code": " ".join(task.code_digest for task in tasks if task.code_digest),
    }


def _partial_merge_identity(path: Path) -> dict[str, str] | None:
    record = partial_merge(path)
    if record is None:
        return None
    tasks = [_Task(benchmark.task, benchmark.dataset, benchmark.digest) for benchmark in record.benchmarks]
    return _identity(record.study, record.shard_count, tasks)


def _write_study(study: Study, folder: Folder) -> None:
    shutil.rmtree(folder.code, ignore_errors=True)
    tasks = list(study.what.tasks)
    for number, task in enumerate(study.what.tasks):
        if is_user_file(task):
            main, *neighbours = with_neighbours(Path(task))
            place = folder.code / str(number)
            copy_file(main, place / Path(task).name, REMEDY)
            for source in neighbours:
                copy_file(source, place / source.relative_to(main.parent), REMEDY)
            tasks[number] = os.path.relpath(place / Path(task).name, folder.path)
    changes: dict[str, Any] = dict.fromkeys(SOURCE_FIELDS)
    changes |= {
        "tasks": tasks,
        "samples": folder.samples.name,
        "synthetic": False,
        "cache_dir": None,
        "output": None,
        "overwrite": False,
        "format": "text",
        "brief": False,
        "verbose": False,
        "slurm": study.values()["slurm"] | {"folder": "."},
    }
    frozen = study.replace(**changes)
    with atomic_write(folder.study, REMEDY) as file:
        file.write(dump_study(frozen))


def _try_building(folder: Folder) -> None:
    """A mistake shows now, not after hours in the queue. The GPU is left to the nodes."""
    study = resolve_study([str(folder.study)], {"device": "cpu"})
    try:
        with open_jobs(study, Progress()) as jobs, open_runners(study, Progress()) as runners:
            for job in jobs:
                if runners[0].select(job.spec).draw:
                    raise InputError(
                        f"submit cannot freeze the data of {job.spec.name}'s Datasets. "
                        "Use --shard I/N in a batch script of your own."
                    )
                checked_variants(job, runners, study)
    except InputError as error:
        hint = ""
        if str(folder.code) in str(error):
            hint = "\nThis is the folder's copy, with only the .py files that it imports. Give others an absolute path."
        raise InputError(f"{error}{hint}") from None
