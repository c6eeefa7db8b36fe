"""What a process of the user's command is: a rank of the training, or a DataLoader's worker."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass


@dataclass
class Rank:
    """A process's place among those that train together."""

    number: int
    count: int
    # How many of them share this machine, where the launcher tells that.
    local_count: int | None


def own_rank() -> Rank:
    """Before there is a process group to ask, the launcher's variables tell. srun sets Slurm's only in a job step."""
    import torch

    local_count = _number_in("LOCAL_WORLD_SIZE")
    if has_process_group():
        return Rank(torch.distributed.get_rank(), torch.distributed.get_world_size(), local_count)
    for number_variable, count_variable in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        number = _number_in(number_variable)
        if number is not None:
            return Rank(number, _number_in(count_variable) or 1, local_count)
    return Rank(0, 1, local_count)


def has_process_group() -> bool:
    import torch

    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def is_loaders_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info():
        return True
    # A spawned process imports the script, before it knows that it is a worker.
    processes = sys.modules.get("multiprocessing")
    return bool(processes and getattr(processes.current_process(), "_inheriting", False))
