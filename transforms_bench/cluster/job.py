"""What a Slurm job runs: `python -m transforms_bench.cluster.job FOLDER`.

It finds its own id in the folder's submission, and runs that shard as the ordinary command, which saves on SIGTERM and
resumes. So a job that the folder does not know, since `submit` was killed too early, runs nothing. When Slurm warns of
the time limit, or pre-empts it with a grace time, it has itself requeued.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from ..runtime.model.names import SHELLS_SIGNAL_OFFSET, InputError
from .folder import INTERRUPTED_STATUS, Folder
from .slurm import plain_environment, squeue

_MOST_RESTARTS = 100
_LONGEST_WAIT_S = 60
_LONGEST_SAVE_S = 15
_TICK_S = 0.5


def run_job(folder: Folder) -> int:
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job_id = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    command = _command_of(job_id, folder)
    # Slurm signals every process of the job. The warning is meant for this one, and the others for the shard.
    warnings: list[int] = []
    signal.signal(signal.SIGUSR2, lambda number, _: warnings.append(number))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    shard = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN))
    while (status := shard.poll()) is None and not warnings:
        time.sleep(_TICK_S)
    if status is None:
        # The shard saves first, since a site may leave it no time once it is requeued.
        shard.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            shard.wait(_LONGEST_SAVE_S)
        _requeue(job_id)
        return INTERRUPTED_STATUS
    # Slurm counts a job that ends in its grace time as failed.
    if status in (INTERRUPTED_STATUS, -signal.SIGTERM) and (_is_in_grace_time(job_id) or warnings):
        _requeue(job_id)
    if status < 0:
        print(f"error: the shard was killed ({signal.strsignal(-status)})", file=sys.stderr)
        return SHELLS_SIGNAL_OFFSET - status
    return status


def _command_of(job_id: str, folder: Folder) -> list[str]:
    """A job may start before `submit` has noted it, or before this node sees that."""
    for _ in range(_LONGEST_WAIT_S):
        with contextlib.suppress(InputError):
            submission = folder.read()
            for index, job in submission.jobs.items():
                if (job.executor, job.id) == ("slurm", job_id):
                    return folder.shard_command(index, submission.shards)
        time.sleep(1)
    raise InputError(f"{folder.record} does not list job {job_id}. Run submit again.")


def _requeue(job_id: str) -> None:
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= _MOST_RESTARTS:
        raise InputError(f"it has been restarted {_MOST_RESTARTS} times. Submit again, with a longer --time.")
    # Where it works, Slurm may kill scontrol with the rest of the job.
    if subprocess.call(["scontrol", "requeue", job_id], env=plain_environment()) > 0:
        raise InputError("Slurm would not requeue it. Submit again to resume it.")


def _is_in_grace_time(job_id: str) -> bool:
    """Whether this job was pre-empted, but Slurm has not ended it yet."""
    answer = squeue(f"--jobs={job_id}", "--Format=State,PreemptTime")
    return bool(re.match(r"\s*RUNNING\s+[0-9]", answer))


if __name__ == "__main__":
    try:
        sys.exit(run_job(Folder(Path(sys.argv[1]))))
    except InputError as error:
        sys.exit(f"error: {error}")
