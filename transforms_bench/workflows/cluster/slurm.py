"""Submitting to Slurm through submitit, and asking it how jobs are doing."""

import math
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import submitit

from ...model.errors import InputError
from ...study.schema import Study
from .folder import Folder, ShardJob

_TIME = re.compile(r"(?:([0-9]+)-)?([0-9]+)(?::([0-9]+))?(?::([0-9]+))?")
# These would break the array, its logs or its requeueing, or run a shard twice at once.
_RESERVED = ("array", "output", "error", "signal", "nodes", "ntasks", "ntasks-per-node", "wrap", "wait", "no-requeue")
_MOST_TIMEOUTS = 100


class RunShard:
    """What a job runs: the ordinary command, which saves on SIGTERM and resumes."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self, command: list[str]) -> None:
        # Slurm sends its warning of the time limit to every process, but it is meant for submitit.
        self._child = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
        if status := self._child.wait():
            if status < 0:
                print(f"error: the shard was killed ({signal.strsignal(-status)})", file=sys.stderr)
            sys.exit(status if status > 0 else 128 - status)

    def checkpoint(self, command: list[str]) -> submitit.helpers.DelayedSubmission:
        """Without this method submitit would not requeue a job that runs out of time."""
        if self._child:
            self._child.terminate()
        return submitit.helpers.DelayedSubmission(RunShard(), command)


class _Preview(submitit.SlurmExecutor):
    """Writes the batch script, also on a machine without Slurm."""

    @classmethod
    def affinity(cls) -> int:
        return 1

    def script(self) -> str:
        return self._make_submission_file_text(self._submitit_command_str, "")


def minutes(time: str) -> int:
    """From sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if match := _TIME.fullmatch(time.strip()):
        days, *rest = match.groups()
        numbers = [int(part) for part in rest if part]
        units = (60, 1, 1 / 60) if days or len(numbers) == 3 else (1, 1 / 60)
        if total := int(days or 0) * 1440 + sum(number * unit for number, unit in zip(numbers, units, strict=False)):
            return math.ceil(round(total, 6))
    raise InputError(f"--time {time}: give minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, above 0.")


def parameters(study: Study, folder: Folder) -> dict[str, Any]:
    options = study.slurm
    extra = {name.lstrip("-").replace("_", "-"): value for name, value in options.sbatch.items() if value is not False}
    for name in extra:
        if name in _RESERVED or not re.fullmatch("[a-z][a-z0-9-]+", name):
            raise InputError(f"--sbatch {name}: give a long option of sbatch, other than {', '.join(_RESERVED)}.")
    named = {key: getattr(options, key) for key in ("partition", "account", "constraint", "mem")}
    for name, value in (named | extra).items():
        if not str(value).isprintable():
            raise InputError(f"the scheduler option {name} has a line break or control character. Remove it.")
    if re.search(r"""[%'"\\\n]""", str(folder.path)):
        raise InputError(f"--folder {folder.path}: Slurm misreads % ' \" and \\ in a path. Choose another.")
    cpus = options.cpus or max(study.process.threads)
    return named | {
        "job_name": "transforms_bench",
        "time": minutes(str(extra.pop("time", options.time))),
        "cpus_per_task": cpus,
        "gpus_per_node": options.gpus or (1 if study.process.device == "cuda" else None),
        "exclusive": options.exclusive or None,
        "array_parallelism": options.array_parallelism or options.shards,
        "setup": options.setup or None,
        # Some clusters reject submitit's default.
        "wckey": None,
        "signal_delay_s": 30,
        "stderr_to_stdout": True,
        # Since Slurm 22.05, srun does not inherit this from the job.
        "srun_args": [f"--cpus-per-task={extra.get('cpus-per-task', cpus)}"],
        "additional_parameters": {"requeue": True, **extra},
    }


def preview(study: Study, folder: Folder, count: int) -> str:
    executor = _Preview(folder.logs)
    executor.update_parameters(**parameters(study, folder))
    executor.parameters["map_count"] = count if count > 1 else None
    return executor.script()


def require_slurm() -> None:
    for program in ("srun", "sbatch", "squeue"):
        if not shutil.which(program):
            raise InputError(
                f"Slurm's {program} is not on PATH. Submit from a cluster's login node, or use --executor local "
                "to run the shards here, one after the other."
            )


def submit_array(study: Study, folder: Folder, commands: list[list[str]]) -> list[ShardJob]:
    # Not AutoExecutor, which without Slurm would run all the jobs here, at once.
    executor = submitit.SlurmExecutor(folder.logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(**parameters(study, folder))
    try:
        jobs = executor.map_array(RunShard(), commands)
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError, OSError) as error:
        said = "\n".join(dict.fromkeys(str(error).strip().splitlines()))
        raise InputError(f"Slurm refused the job: {said}\nCheck the scheduler options, and submit again.") from None
    return [ShardJob("slurm", job.job_id, Path(job.paths.stdout).name) for job in jobs]


def queue(job_ids: list[str]) -> dict[str, tuple[str, str]]:
    """The state and reason of each job that Slurm still knows. squeue, since not every cluster has sacct."""
    if not job_ids:
        return {}
    arrays = ",".join(sorted({job_id.partition("_")[0] for job_id in job_ids}))
    command = ["squeue", "--noheader", "--array", "--states=all", f"--jobs={arrays}", "--format=%i|%T|%r"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot ask Slurm about the jobs: {error}. Try again on the cluster's login node.") from None
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise InputError(f"cannot ask Slurm about the jobs: {answer.stderr.strip()}. Try again later.")
    rows = [line.strip().split("|", 2) for line in answer.stdout.splitlines() if line.count("|") >= 2]
    return {job_id: (state, reason) for job_id, state, reason in rows}
