"""Resizing."""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from .pillow import WithMethod, image_of, padded_pixels


def resized_by_torch(step: Any) -> Any:
    return WithMethod(step, "resize", _resize_by_torch)


def _resize_by_torch(window: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Any:
    mode = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}.get(resample)
    # Pillow's releases differ in what they do with a very tall image.
    if mode is None or box or reducing_gap or min(size) < 1 or window.height > 100 * window.width:
        return None
    width, height = size
    pixels = torch.from_numpy(padded_pixels(window.source, window.box))[None].permute(0, 3, 1, 2)
    # What a bicubic pass overshoots is clipped before the next, so the two must come in Pillow's order.
    loses_mostly_rows = window.height - height > 2 * max(window.width - width, 0)
    if mode == "bicubic" and loses_mostly_rows and _can_begin_with_rows():
        pixels = torch.nn.functional.interpolate(pixels, (height, window.width), mode=mode, antialias=True)
    pixels = torch.nn.functional.interpolate(pixels, (height, width), mode=mode, antialias=True)
    return image_of(pixels[0].permute(1, 2, 0).numpy(), like=window)


@functools.cache
def _can_begin_with_rows() -> bool:
    """Pillow 13 first takes rows away where it loses over twice as many as columns. Earlier releases never do."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 12), np.uint8))
    return noise.resize((9, 8)) == noise.resize((12, 8)).resize((9, 8))


def decoded_smaller(step: Any) -> Any:
    return WithMethod(step, "resize", _resize_from_reduced)


def _resize_from_reduced(
    window: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    """A JPEG that is still undecoded is decoded at the smallest scale that leaves the window the output's pixels."""
    left, top, right, bottom = window.in_source(box or (0, 0, *window.size))
    scales = [one for one in (8, 4, 2) if right - left >= one * size[0] and bottom - top >= one * size[1]]
    reduced = window.source.reduced(scales[0]) if scales and hasattr(window.source, "reduced") else None
    if reduced is None:
        return None
    return reduced.resize(size, resample, [side / scales[0] for side in (left, top, right, bottom)], reducing_gap)


class ResizeChannelsLast:
    """Resizes a planar image with the channels of each pixel side by side in memory. It gives a planar one again."""

    def __init__(self, resize: Any) -> None:
        self.resize = resize

    def __call__(self, image: Any) -> Any:
        if image.stride(0) < image.stride(2):
            return self.resize(image)
        plain = image.as_subclass(torch.Tensor).permute(1, 2, 0).contiguous().permute(2, 0, 1)
        # Noise, for one, is drawn in the order in which the pixels lie.
        return self.resize(plain.as_subclass(type(image))).contiguous().as_subclass(type(image))


def resize_of_v2(resize: Any) -> Any:
    return v2.Resize(resize.size, max_size=resize.max_size)


class ResizeKeptWindow:
    """A Resize of a PIL image and the crop after it, without the pixels that the crop would drop."""

    def __init__(self, resize: Any, crop: Any) -> None:
        self.resize = resize
        self.crop = crop

    def __call__(self, image: Any) -> Any:
        (height, width) = self._resized(image)
        (rows, columns) = self.crop.size
        if height < rows or width < columns:
            return self.crop(self.resize(image))
        # The crop of a tensor is a view, whose start tells where it lies.
        top, left = divmod(self.crop(torch.empty(1, height, width, dtype=torch.uint8)).storage_offset(), width)
        across = image.width / width
        down = image.height / height
        box = (
            left * across,
            top * down,
            min((left + columns) * across, image.width),
            min((top + rows) * down, image.height),
        )
        return image.resize((columns, rows), Image.Resampling.BILINEAR, box)

    def _resized(self, image: Any) -> Any:
        size = self.resize.size if isinstance(self.resize.size, (list, tuple)) else [self.resize.size]
        if len(size) == 2:
            return size
        longer = int(size[0] * max(image.size) / min(image.size))
        return (longer, size[0]) if image.width <= image.height else (size[0], longer)
