"""The software and machine that a measurement ran on."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import numpy
import PIL
import torch
import torchvision
from PIL import features
from torch.utils.collect_env import get_pretty_env_info

_ALLOCATOR_PREFIXES = ("MALLOC_", "TCMALLOC_", "MIMALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "PYTHONMALLOC", "THP_MEM")
_COMMIT_DIGITS = 10


def describe_environment(threads: list[int], device: str) -> dict[str, Any]:
    turbo = features.version("libjpeg_turbo")
    allocator = [f"{key}={value}" for key, value in sorted(os.environ.items()) if key.startswith(_ALLOCATOR_PREFIXES)]
    environment = {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchvision": str(torchvision.__version__),
        "torchvision_commit": _torchvision_commit(),
        "pillow": PIL.__version__,
        "jpeg": f"libjpeg-turbo {turbo}" if turbo else f"libjpeg {features.version('jpg')}",
        "numpy": numpy.__version__,
        "pycocotools": _installed_version("pycocotools"),
        "threads": ",".join(map(str, threads)),
        "allocator": " ".join(allocator) or "default",
        "cpu": _cpu_model(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cpus": usable_cpus(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "host": platform.node(),
    }
    if device == "cuda" and torch.cuda.is_available():
        environment["gpu"] = torch.cuda.get_device_name()
    return environment


def _torchvision_commit() -> str:
    version = getattr(torchvision, "version", None)
    return str(getattr(version, "git_version", "unknown"))[:_COMMIT_DIGITS]


def _installed_version(package: str) -> str:
    for distribution in importlib.metadata.distributions(name=package):
        return distribution.version
    return "unknown"


def collect_env() -> str:
    try:
        return str(get_pretty_env_info())
    except Exception as error:  # It fails in environments without pip.
        return f"torch's collect_env failed: {type(error).__name__}: {error}"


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
