"""What this process is and has: its machine, its processors, its rank and its packages.

The engine and the hook both ask here before torch is imported, so it is imported only inside functions.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import platform
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": _cpu_model(),
        "cpus": usable_cpus(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "host": platform.node(),
    }


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The processors that this job may use, by its affinity and the quota of each cgroup that it is in."""
    count: float = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cpu_groups(membership):
        # Each gives a quota and its period.
        version_2 = [cgroups / group / "cpu.max"]
        version_1 = [cgroups / "cpu" / group / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        for files in (version_2, version_1):
            # Without a limit, the quota is "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join(file.read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    count = min(count, round(quota / period, 2))
    return count


def _cpu_groups(membership: Path) -> set[Path]:
    """This process's cgroups for the processor, and all above them."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups.add(group)
                groups.update(group.parents)
    return groups


def _cpu_model() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def has_started_cuda() -> bool:
    """A process that is forked after that cannot use CUDA."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized())


# --- Having all workers measure a sample on one core. Cores change their speed one by one, so two would not compare.

# In /proc/PID/stat, counted from 0 after the command's name, which may hold spaces and brackets.
_PROCESSOR_FIELD = 36


@functools.lru_cache(1)
def core_for(sample_seed: int) -> int | None:
    """Where the scheduler has put the caller, which is about to wait: so a core that is free. None if unknown."""
    try:
        with open("/proc/thread-self/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            return int(fields[_PROCESSOR_FIELD])
    except OSError:
        return None


def move_to(core: int | None) -> None:
    """The thread is not held there, so a step's own threads and the scheduler are as free as before."""
    if core is None:
        return
    with contextlib.suppress(OSError):
        allowed = os.sched_getaffinity(0)
        if core in allowed:
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


# --- What a process of the user's command is: a rank of the training, or a DataLoader's worker.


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


# --- What an interpreter needs in order to be a worker.

OLDEST_TORCHVISION = (0, 18)
# The packages that install modules of other names.
_PACKAGES = {"PIL": "pillow"}


def missing_requirement(*modules: str) -> str | None:
    for module in modules:
        try:
            version = getattr(importlib.import_module(module), "__version__", "")
        except Exception as error:
            package = _PACKAGES.get(module, module)
            return f"it cannot import {module} ({type(error).__name__}: {error}). Install {package} there."
        if module == "torchvision" and _major_and_minor(version) < OLDEST_TORCHVISION:
            return f"it has torchvision {version}; the oldest that is supported is 0.18. Use a newer one."
    return None


def _major_and_minor(version: str) -> tuple[int, ...]:
    numbers = re.findall(r"\d+", version)
    return tuple(map(int, numbers[:2]))


# --- Importing torch and NumPy without garbage collections, which would take a fifth of the time and find nothing.

_is_own_process = False


def claim_process() -> None:
    """Says that this process is our program's. In a user's, the collector is left as it is."""
    global _is_own_process
    _is_own_process = True


@contextlib.contextmanager
def importing_libraries() -> Iterator[None]:
    """Later collections, and the one at exit, pass over all that exists by the block's end."""
    if not _is_own_process:
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


# --- Ending with the engine, also where that was killed and could end nothing itself.


def die_with(lifeline: int) -> None:
    """When the engine's end closes, SIGIO ends this process, even inside native code, and the group that it leads."""
    import fcntl  # Here, since Windows lacks it.

    if threading.current_thread() is threading.main_thread():
        on_close = signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1)
        signal.signal(signal.SIGIO, on_close)
    leads_group = os.getpgrp() == os.getpid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid() if leads_group else os.getpid())
    flags = fcntl.fcntl(lifeline, fcntl.F_GETFL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, flags | os.O_ASYNC)
