"""Resizing only the window that the next crop keeps.

Pillow's `box` samples the same places with the same filter, also beyond the window's edge. Either way each of two
passes rounds by half a level, so the two differ by at most 2. That holds only for bilinear: Pillow chooses the passes'
order by the sizes, and clips another filter's overshoot between them. The crop places the window itself, with its own
draws. An image that it would pad goes the original's way.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from PIL import Image

from ..parts import Change, Form, Part, Rewrite, interpolation, is_plain_crop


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


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, (resize, crop) in enumerate(pairwise(parts)):
        resizes = resize.is_a("Resize") and resize.step.max_size is None and interpolation(resize) == "bilinear"
        if resizes and resize.form == Form.PIL and resize.given.alone and is_plain_crop(crop):
            both = resize.becomes(ResizeKeptWindow, resize, crop)
            yield Change(index, index + 2, [both.noted("Only the window that the crop keeps is resized.", 2)])


REWRITE = Rewrite("kept-window", "Only the window that the crop keeps is resized", _apply)
