"""The machine that this process runs on, and its share of the processors."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
import sys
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
