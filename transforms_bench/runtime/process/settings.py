"""Settings of the whole process that a step can change. Each variant keeps its own, as if it ran alone."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ImageFile
from torchvision import tv_tensors

Settings = dict[str, Any]

THREADS = "torch's thread count"
FOLDER = "the working directory"
OPENCV_THREADS = "OpenCV's thread count"

_SMALLEST_DENORMAL = 5e-324
# Enough for torch to give every thread a share.
_VALUES_FOR_A_THREAD = 2**16
# The return type has no getter. Where a release keeps it elsewhere, a change goes unnoticed.
_RETURN_TYPE_GLOBALS = tv_tensors.set_return_type.__globals__


class _Setting(NamedTuple):
    """How one setting is read and set."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]


def _set_threads(count: int) -> None:
    torch.set_num_threads(count)
    # OpenMP starts its threads in the next parallel operation, which must not be a timed one.
    torch.ones(count * _VALUES_FOR_A_THREAD, device="cpu")


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep


def _flushes_denormals() -> bool:
    return _SMALLEST_DENORMAL * 2 == 0


def _return_type() -> str:
    return "TVTensor" if _RETURN_TYPE_GLOBALS.get("_TORCHFUNCTION_SUBCLASS") else "Tensor"


def _attribute(owner: Any, name: str) -> _Setting:
    return _Setting(read=lambda: getattr(owner, name), write=lambda value: setattr(owner, name, value))


_SETTINGS = {
    THREADS: _Setting(torch.get_num_threads, _set_threads),
    FOLDER: _Setting(_folder, os.chdir),
    "torch's default dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "torch's grad mode": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "torch's deterministic algorithms": _Setting(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    ),
    "torch's flushing of denormals": _Setting(_flushes_denormals, torch.set_flush_denormal),
    "torch.backends.mkldnn.enabled": _attribute(torch.backends.mkldnn, "enabled"),
    "torch.backends.cudnn.enabled": _attribute(torch.backends.cudnn, "enabled"),
    "torch.backends.cudnn.benchmark": _attribute(torch.backends.cudnn, "benchmark"),
    "the return type of tv_tensors": _Setting(_return_type, tv_tensors.set_return_type),
    "Pillow's LOAD_TRUNCATED_IMAGES": _attribute(ImageFile, "LOAD_TRUNCATED_IMAGES"),
    "NumPy's error handling": _Setting(np.geterr, lambda modes: np.seterr(**modes)),
}


def _known() -> dict[str, _Setting]:
    """OpenCV's are among them once something else has imported it."""
    cv2 = sys.modules.get("cv2")
    if cv2 and OPENCV_THREADS not in _SETTINGS:
        _SETTINGS[OPENCV_THREADS] = _Setting(cv2.getNumThreads, cv2.setNumThreads)
        _SETTINGS["OpenCV's optimised code"] = _Setting(cv2.useOptimized, cv2.setUseOptimized)
    return _SETTINGS


def read_settings() -> Settings:
    return {name: setting.read() for name, setting in _known().items()}


def with_threads(settings: Settings, count: int) -> Settings:
    """OpenCV would otherwise use every core beside torch's one."""
    return {**settings, THREADS: count, OPENCV_THREADS: count}


def apply_settings(wanted: Settings, current: Settings) -> Settings:
    """Gives the settings as they then are."""
    changes = {name: wanted[name] for name in current if name in wanted and wanted[name] != current[name]}
    for name, value in changes.items():
        _SETTINGS[name].write(value)
    return {**current, **changes}
