"""From an image to a tensor, and from 8 bits to normalised floats, with fewer passes over memory.

All are exact: each value goes through the same float32 operations, and the tensor has the original's layout.
"""

import functools
from typing import Any

import numpy as np
import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import _functional_tensor, v2

from .patching import KERNELS, replaces
from .pillow import is_rgb, planes_of


def is_plain_image(image: Any, dtype: torch.dtype) -> bool:
    is_plain = type(image) is torch.Tensor and image.is_cpu and not image.requires_grad
    return bool(is_plain and image.dtype == dtype and image.shape[:-2] == (3,) and image.numel())


def replaces_kernel(functional: Any) -> Any:
    """v2's for plain tensors, and for its own Images, which go in as plain ones."""

    def register(faster: Any) -> Any:
        @replaces(KERNELS[functional], tv_tensors.Image)
        @functools.wraps(faster)
        def for_image(image: Any, *arguments: Any, **keywords: Any) -> Any:
            result = faster(image.as_subclass(torch.Tensor), *arguments, **keywords)
            return result if result is NotImplemented else tv_tensors.wrap(result, like=image)

        return replaces(KERNELS[functional], torch.Tensor)(faster)

    return register


@replaces(transforms.functional, "to_tensor")
def to_tensor(pic: Any) -> Any:
    """It makes one tensor of floats, where the original makes two."""
    if not is_rgb(pic) or torch.get_default_dtype() != torch.float32:
        return NotImplemented
    return torch.from_numpy(planes_of(pic)).float().div_(255)


@replaces(_functional_tensor, "convert_image_dtype")
def convert_image_dtype(image: Any, dtype: torch.dtype = torch.float32) -> Any:
    """It makes one tensor of floats, where the original makes two."""
    if dtype != torch.float32 or not is_plain_image(image, torch.uint8):
        return NotImplemented
    return image.float().div_(255)


@replaces(_functional_tensor, "normalize")
@replaces_kernel(v2.functional.normalize)
def normalize(image: Any, mean: Any, std: Any, inplace: bool = False) -> Any:
    """It makes no copy first. Where a pixel's channels lie side by side, it takes whole rows, and not three values."""
    if inplace or not np.shape(mean) == np.shape(std) == (3,) or not is_plain_image(image, torch.float32):
        return NotImplemented
    mean, std = (np.array([float(value) for value in one], np.float32) for one in (mean, std))
    if not std.all():
        return NotImplemented
    planes = image.numpy()
    pixels = planes.transpose(1, 2, 0)
    if pixels.flags.c_contiguous:
        rows = pixels.reshape(len(pixels), -1) - np.tile(mean, pixels.shape[1])
        rows /= np.tile(std, pixels.shape[1])
        planes = rows.reshape(pixels.shape).transpose(2, 0, 1)
    else:
        planes = planes - mean[:, None, None]
        planes /= std[:, None, None]
    return torch.from_numpy(planes)
