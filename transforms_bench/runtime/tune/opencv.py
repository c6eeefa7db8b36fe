"""The faster functions that need OpenCV.

Its blurs and colour changes round in other places than Pillow's and torch's, so none of them is exact.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageFilter
from torchvision import transforms
from torchvision.transforms import _functional_pil, v2

from .decoding import KEPT, note_encoding
from .functions import gaussian_weights
from .patching import KERNELS, image_over, is_photo, pixels_of, replaces


@replaces(Image.Image, "filter")
def blur_like_pillow(image: Any, filter: Any) -> Any:
    """Pillow's GaussianBlur is three boxes in each direction, whose outermost taps count only in part."""
    radius = filter.radius if type(filter) is ImageFilter.GaussianBlur else None
    # OpenCV's time grows with the box, and Pillow's does not.
    if not isinstance(radius, (int, float)) or not 0 < radius <= 8 or not is_photo(image):
        return NotImplemented
    variance = radius**2 / 3
    whole = int((math.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (variance - whole * (whole + 1) / 3) / (2 * ((whole + 1) ** 2 - variance))
    box = np.array([part, *[1] * (2 * whole + 1), part], np.float32)
    box /= box.sum()
    pixels = pixels_of(image)
    for _ in range(3):
        pixels = cv2.sepFilter2D(pixels, -1, box, box, borderType=cv2.BORDER_REPLICATE)
    return image_over(pixels, like=image)


@replaces(transforms.functional, "gaussian_blur")
@replaces(KERNELS[v2.functional.gaussian_blur], Image.Image)
def blur_like_torchvision(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """Along the rows and then down the columns, where the original takes both at once, in floats."""
    if not is_photo(img) or not (weights := gaussian_weights(img, kernel_size, sigma)):
        return NotImplemented
    across, down = weights
    return image_over(cv2.sepFilter2D(pixels_of(img), -1, across, down, borderType=cv2.BORDER_REFLECT_101), like=img)


# Pillow's share of red, green and blue in grey.
_LUMA = np.array([0.299, 0.587, 0.114, 0])


@replaces(_functional_pil, "adjust_brightness")
def adjust_brightness(image: Any, brightness_factor: float) -> Any:
    """A blend with black, which Pillow rounds down."""
    if not is_photo(image) or brightness_factor < 0:
        return NotImplemented
    return image_over(cv2.convertScaleAbs(pixels_of(image), alpha=float(brightness_factor), beta=-0.499), like=image)


@replaces(_functional_pil, "adjust_contrast")
@replaces(KERNELS[v2.functional.adjust_contrast], Image.Image)
def adjust_contrast(image: Any, contrast_factor: float) -> Any:
    """A blend with the mean grey."""
    if not is_photo(image) or not 0 <= contrast_factor <= 2:
        return NotImplemented
    pixels, factor = pixels_of(image), float(contrast_factor)
    offset = (1 - factor) * round(_LUMA @ cv2.mean(pixels)) - 0.499
    return image_over(cv2.addWeighted(pixels, factor, pixels, 0, offset, dst=pixels), like=image)


@replaces(_functional_pil, "adjust_saturation")
@replaces(KERNELS[v2.functional.adjust_saturation], Image.Image)
def adjust_saturation(image: Any, saturation_factor: float) -> Any:
    """A blend with each pixel's own grey."""
    if not is_photo(image) or not 0 <= saturation_factor <= 2:
        return NotImplemented
    pixels, factor = pixels_of(image), float(saturation_factor)
    grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY), cv2.COLOR_GRAY2RGBA)
    blended = cv2.addWeighted(pixels, factor, grey, 1 - factor, -0.499, dst=pixels)
    return image_over(blended, like=image)


# --- Keeping what OpenCV decodes, as `decoding.py` does for Pillow.

_imread = cv2.imread
_imdecode = cv2.imdecode


@replaces(cv2, "imread")
def imread_kept(filename: Any, flags: int = cv2.IMREAD_COLOR, *arguments: Any, **keywords: Any) -> Any:
    if arguments or keywords or not os.path.isfile(filename) or not os.access(filename, os.R_OK):
        return NotImplemented
    return _kept(Path(filename).read_bytes(), f"imread {flags}", lambda: _imread(filename, flags))


@replaces(cv2, "imdecode")
def imdecode_kept(buf: Any, flags: int, *arguments: Any, **keywords: Any) -> Any:
    if arguments or keywords or not isinstance(buf, np.ndarray):
        return NotImplemented
    return _kept(buf.tobytes(), f"imdecode {flags}", lambda: _imdecode(buf, flags))


def _kept(encoded: bytes, call: str, decode: Callable[[], Any]) -> Any:
    path = KEPT.path_of(encoded, f"OpenCV {cv2.__version__} {call}")
    pixels = KEPT.get(path)
    if pixels is None:
        pixels = decode()
        if pixels is not None and pixels.dtype == np.uint8 and KEPT.has_room(path, pixels.nbytes):
            KEPT.put(path, pixels)
    return pixels


@replaces(cv2, "imencode", "imwrite")
def note_opencv_encoding(*_: Any, **__: Any) -> Any:
    return note_encoding()
