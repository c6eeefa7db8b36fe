"""Settings of the whole process that a step can change. Each variant keeps its own, as if it ran alone."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import ImageFile
from torchvision import tv_tensors

Settings = dict[str, Any]

THREADS = "torch's thread count"
FOLDER = "the working directory"
_SMALLEST = [5e-324]
# It has no getter. Where a release keeps it elsewhere, a change goes unnoticed.
_RETURN_TYPE = tv_tensors.set_return_type.__globals__


def _set_threads(count: int) -> None:
    torch.set_num_threads(count)
    # OpenMP starts its threads in the next parallel operation, which must not be a timed one.
    torch.ones(count * 2**16, device="cpu")


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


# How each is read and set.
_SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    THREADS: (torch.get_num_threads, _set_threads),
    FOLDER: (_folder, os.chdir),
    "torch's default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "torch's grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "torch's deterministic algorithms": (
        torch.are_deterministic_algorithms_enabled,
        torch.use_deterministic_algorithms,
    ),
    "torch's flushing of denormals": (lambda: _SMALLEST[0] * 2 == 0, torch.set_flush_denormal),
    "torch.backends.mkldnn.enabled": _attribute(torch.backends.mkldnn, "enabled"),
    "torch.backends.cudnn.enabled": _attribute(torch.backends.cudnn, "enabled"),
    "torch.backends.cudnn.benchmark": _attribute(torch.backends.cudnn, "benchmark"),
    "the return type of tv_tensors": (
        lambda: "TVTensor" if _RETURN_TYPE.get("_TORCHFUNCTION_SUBCLASS") else "Tensor",
        tv_tensors.set_return_type,
    ),
    "Pillow's LOAD_TRUNCATED_IMAGES": _attribute(ImageFile, "LOAD_TRUNCATED_IMAGES"),
    "NumPy's error handling": (np.geterr, lambda modes: np.seterr(**modes)),
}
OPENCV_THREADS = "OpenCV's thread count"


def _known() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    if OPENCV_THREADS not in _SETTINGS and (cv2 := sys.modules.get("cv2")):
        _SETTINGS[OPENCV_THREADS] = cv2.getNumThreads, cv2.setNumThreads
        _SETTINGS["OpenCV's optimised code"] = cv2.useOptimized, cv2.setUseOptimized
    return _SETTINGS


def read_settings() -> Settings:
    return {name: read() for name, (read, _) in _known().items()}


def with_threads(settings: Settings, count: int) -> Settings:
    """OpenCV would otherwise use every core beside torch's one."""
    return {**settings, THREADS: count, OPENCV_THREADS: count}


def apply_settings(wanted: Settings, current: Settings) -> Settings:
    """Gives the settings as they then are."""
    changes = {name: wanted[name] for name in current if name in wanted and wanted[name] != current[name]}
    for name, value in changes.items():
        _SETTINGS[name][1](value)
    return {**current, **changes}
