"""Blurring and colour changes by OpenCV, which rounds in other places than Pillow and torch do."""

import math
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageFilter
from torchvision import transforms
from torchvision.transforms import _functional_pil, v2

from .blurring import gaussian_weights
from .patching import KERNELS, replaces
from .pillow import image_over, is_photo, pixels_of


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
