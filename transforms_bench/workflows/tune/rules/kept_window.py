"""Resizing only the window that the next crop keeps.

Pillow's `box` samples the same places with the same filter, also beyond the window's edge. Either way each of two
passes rounds by half a level, so the two differ by at most 2. That holds only for bilinear: Pillow chooses the passes'
order by the sizes, and clips another filter's overshoot between them. The crop places the window itself, with its own
draws. An image that it would pad goes the original's way.
"""

from collections.abc import Iterator
from itertools import pairwise

from ....runtime.speed_up.steps.resizing import ResizeKeptWindow
from ..parts import Change, Form, Part, Rewrite, filters_of, is_plain_crop


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, (resize, crop) in enumerate(pairwise(parts)):
        resizes = resize.is_a("Resize") and resize.step.max_size is None and filters_of(resize) == {"bilinear"}
        if resizes and resize.form == Form.PIL and resize.given.alone and is_plain_crop(crop):
            both = resize.becomes(ResizeKeptWindow, resize, crop)
            yield Change(index, index + 2, [both.noted("Only the window that the crop keeps is resized.", 2)])


REWRITE = Rewrite("kept-window", "Only the window that the crop keeps is resized", _apply)
