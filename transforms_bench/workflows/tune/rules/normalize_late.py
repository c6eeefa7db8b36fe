"""Albumentations' Normalize after the steps that shrink the image.

It works on each pixel alone and draws nothing, so it passes a flip, or a crop that does not pad, exactly. It passes a
bilinear resize too, which on 8 bits then rounds. It leaves all targets alone.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....runtime.speed_up.steps.converting import Skipped
from ..parts import Change, Form, Part, Rewrite

_BILINEAR = 1
# Half a level for the rounding, and the rest for OpenCV's weights, which for 8 bits are whole numbers.
_RESIZE_ERROR = 1.25


def _apply(parts: list[Part]) -> Iterator[Change]:
    for start, part in enumerate(parts):
        is_plain = part.is_a("A.Normalize") and part.step.normalization == "standard" and part.step.p == 1
        if is_plain and part.form == Form.ARRAY:
            # The furthest first. A nearer stop may be exact where that one is not.
            yield from reversed(list(_stops(parts, start)))


def _stops(parts: list[Part], start: int) -> Iterator[Change]:
    normalize = parts[start]
    passed = [normalize.becomes(Skipped)]
    for end, later in enumerate(parts[start + 1 :], start + 2):
        earlier = replace(later, given=normalize.given)
        is_resize = later.is_a("A.Resize", "A.RandomResizedCrop", "A.SmallestMaxSize", "A.LongestMaxSize")
        is_crop = later.is_a("A.RandomCrop", "A.CenterCrop") and not getattr(later.step, "pad_if_needed", False)
        if is_resize and later.step.interpolation == _BILINEAR:
            earlier = earlier.noted("", _RESIZE_ERROR)
        elif not is_crop and not later.is_a("A.HorizontalFlip", "A.VerticalFlip"):
            return
        passed.append(earlier)
        yield Change(start, end, [*passed, normalize.noted("Normalized last, when there are fewer pixels.")])


REWRITE = Rewrite("normalize-late", "Normalize comes after the steps that shrink the image", _apply)
