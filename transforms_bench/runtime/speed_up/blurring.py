"""torchvision's GaussianBlur in two 1-D passes.

Its 2-D kernel is the product of two 1-D ones. The taps that are left out weigh a ten-thousandth together, so only the
last rounding can differ, by a level.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from .converting import is_plain_image, replaces_kernel
from .patching import KERNELS, replaces
from .pillow import is_photo, planes_of


def gaussian_weights(img: Any, kernel_size: Any, sigma: Any) -> Any:
    """Along the rows and down the columns. None where the original must run, such as to raise its error."""
    sizes, sigmas = (np.ravel(one).tolist() for one in (kernel_size, 0 if sigma is None else sigma))
    if np.shape(kernel_size) not in ((), (2,)) or len(sigmas) not in (1, 2) or min(sigmas) <= 0:
        return None
    if not all(size % 2 and 0 < size < min(v2.functional.get_size(img)) for size in sizes):
        return None
    across, down = (sizes[0], sigmas[0]), (sizes[-1], sigmas[-1])
    weights = _weights(*across)
    return weights, weights if down == across else _weights(*down)


def _weights(size: int, deviation: float) -> Any:
    weights = np.exp(-0.5 * (np.arange(-(size // 2), size // 2 + 1) / deviation) ** 2)
    sums = weights.cumsum()
    dropped = sums.searchsorted(2.5e-5 * sums[-1])
    kept = weights[dropped : size - dropped]
    return (kept / kept.sum()).astype(np.float32)


@replaces(transforms.functional, "gaussian_blur")
@replaces(KERNELS[v2.functional.gaussian_blur], Image.Image)
@replaces_kernel(v2.functional.gaussian_blur)
def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """Along the rows and then down the columns, where the original takes both at once."""
    is_pil = is_photo(img)
    is_known = is_pil or is_plain_image(img, torch.uint8) or is_plain_image(img, torch.float32)
    if not is_known or not (weights := gaussian_weights(img, kernel_size, sigma)):
        return NotImplemented
    plain = torch.from_numpy(planes_of(img)) if is_pil else img
    blurred = _blur_along(_blur_along(plain.float(), -1, weights[0].tolist()), -2, weights[1].tolist())
    blurred = blurred.round_().byte() if plain.dtype == torch.uint8 else blurred
    if is_pil:
        return Image.merge("RGB", [Image.fromarray(plane) for plane in blurred.numpy()])
    return blurred


def _blur_along(image: Any, axis: int, weights: list[float]) -> Any:
    reach = len(weights) // 2
    padding = [reach, reach, 0, 0] if axis == -1 else [0, 0, reach, reach]
    padded = torch.nn.functional.pad(image.contiguous(), padding, "reflect")
    blurred = padded.narrow(axis, 0, image.shape[axis]) * weights[0]
    for start, weight in enumerate(weights[1:], 1):
        blurred.add_(padded.narrow(axis, start, image.shape[axis]), alpha=weight)
    return blurred
