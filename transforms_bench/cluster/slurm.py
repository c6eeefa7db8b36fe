"""Submitting to Slurm, and asking it how jobs are doing.

We write the batch script and call sbatch and squeue ourselves. Sites wrap those programs and set variables that
overrule a script, so their answers are read leniently, and their environment is cleaned.
"""

from __future__ import annotations

import math
import os
import re
import shlex
import shutil
import subprocess
import sys

from ..options.schema import Study
from ..runtime.model.names import InputError
from .folder import Folder, ShardJob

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


def ask_queue(jobs: list[ShardJob]) -> dict[tuple[str, str], tuple[str, str]]:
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


# --- What sbatch is told: each option once, and an environment that cannot overrule them.

Options = dict[str, str | int | bool]

_TIME = re.compile(r"(?:([0-9]+)-)?([0-9]+)(?::([0-9]+))?(?::([0-9]+))?")
_MINUTES_IN_DAY = 24 * 60
# These would break the array, its logs, its id or its requeueing, or run a shard twice at once.
_RESERVED = ["array", "output", "error", "signal", "nodes", "ntasks", "ntasks-per-node", "wrap", "wait", "no-requeue"]
_RESERVED += ["ntasks-per-gpu", "quiet", "test-only"]
# Several ways to ask for one thing, which sbatch refuses or adds up.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"},
    {"exclusive", "oversubscribe"},
)
# The variables whose names are not their option's.
_OPTION_OF = {"ARRAY_INX": "array", "TIMELIMIT": "time", "MEM_PER_NODE": "mem"}
# Slurm's commands need these to reach the controller.
_CONNECTION = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+)")


def minutes(time: str) -> int:
    """From sbatch's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if match := _TIME.fullmatch(time.strip()):
        days, *rest = match.groups()
        numbers = [int(part) for part in rest if part]
        starts_with_hours = days or len(numbers) == 3
        minutes_in_unit = (60, 1, 1 / 60) if starts_with_hours else (1, 1 / 60)
        total = sum(number * unit for number, unit in zip(numbers, minutes_in_unit, strict=False))
        total += int(days or 0) * _MINUTES_IN_DAY
        if total:
            # Rounded first, or a float's error could add a minute.
            return math.ceil(round(total, 6))
    raise InputError(f"--time {time}: give minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, above 0.")


def sbatch_options(study: Study) -> Options:
    """By their long names. What the user gave with --sbatch replaces ours."""
    slurm = study.slurm
    given = {name.lstrip("-").replace("_", "-"): value for name, value in slurm.sbatch.items()}
    for name, value in given.items():
        is_reserved = name in _RESERVED and value is not False
        if is_reserved or not re.fullmatch("[a-z][a-z0-9-]+", name):
            raise InputError(f"--sbatch {name}: give a long option of sbatch, other than {', '.join(_RESERVED)}.")
    ours = {name: getattr(slurm, name) for name in ("partition", "account", "constraint", "mem", "exclusive")}
    default_gpus = 1 if study.process.device == "cuda" else 0
    ours |= {
        "job-name": "transforms_bench",
        "cpus-per-task": slurm.cpus or max(study.process.threads),
        "gpus-per-node": slurm.gpus or default_gpus,
        "requeue": True,
    }
    known = {*ours, *_RESERVED, "time", "open-mode"}.union(*_RIVALS)
    for name in given.keys() - known:
        # sbatch would take it for that option, which would then stand twice.
        if meant := sorted(one for one in known if one.startswith(name)):
            raise InputError(f"--sbatch {name} is short for {' or '.join(meant)}. Write it in full.")
    replaced = _decided_by(given)
    options: Options = {name: value for name, value in ours.items() if value and name not in replaced}
    options |= {name: value for name, value in given.items() if value is not False}
    for name, value in options.items():
        if not str(value).isprintable():
            raise InputError(f"the scheduler option {name} has a line break or control character. Remove it.")
    options["time"] = minutes(str(options.get("time", slurm.time)))
    options["ntasks"] = 1
    return options


def _decided_by(options: Options) -> set[str]:
    return {rival for name, value in options.items() for rival in _rivals(name, value)}


def _rivals(name: str, value: object) -> set[str]:
    """The option itself, and those that cannot stand beside it."""
    if value is False:
        return {name}
    # A gres may also be a disk or a licence, which leaves the GPU still to be asked for.
    if name in ("gres", "tres-per-task") and not re.search(r"\b(gpu|mps|shard)\b", str(value)):
        return {name}
    for group in _RIVALS:
        if name in group:
            return group
    return {name}


def plain_environment() -> dict[str, str]:
    """Without the variables that steer Slurm's commands, or that describe an enclosing job."""
    steering = ("SBATCH_", "SQUEUE_", "SRUN_", "SLURM_", "SLURMD_")
    return {
        name: value
        for name, value in os.environ.items()
        if _CONNECTION.fullmatch(name) or not name.startswith(steering)
    }


def sbatch_environment(options: Options) -> tuple[dict[str, str], list[str]]:
    """The environment for sbatch, and a note on each variable that could change the submission.

    sbatch ranks its variables above a script's options. Here they only fill in what the script leaves open.
    """
    environment = plain_environment()
    notes = []
    left_out = []
    taken = {*options, *_RESERVED, "open-mode"}
    decided = _decided_by(options)
    for name, value in sorted(os.environ.items()):
        if name.startswith("SBATCH_") or name in ("SLURM_CLUSTERS", "SLURM_HINT"):
            key = name.partition("_")[2]
            option = _OPTION_OF.get(key, key.lower().replace("_", "-"))
            if option in taken or (option in decided and len(_rivals(option, value)) > 1):
                notes.append(f"{name}={value} in the environment is ignored, since submit's own options decide that.")
            else:
                # As SLURM_CLUSTERS, it would also steer the job's own srun and scontrol.
                environment.setdefault("SBATCH_CLUSTERS" if key == "CLUSTERS" else name, value)
                notes.append(f"{name}={value} in the environment applies to the jobs.")
        elif name not in environment and not name.startswith("SQUEUE_"):
            left_out.append(name)
    if left_out:
        job = os.environ.get("SLURM_JOB_ID")
        names = f"the variables of the enclosing job {job}" if job else ", ".join(left_out)
        notes.append(f"The jobs do not inherit {names}. To set one for them, use --setup 'export NAME=VALUE'.")
    return environment, notes
