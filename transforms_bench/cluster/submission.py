"""Giving each missing shard a job, and waiting for them.

The first `submit` copies the study, its samples and its code into the folder. A later one checks that it is the same
study, and starts only the shards that are neither done nor queued.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import msgspec

from ..bench.jobs import open_jobs, open_runners
from ..bench.run import checked_variants
from ..bench.workers import find_interpreter
from ..data.storage import locked
from ..options.schema import SOURCE_FIELDS, Study
from ..options.study import dump_study, make_specs, resolve_study
from ..results.merge import partial_merge, refuse_shard
from ..results.schema import DataInfo
from ..results.store import check_output
from ..runtime.model.files import atomic_write, copy_file
from ..runtime.model.messages import Progress
from ..runtime.model.names import InputError, reason
from ..runtime.model.tasks import IN_MEMORY, is_user_file, task_digest
from ..runtime.user_code import digest_with_neighbours, with_neighbours
from .folder import REMEDY, Folder, LocalProcess, ShardJob, Submission
from .slurm import require_slurm, sbatch_environment, sbatch_options, slurm_script, submit_array
from .states import ShardState, StateReader, tally

_LOCAL_POLL_S = 0.2
# The pause between two questions to Slurm grows from the first to the longest.
_FIRST_POLL_S = 1.0
_POLL_GROWTH = 1.1
_LONGEST_POLL_S = 30.0
# A controller that is restarting is waited for, this many times in a row.
_MOST_POLL_ERRORS = 10


def check_scheduler(study: Study, progress: Progress) -> Folder:
    options = study.slurm
    if options.shards is None or not options.folder:
        raise InputError("submit needs --shards N and --folder DIR, as flags or in the study's [slurm] table.")
    # The plan and the script are made for their checks alone, so that bad options are refused before any work.
    make_specs(study.what, study.process, study.data)
    folder = Folder(Path(options.folder))
    if options.executor == "slurm":
        slurm_script(study, folder, options.shards)
        _, notes = sbatch_environment(sbatch_options(study))
        for note in notes:
            progress.say(f"note: {note}")
    return folder


def batch_script(study: Study, folder: Folder) -> str:
    count = study.slurm.shards or 1
    commands = [shlex.join(folder.shard_command(index, count)) for index in range(count)]
    if study.slurm.executor == "local":
        return "#!/bin/bash\n" + "".join(f"{command}\n" for command in commands)
    note = f"# Each task runs its own shard, as the first does:\n# {commands[0]}\n"
    return f"{slurm_script(study, folder, count)}\n{note}"


def submit(study: Study, folder: Folder, progress: Progress) -> None:
    if study.slurm.executor == "slurm":
        require_slurm()
    try:
        folder.logs.mkdir(parents=True, exist_ok=True)
        with locked(folder.path / "submission.lock"):
            submission = prepare_folder(study, folder, progress)
            _submit_missing(study, folder, submission, progress)
    except filelock.Timeout:
        raise InputError(f"another submit is at work in {folder.given}. See: {folder.status_command()}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder.given}: {reason(error)}. {REMEDY}") from None


def _submit_missing(study: Study, folder: Folder, submission: Submission, progress: Progress) -> None:
    _wait_for_local_shards(submission, progress)
    shards = StateReader(folder).read()
    commands = {one.index: folder.shard_command(one.index, len(shards)) for one in shards if one.needs_a_job}
    if not commands:
        progress.say(f"No shard is missing: {tally(shards)}.")
    elif study.slurm.executor == "slurm":
        jobs = submit_array(study, folder, len(commands))
        # A job finds its shard by its id, which another cluster may have given out before.
        ids = {job.id for job in jobs}
        submission.jobs = {index: job for index, job in submission.jobs.items() if job.id not in ids}
        submission.jobs.update(zip(commands, jobs, strict=True))
        folder.write(submission)
        array = jobs[0].id.partition("_")[0]
        progress.say(f"Submitted {len(jobs)} of {len(shards)} shards as job {array}.")
    else:
        with progress.stage(f"Running {len(commands)} of {len(shards)} shards", len(commands)) as advance:
            _run_here(commands, folder, submission, advance)


def _wait_for_local_shards(submission: Submission, progress: Progress) -> None:
    """A killed submit leaves its shard running, and another beside it would disturb its times."""
    for index, job in submission.jobs.items():
        if job.process and job.process.is_alive():
            progress.say(
                f"Waiting for shard {index}, which an earlier submit left running as process {job.process.id}."
            )
            while job.process.is_alive():
                time.sleep(_LOCAL_POLL_S)


def _run_here(
    commands: dict[int, list[str]], folder: Folder, submission: Submission, advance: Callable[[], object]
) -> None:
    me = LocalProcess.of(os.getpid())
    jobs = {
        index: ShardJob(executor="local", id=str(me.id), log=f"local-{me.id}_{index}.log", process=me)
        for index in commands
    }
    submission.jobs.update(jobs)
    try:
        for index, job in jobs.items():
            with (
                open(folder.logs / job.log, "wb") as log,
                subprocess.Popen(commands[index], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as child,
            ):
                try:
                    job.process = LocalProcess.of(child.pid)
                    folder.write(submission)
                    job.exit_status = child.wait()
                finally:
                    child.terminate()
                    child.wait()
            advance()
    finally:
        for job in jobs.values():
            job.process = None
        folder.write(submission)


def wait(folder: Folder, progress: Progress) -> None:
    reader = StateReader(folder)
    said = ""
    pause = _FIRST_POLL_S
    errors = 0
    try:
        while True:
            try:
                shards = reader.read()
                errors = 0
            except InputError:
                errors += 1
                if errors >= _MOST_POLL_ERRORS:
                    raise
            else:
                if tally(shards) != said:
                    said = tally(shards)
                    progress.say(f"Shards: {said}")
                if all(shard.state in (ShardState.DONE, ShardState.FAILED) for shard in shards):
                    return
            time.sleep(pause)
            pause = min(pause * _POLL_GROWTH, _LONGEST_POLL_S)
    except KeyboardInterrupt:
        progress.say(f"The jobs go on. To follow them: {folder.status_command()}")
        raise


# --- Copying all that a study needs into its folder, so that later edits cannot reach queued jobs.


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
