"""The software and machine that a measurement ran on."""

import importlib.metadata
import os
import platform
from typing import Any

import numpy
import PIL
import torch
import torchvision
from PIL import features
from torch.utils.collect_env import get_pretty_env_info

from .machine import describe_machine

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
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        **describe_machine(),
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
