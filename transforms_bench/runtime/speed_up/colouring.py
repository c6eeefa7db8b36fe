"""Changing the colours of an RGB image, with the same pixels as Pillow's own conversions give.

Pillow's hue depends only on the differences between the channels, and its saturation and value only on the greatest
and the least of them. Pillow itself fills the tables. They are made on import, so that forked workers share them.
"""

from typing import Any

import numpy as np
from PIL import Image
from torchvision.transforms import _functional_pil, v2

from .patching import KERNELS, replaces
from .pillow import image_over, is_rgb, pixels_of, planes_of


def _hue_table() -> Any:
    red_less_green, green_less_blue = np.mgrid[-255:256, -255:256]
    green = np.maximum(np.maximum(-red_less_green, green_less_blue), 0)
    colours = np.dstack([green + red_less_green, green, green - green_less_blue]).astype(np.uint8)
    return np.array(Image.fromarray(colours).convert("HSV").getchannel("H")).ravel()


# Pillow's hue for each pair of differences between the channels.
HUES = _hue_table()


def _colour_table() -> Any:
    most, least = np.tril_indices(256)
    reds = Image.fromarray(np.dstack([most, least, least]).astype(np.uint8).reshape(-1, 1, 3)).convert("HSV")
    every_hue = Image.fromarray(np.arange(256, dtype=np.uint8)[None])
    channels = [one.resize((256, len(most)), Image.Resampling.NEAREST) for one in (every_hue, *reds.split()[1:])]
    return pixels_of(Image.merge("HSV", channels).convert("RGB")).view(np.uint32).ravel()


# The colour for each greatest channel, least channel and hue. It takes 34 MB.
COLOURS = _colour_table()


@replaces(_functional_pil, "adjust_hue")
@replaces(KERNELS[v2.functional.adjust_hue], Image.Image)
def adjust_hue(image: Any, hue_factor: float) -> Any:
    """It looks each colour up, where the original goes to HSV and back."""
    if not is_rgb(image) or not -0.5 <= hue_factor <= 0.5:
        return NotImplemented
    red, green, blue = planes_of(image)
    differences = np.multiply(red, 511, dtype=np.int32) - np.multiply(green, 510, dtype=np.int32) - blue + 255 * 512
    # No index is out of range, and "wrap" is the mode that spends least on that.
    hues = HUES.take(differences, mode="wrap") + np.uint8(int(hue_factor * 255) % 256)
    most = np.maximum(np.maximum(red, green), blue).astype(np.int32)
    places = most * (most + 1) >> 1
    places += np.minimum(np.minimum(red, green), blue)
    places <<= 8
    places += hues
    return image_over(COLOURS.take(places, mode="wrap")[..., None].view(np.uint8), like=image)


@replaces(KERNELS[v2.functional.permute_channels], Image.Image)
def permute_channels(image: Any, permutation: Any) -> Any:
    """The original goes by way of a tensor."""
    if not is_rgb(image) or sorted(map(int, permutation)) != [0, 1, 2]:
        return NotImplemented
    channels = image.split()
    return Image.merge("RGB", [channels[int(number)] for number in permutation])
