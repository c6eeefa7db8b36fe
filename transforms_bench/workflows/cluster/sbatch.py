"""What sbatch is told: each option once, and an environment that cannot overrule them."""

import math
import os
import re

from ...model.errors import InputError
from ...study.schema import Study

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
