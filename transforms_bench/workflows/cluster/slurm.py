"""Submitting to Slurm, and asking it how jobs are doing."""

import os
import re
import shlex
import shutil
import subprocess
import sys

from ...model.errors import InputError
from ...study.schema import Study
from .folder import Folder, ShardJob
from .sbatch import Options, plain_environment, sbatch_environment, sbatch_options

# How long before its time limit a job is warned.
_WARNING_S = 30
_SQUEUE_TIMEOUT_S = 120
_LOG = "{}_0_log.out"
# Each has two groups: the job's id, and its cluster.
_ANSWERS = (
    r"Submitted batch job ([0-9]+)(?: on cluster (\S+))?",
    # With --parsable.
    r"(?m)^([0-9]+)(?:;(\S+))?\s*$",
    # As a site's wrapper may word it.
    r"job ([0-9]+)()",
)


def slurm_script(study: Study, folder: Folder, count: int) -> str:
    """Each of its `count` tasks runs `job.py`, which looks its shard up in the folder."""
    if re.search(r"""[%'"\\\n]""", str(folder.path)):
        raise InputError(f"--folder {folder.path}: Slurm misreads % ' \" and \\ in a path. Choose another.")
    log = str(folder.logs / _LOG.format("%A_%a" if count > 1 else "%j"))
    options: Options = {"nodes": 1, "open-mode": "append", "output": log, "signal": f"USR2@{_WARNING_S}"}
    if count > 1:
        options["array"] = f"0-{count - 1}%{min(study.slurm.array_parallelism or count, count)}"
    options |= sbatch_options(study)
    directives = [
        f"#SBATCH --{name}" if value is True else f"#SBATCH --{name}={shlex.quote(str(value))}"
        for name, value in sorted(options.items())
    ]
    # Without a count, srun starts a task on every CPU of a whole node. Some sites export nothing to a step.
    step = ["srun", "--unbuffered", f"--output={log}", "--ntasks=1", "--export=ALL"]
    # Since Slurm 22.05, srun does not inherit this from the job.
    if "cpus-per-task" in options:
        step.append(f"--cpus-per-task={options['cpus-per-task']}")
    step += [sys.executable, "-u", "-m", f"{__package__}.job", str(folder.path)]
    return "\n".join(["#!/bin/bash", *directives, "", *study.slurm.setup, shlex.join(step), ""])


def require_slurm() -> None:
    for program in ("srun", "sbatch", "squeue"):
        if not shutil.which(program):
            raise InputError(
                f"Slurm's {program} is not on PATH. Submit from a cluster's login node, or use --executor local "
                "to run the shards here, one after the other."
            )


def submit_array(study: Study, folder: Folder, count: int) -> list[ShardJob]:
    """The jobs run nothing until the folder lists them."""
    options = sbatch_options(study)
    script = folder.logs / "submission.sh"
    script.write_bytes(os.fsencode(slurm_script(study, folder, count)))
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
    return [ShardJob(executor="slurm", id=job_id, log=_LOG.format(job_id), cluster=where) for job_id in ids]


def _submitted_job(answer: str) -> tuple[str, str] | None:
    """The id and the cluster that sbatch names last."""
    for form in _ANSWERS:
        if found := re.findall(form, answer):
            job_id, cluster = found[-1]
            return job_id, cluster
    return None


def queue(jobs: list[ShardJob]) -> dict[tuple[str, str], tuple[str, str]]:
    """The state and reason of each job that Slurm still knows, by its cluster and id."""
    states = {}
    for cluster in sorted({job.cluster for job in jobs}):
        arrays = ",".join(sorted({job.id.partition("_")[0] for job in jobs if job.cluster == cluster}))
        where = [f"--clusters={cluster}"] if cluster else []
        for line in squeue(*where, f"--jobs={arrays}", "--format=%i|%T|%r").splitlines():
            if line.count("|") >= 2:
                job_id, state, reason = line.strip().split("|", 2)
                states[cluster, job_id] = state, reason
    return states


def squeue(*options: str) -> str:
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
