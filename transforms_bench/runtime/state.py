"""The state of the whole process that a measurement sets, or must record.

Settings, random generators and the heap are shared by all variants, so one could change another's time or output. Each
variant therefore keeps its own settings as if it ran alone, and starts from the same seed. Afterwards all is put back.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import platform
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy
import numpy as np
import PIL
import torch
import torchvision
from PIL import ImageFile, features
from torch.utils.collect_env import get_pretty_env_info
from torchvision import tv_tensors

from .process import describe_machine
from .timing.calls import GLOBAL_GENERATORS, state_of
from .timing.libraries import library_of, parts_of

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


# --- The random generators that a variant draws from, and putting the state of the process back after a measurement.


class Generators:
    """The global random generators, and those that a pipeline's objects have of their own."""

    def __init__(self, objects: Iterable[Any] = (), device: str = "cpu") -> None:
        self._device = device
        # The user's own objects that offer set_random_seed, and the libraries' transforms that have a generator.
        self._users: list[Any] = []
        self._transforms: list[Any] = []
        for one in objects:
            library = library_of(one)
            if library and library.seed and _has_method(one, "set_random_state"):
                self._transforms.append(one)
            elif _has_method(one, "set_random_seed"):
                self._users.append(one)
        # A container seeds its own parts. These are the others, by the function that seeds them.
        parts = {id(part) for transform in self._transforms for part in parts_of(transform)}
        self._outermost: dict[Any, list[Any]] = {}
        for transform in self._transforms:
            library = library_of(transform)
            if library and id(transform) not in parts:
                self._outermost.setdefault(library.seed, []).append(transform)

    def seed(self, seed: int) -> None:
        # torch.manual_seed would cost 200 µs, to seed devices that are not in use.
        torch.default_generator.manual_seed(seed)
        if self._device == "cuda":
            torch.cuda.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        if cv2 := sys.modules.get("cv2"):
            cv2.setRNGSeed(seed >> 1)  # It takes a signed 32-bit number.
        for seed_transforms, transforms in self._outermost.items():
            seed_transforms(transforms, seed)
        for one in self._users:
            one.set_random_seed(seed)

    def draws_made(self) -> str:
        """Equal for two variants that, from one seed, have drawn equally much from the same streams."""
        checksums = [state_of(generator).digest for generator in GLOBAL_GENERATORS.values()]
        for first, *_ in self._outermost.values():
            library = library_of(first)
            if library and library.generators:
                checksums += [state_of(generator).digest for generator in library.generators(first)]
        # Nothing is known of a generator of the user's, but that the variant has one.
        return f"{checksums} {bool(self._users)}"

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Seeding replaces an object's generator. It gets its own back."""
        seeded = [one for one in self._transforms + self._users if hasattr(one, "__dict__")]
        saved = [dict(vars(one)) for one in seeded]
        try:
            yield
        finally:
            for one, attributes in zip(seeded, saved):
                vars(one).clear()
                vars(one).update(attributes)


def _has_method(one: Any, name: str) -> bool:
    """Without hasattr on the object itself, whose __getattr__ may do anything."""
    return hasattr(type(one), name) or name in getattr(one, "__dict__", ())


@contextlib.contextmanager
def preserved_state(device: str = "cpu") -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        settings = read_settings()
        restore.callback(lambda: apply_settings(settings, read_settings()))
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        restore.callback(sys.path.__setitem__, slice(None), list(sys.path))
        if device == "cuda" and torch.cuda.is_available():
            restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state())
        yield


# --- Keeping page faults from landing on a variant by chance.
#
# glibc gives freed memory at the top of its heap back to the system. Whichever variant comes next then pays a page
# fault for every 4 kB that it needs, so its time depends on what ran before it.

WARM_BYTES = 256 * 2**20
# Under glibc's smallest mmap threshold, so that the blocks come from the heap.
_BLOCK_BYTES = 64 * 2**10


def warm_heap() -> object:
    """Touch a stretch of heap and free all but its top block, which holds it in place for as long as it is kept."""
    if platform.system() != "Linux" or platform.libc_ver()[0] != "glibc":
        return object()
    blocks = [np.ones(_BLOCK_BYTES, np.uint8) for _ in range(WARM_BYTES // _BLOCK_BYTES)]
    return max(blocks, key=lambda block: block.__array_interface__["data"][0])


# --- The software and machine that a measurement ran on.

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
