"""Blurring."""

import functools
import importlib
import math
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision import transforms
from torchvision.transforms import v2

from .pillow import WithMethod, image_of, padded_pixels


class SeparableBlur:
    """A GaussianBlur that goes along the rows and then down the columns."""

    def __init__(self, blur: Any) -> None:
        self.blur = blur

    def __call__(self, image: Any) -> Any:
        (width, height) = self.blur.kernel_size
        if min(v2.functional.get_size(image)) <= max(width, height) // 2:
            return self.blur(image)
        is_pil = isinstance(image, Image.Image)
        sigma = torch.empty(1).uniform_(*self.blur.sigma).item()
        plain = transforms.functional.pil_to_tensor(image) if is_pil else image.as_subclass(torch.Tensor)
        blurred = self._along(self._along(plain.contiguous().float(), -1, width, sigma), -2, height, sigma)
        blurred = blurred.round_().byte() if plain.dtype == torch.uint8 else blurred
        if is_pil:
            return Image.merge("RGB", [Image.fromarray(plane) for plane in blurred.numpy()])
        return blurred.as_subclass(type(image))

    @staticmethod
    def _along(image: Any, axis: int, taps: int, sigma: float) -> Any:
        weights = torch.exp(-0.5 * (torch.arange(taps // 2 + 1, dtype=torch.float64) / sigma) ** 2)
        weights /= 2 * weights.sum() - 1
        reach = int((weights.flip(0).cumsum(0) > 2.5e-5).sum()) - 1
        padded = torch.nn.functional.pad(image, [reach, reach, 0, 0] if axis == -1 else [0, 0, reach, reach], "reflect")
        centre, *others = (weights / (2 * weights[: reach + 1].sum() - weights[0]))[: reach + 1].tolist()
        blurred = image * centre
        for distance, weight in enumerate(others, 1):
            for start in (reach - distance, reach + distance):
                blurred.add_(padded.narrow(axis, start, image.shape[axis]), alpha=weight)
        return blurred


def blurred_by_opencv(step: Any) -> Any:
    """Where OpenCV is not installed, the step stays as it is."""
    try:
        cv2 = importlib.import_module("cv2")
    except ImportError:
        return step
    return WithMethod(step, "filter", functools.partial(_blur_by_opencv, cv2))


def _blur_by_opencv(cv2: Any, window: Any, filter: Any) -> Any:
    """Pillow's GaussianBlur is three boxes in each direction, whose outermost taps count only in part."""
    radius = getattr(filter, "radius", None)
    if type(filter) is not ImageFilter.GaussianBlur or not isinstance(radius, (int, float)):
        return None
    # OpenCV's time grows with the box, and Pillow's does not.
    if not 0 < radius <= 8:
        return None
    variance = radius**2 / 3
    whole = int((math.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (variance - whole * (whole + 1) / 3) / (2 * ((whole + 1) ** 2 - variance))
    box = np.array([part, *[1] * (2 * whole + 1), part], np.float32)
    box /= box.sum()
    pixels = padded_pixels(window.source, window.box)
    for _ in range(3):
        pixels = cv2.sepFilter2D(pixels, -1, box, box, borderType=cv2.BORDER_REPLICATE)
    return image_of(pixels, like=window)
