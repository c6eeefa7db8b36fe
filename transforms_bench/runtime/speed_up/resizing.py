"""Resizing by torch's kernel for uint8 in the channels_last layout, which is its fastest.

Pillow and torch use the same weights, and each rounds after each of its two passes. So a pixel differs by at most a
level for each pass, and by 3 in all where a bicubic second pass makes the first one's level a little more.
"""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import _functional_tensor

from .converting import is_plain_image
from .patching import replaces
from .pillow import image_over, is_photo, pixels_of


@replaces(Image.Image, "resize")
def resize(image: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Any:
    """By torch's kernel for uint8, which has Pillow's weights but rounds in its own way."""
    mode = {None: "bicubic", Image.Resampling.BICUBIC: "bicubic", Image.Resampling.BILINEAR: "bilinear"}.get(resample)
    width, height = size
    # Pillow's releases differ in what they do with a very tall image.
    is_usual = min(size) > 0 and (width, height) != image.size and image.height <= 100 * image.width
    if not mode or box is not None or reducing_gap or not is_usual or not is_photo(image):
        return NotImplemented
    pixels = torch.from_numpy(pixels_of(image))[None].permute(0, 3, 1, 2)
    # What a bicubic pass overshoots is clipped before the next, so the two must come in Pillow's order.
    if mode == "bicubic" and image.height - height > 2 * max(image.width - width, 0) and _can_begin_with_rows():
        pixels = torch.nn.functional.interpolate(pixels, (height, image.width), mode=mode, antialias=True)
    pixels = torch.nn.functional.interpolate(pixels, (height, width), mode=mode, antialias=True)
    return image_over(np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy()), like=image)


@functools.cache
def _can_begin_with_rows() -> bool:
    """Pillow 13 first takes rows away where it loses over twice as many as columns. Earlier releases never do."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 12), np.uint8))
    return noise.resize((9, 8)) == noise.resize((12, 8)).resize((9, 8))


@replaces(_functional_tensor, "resize")
def resize_tensor(img: Any, size: list[int], interpolation: str = "bilinear", antialias: Any = True) -> Any:
    """v1 would resize 8 bits by way of floats."""
    if not is_plain_image(img, torch.uint8) or interpolation != "bilinear":
        return NotImplemented
    return torch.nn.functional.interpolate(img[None], size, mode="bilinear", antialias=bool(antialias))[0]
