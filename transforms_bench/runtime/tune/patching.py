"""Putting the faster functions in place while one thread makes a sample, and taking them away again.

They are not left in place, since torch.compile and TorchScript must find the originals. Meanwhile other threads pass
straight through them. There is no lock, which a forked worker could inherit in a locked state.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

Function = Callable[..., Any]
# By each of v2's functions and the type of its input, the kernel that it runs.
KERNELS = v2.functional._utils._KERNEL_REGISTRY
# Each faster function, after the module, class or dict that has the original, and its name there.
FASTER: list[tuple[Any, Any, Function]] = []
_threads: set[int] = set()


def replaces(owner: Any, *names: Any) -> Callable[[Function], Function]:
    """The function is tried before the original, which runs where it returns NotImplemented."""

    def register(faster: Function) -> Function:
        FASTER.extend((owner, name, faster) for name in names)
        return faster

    return register


@contextlib.contextmanager
def faster_functions() -> Iterator[None]:
    """They are in place only meanwhile, and only this thread's calls reach them."""
    if is_faster_now():
        yield
        return
    _threads.add(threading.get_ident())
    try:
        for owner, name, faster in FASTER if len(_threads) == 1 else ():
            _put(owner, name, _patch(function_at(owner, name), faster))
        yield
    finally:
        _threads.discard(threading.get_ident())
        for owner, name, _ in () if _threads else FASTER:
            function = function_at(owner, name)
            _put(owner, name, getattr(function, "unpatched", function))


def is_faster_now() -> bool:
    return threading.get_ident() in _threads


def _patch(original: Function, faster: Function) -> Function:
    def patch(*arguments: Any, **keywords: Any) -> Any:
        result = faster(*arguments, **keywords) if is_faster_now() else NotImplemented
        return original(*arguments, **keywords) if result is NotImplemented else result

    vars(patch)["unpatched"] = getattr(original, "unpatched", original)
    return patch


def function_at(owner: Any, name: Any) -> Any:
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


def _put(owner: Any, name: Any, function: Function) -> None:
    if isinstance(owner, dict):
        owner[name] = function
    else:
        setattr(owner, name, function)


# --- Between Pillow's RGB images and arrays.


def is_rgb(image: Any) -> bool:
    return isinstance(image, Image.Image) and image.mode == "RGB" and min(image.size) > 0


def is_photo(image: Any) -> bool:
    """A mask in RGB has few colours. A photo's first pixels show that it has more."""
    return is_rgb(image) and image.getcolors(64) is None


def pixels_of(image: Any) -> Any:
    """With a fourth byte in each pixel, as Pillow has them. That takes a single copy."""
    image.load()
    pixels = np.empty((image.height, image.width, 4), np.uint8)
    image_over(pixels, like=image).im.paste(image.im, (0, 0, *image.size))
    return pixels


def image_over(pixels: Any, like: Any) -> Any:
    """It takes the array over, with no copy. Image.frombuffer would do so only for other modes than RGB."""
    height, width, _ = pixels.shape
    return like._new(Image.core.map_buffer(pixels, (width, height), "raw", 0, (like.mode, 0, 1)))


def planes_of(image: Any) -> Any:
    """Pillow takes a channel out faster than torch or NumPy can gather it."""
    planes = np.frombuffer(bytearray().join(image.tobytes("raw", band) for band in "RGB"), np.uint8)
    return planes.reshape(3, image.height, image.width)


def is_plain_image(image: Any, dtype: torch.dtype) -> bool:
    is_plain = type(image) is torch.Tensor and image.is_cpu and not image.requires_grad
    return bool(is_plain and image.dtype == dtype and image.shape[:-2] == (3,) and image.numel())
