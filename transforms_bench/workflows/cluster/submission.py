"""Giving each missing shard a job, and waiting for them."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import filelock

from ...model.errors import InputError, reason
from ...model.interfaces import Progress
from ...sources.locks import locked
from ...study.schema import Study
from ...study.specs import make_specs
from . import slurm
from .folder import REMEDY, Folder, LocalProcess, ShardJob, Submission
from .freeze import prepare_folder
from .sbatch import sbatch_environment, sbatch_options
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
        slurm.slurm_script(study, folder, options.shards)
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
    return f"{slurm.slurm_script(study, folder, count)}\n{note}"


def submit(study: Study, folder: Folder, progress: Progress) -> None:
    if study.slurm.executor == "slurm":
        slurm.require_slurm()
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
        jobs = slurm.submit_array(study, folder, len(commands))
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
