"""Submitting to Slurm, with submitit's batch script and requeueing, and asking it how jobs are doing."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable

import submitit
from submitit.core.utils import JobPaths, temporary_save_path

from ...model.errors import SHELLS_SIGNAL_OFFSET, InputError
from ...study.schema import Study
from .folder import INTERRUPTED_STATUS, Folder, ShardJob
from .sbatch import plain_environment, sbatch_environment, sbatch_options

_MOST_TIMEOUTS = 100
# How long before its time limit a job is warned.
_WARNING_S = 30
_SQUEUE_TIMEOUT_S = 120
# Each has two groups: the job's id, and its cluster.
_ANSWERS = (
    r"Submitted batch job ([0-9]+)(?: on cluster (\S+))?",
    # With --parsable.
    r"(?m)^([0-9]+)(?:;(\S+))?\s*$",
    # As a site's wrapper may word it.
    r"job ([0-9]+)()",
)


class RunShard:
    """What a job runs: the ordinary command, which saves on SIGTERM and resumes."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self, command: list[str]) -> None:
        # Slurm sends its warning of the time limit to every process, but it is meant for submitit.
        self._child = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
        status = self._child.wait()
        if status in (INTERRUPTED_STATUS, -signal.SIGTERM) and _is_in_grace_time():
            # Slurm counts a job that ends in its grace time as failed. On this signal, submitit requeues it.
            signal.raise_signal(signal.SIGUSR2)
        if status < 0:
            print(f"error: the shard was killed ({signal.strsignal(-status)})", file=sys.stderr)
            sys.exit(SHELLS_SIGNAL_OFFSET - status)
        if status > 0:
            sys.exit(status)

    def checkpoint(self, command: list[str]) -> submitit.helpers.DelayedSubmission:
        """Without this method submitit would not requeue a job that runs out of time."""
        if self._child:
            self._child.terminate()
        return submitit.helpers.DelayedSubmission(RunShard(), command)


def _is_in_grace_time() -> bool:
    """Whether this job was pre-empted, but Slurm has not ended it yet."""
    answer = _squeue(f"--jobs={submitit.JobEnvironment().job_id}", "--Format=State,PreemptTime")
    return bool(re.match(r"\s*RUNNING\s+[0-9]", answer))


class _ScriptWriter(submitit.SlurmExecutor):
    """Gives submitit's batch script without submitting it, also on a machine without Slurm."""

    @classmethod
    def affinity(cls) -> int:
        return 1

    def script(self, count: int) -> str:
        self.parameters["map_count"] = count if count > 1 else None
        return self._make_submission_file_text(self._submitit_command_str, "")


def batch_script(study: Study, folder: Folder, count: int) -> str:
    options = sbatch_options(study)
    if re.search(r"""[%'"\\\n]""", str(folder.path)):
        raise InputError(f"--folder {folder.path}: Slurm misreads % ' \" and \\ in a path. Choose another.")
    # Without a count, srun starts a task on every CPU of a whole node. Some sites export nothing to a step.
    step = ["--ntasks=1", "--export=ALL"]
    # Since Slurm 22.05, srun does not inherit this from the job.
    if "cpus-per-task" in options:
        step.append(f"--cpus-per-task={options['cpus-per-task']}")
    writer = _ScriptWriter(folder.logs)
    writer.update_parameters(
        # submitit's defaults would stand beside ours, and some clusters reject its wckey.
        job_name=None,
        wckey=None,
        additional_parameters=options,
        array_parallelism=study.slurm.array_parallelism or count,
        setup=study.slurm.setup or None,
        signal_delay_s=_WARNING_S,
        stderr_to_stdout=True,
        srun_args=step,
    )
    return writer.script(count)


def require_slurm() -> None:
    for program in ("srun", "sbatch", "squeue"):
        if not shutil.which(program):
            raise InputError(
                f"Slurm's {program} is not on PATH. Submit from a cluster's login node, or use --executor local "
                "to run the shards here, one after the other."
            )


def submit_array(study: Study, folder: Folder, count: int) -> list[ShardJob]:
    """The jobs run nothing until `release` gives them their commands.

    submitit's own call of sbatch takes no environment, and reads neither --parsable nor the cluster's name.
    """
    options = sbatch_options(study)
    script = folder.logs / "submission.sh"
    script.write_bytes(os.fsencode(batch_script(study, folder, count)))
    environment, _ = sbatch_environment(options)
    answer = subprocess.run(["sbatch", script], env=environment, capture_output=True, text=True, errors="replace")
    submitted = _submitted_job(answer.stdout)
    if answer.returncode or not submitted:
        lines = (answer.stderr + answer.stdout).strip().splitlines()
        said = "\n".join(dict.fromkeys(lines))
        raise InputError(f"Slurm refused the job: {said}\nCheck the scheduler options, and submit again.")
    array, cluster = submitted
    script.replace(folder.logs / f"{array}_submission.sh")
    ids = [f"{array}_{number}" for number in range(count)] if count > 1 else [array]
    where = cluster or str(options.get("clusters", ""))
    return [
        ShardJob(executor="slurm", id=job_id, log=JobPaths(folder.logs, job_id).stdout.name, cluster=where)
        for job_id in ids
    ]


def _submitted_job(answer: str) -> tuple[str, str] | None:
    """The id and the cluster that sbatch names last."""
    for form in _ANSWERS:
        if found := re.findall(form, answer):
            job_id, cluster = found[-1]
            return job_id, cluster
    return None


def release(study: Study, folder: Folder, jobs: list[ShardJob], commands: Iterable[list[str]]) -> None:
    """A job waits a minute for its file, and fails without it."""
    minutes = int(sbatch_options(study)["time"])
    for job, command in zip(jobs, commands, strict=True):
        task = submitit.helpers.DelayedSubmission(RunShard(), command)
        task.set_timeout(minutes, _MOST_TIMEOUTS)
        with temporary_save_path(JobPaths(folder.logs, job.id).submitted_pickle) as scratch:
            task.dump(scratch)


def queue(jobs: list[ShardJob]) -> dict[tuple[str, str], tuple[str, str]]:
    """The state and reason of each job that Slurm still knows, by its cluster and id."""
    states = {}
    for cluster in sorted({job.cluster for job in jobs}):
        arrays = ",".join(sorted({job.id.partition("_")[0] for job in jobs if job.cluster == cluster}))
        where = [f"--clusters={cluster}"] if cluster else []
        for line in _squeue(*where, f"--jobs={arrays}", "--format=%i|%T|%r").splitlines():
            if line.count("|") >= 2:
                job_id, state, reason = line.strip().split("|", 2)
                states[cluster, job_id] = state, reason
    return states


def _squeue(*options: str) -> str:
    """squeue, since not every cluster has sacct."""
    command = ["squeue", "--noheader", "--array", "--states=all", *options]
    try:
        answer = subprocess.run(
            command,
            env=plain_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SQUEUE_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot ask Slurm about the jobs: {error}. Try again on the cluster's login node.") from None
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise InputError(f"cannot ask Slurm about the jobs: {answer.stderr.strip()}. Try again later.")
    return answer.stdout
