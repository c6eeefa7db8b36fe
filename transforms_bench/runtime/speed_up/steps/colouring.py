"""Changing the colours of an RGB image, with the same pixels as Pillow's own conversions give."""

import copy
import functools
from typing import Any

import numpy as np
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from .pillow import image_of, padded_pixels, planes_of


@functools.cache
def _hue_tables() -> tuple[Any, Any]:
    """Pillow makes both, which take 34 MB together.

    The first has the hue for each pair of differences between the channels. The second has the colour for each
    greatest channel, least channel and hue.
    """
    red_less_green, green_less_blue = np.mgrid[-255:256, -255:256]
    green = np.maximum(np.maximum(-red_less_green, green_less_blue), 0)
    colours = np.dstack([green + red_less_green, green, green - green_less_blue]).astype(np.uint8)
    hues = np.array(Image.fromarray(colours).convert("HSV").getchannel("H")).ravel()
    most, least = np.tril_indices(256)
    reds = Image.fromarray(np.dstack([most, least, least]).astype(np.uint8).reshape(-1, 1, 3)).convert("HSV")
    size = 256, len(most)
    every_hue = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
    channels = [one.resize(size, Image.Resampling.NEAREST) for one in (every_hue, *reds.split()[1:])]
    return hues, padded_pixels(Image.merge("HSV", channels).convert("RGB")).view(np.uint32).ravel()


def _adjust_hue(image: Any, hue_factor: float) -> Any:
    if not -0.5 <= hue_factor <= 0.5:
        return transforms.functional.adjust_hue(image, hue_factor)
    hues, colours = _hue_tables()
    planes = planes_of(image)
    red, green, blue = planes.astype(np.int32)
    hue = hues.take((red - green) * 511 + (green - blue) + 255 * 512)
    hue += np.uint8(int(hue_factor * 255) % 256)
    most = planes.max(axis=0).astype(np.int32)
    places = (((most * (most + 1) >> 1) + planes.min(axis=0)) << 8) + hue
    return image_of(colours.take(places)[..., None].view(np.uint8), like=Image.Image())


def _permute_channels(image: Any, permutation: Any) -> Any:
    channels = image.split()
    return Image.merge("RGB", [channels[int(number)] for number in permutation])


class JitterByTables:
    """v1's ColorJitter."""

    def __init__(self, jitter: Any) -> None:
        self.jitter = jitter
        # Now, so that forked workers share them.
        _hue_tables()

    def __call__(self, image: Any) -> Any:
        jitter = self.jitter
        order, *factors = jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
        own = transforms.functional
        adjustments = own.adjust_brightness, own.adjust_contrast, own.adjust_saturation, _adjust_hue
        for number in order.tolist():
            if factors[number] is not None:
                image = adjustments[number](image, factors[number])
        return image


def with_hue_tables(step: Any) -> Any:
    """v2's ColorJitter or RandomPhotometricDistort."""
    _hue_tables()
    kernels = {v2.functional.adjust_hue: _adjust_hue, v2.functional.permute_channels: _permute_channels}

    def call_kernel(functional: Any, image: Any, *arguments: Any, **keywords: Any) -> Any:
        if functional in kernels and isinstance(image, Image.Image):
            return kernels[functional](image, *arguments, **keywords)
        return step._call_kernel(functional, image, *arguments, **keywords)

    changed = copy.copy(step)
    # They share their arguments, since a chance may be changed later.
    changed.make_params = changed._get_params = getattr(step, "make_params", None) or step._get_params
    changed._call_kernel = call_kernel
    return changed
