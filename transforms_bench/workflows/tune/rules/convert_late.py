"""The conversion to float, and Normalize, after the steps that shrink the image.

Both work on each pixel alone and draw nothing, so they pass a flip or a crop exactly, unless the crop pads. They pass a
bilinear resize too, whose weights add up to one; on 8 bits it then rounds once in each direction. Other filters can
overshoot, which 8 bits would clip.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....runtime.speed_up.steps.cropping import BatchedIoUCrop, CropWithoutPadding
from ..parts import Change, Part, Rewrite, is_conversion, is_flip, is_plain_crop, is_smooth_resize, least_side

# Half a level for each rounding, and a little for the weights, which are rounded too.
_RESIZE_ERROR = 1.25


def _apply(parts: list[Part]) -> Iterator[Change]:
    for start, part in enumerate(parts):
        # ToTensor leaves a PIL image to the steps, which then differ from a tensor's in what they do to targets.
        if not is_conversion(part) or (part.is_a("ToTensor") and not part.given.alone):
            continue
        if start == 0 or type(parts[start - 1].step) is not CropWithoutPadding:
            # The furthest first. A nearer stop may be exact where that one is not.
            yield from reversed(list(_stops(parts, start)))


def _stops(parts: list[Part], start: int) -> Iterator[Change]:
    moved = [parts[start].noted("Converted last, when there are fewer pixels.")]
    passed: list[Part] = []
    side = 0
    for end, later in enumerate(parts[start + 1 :], start + 2):
        if later.is_a("Normalize") and len(moved) == 1:
            moved.append(later)
            continue
        earlier = replace(later, given=moved[0].given)
        # Where CenterCrop pads, it pads with zeros, which only Normalize would change.
        if later.is_a("CenterCrop") and len(moved) > 1 and side < max(later.step.size):
            if later.given.alone:
                padding = replace(later, error=0, comment="")
                yield Change(start, end, [*passed, earlier.becomes(CropWithoutPadding, earlier), *moved, padding])
            return
        if is_smooth_resize(later):
            earlier = earlier.noted("", _RESIZE_ERROR)
            side = least_side(later)
        elif is_plain_crop(later):
            side = min(later.step.size)
        elif later.is_a("RandomIoUCrop") or type(later.step) is BatchedIoUCrop:
            side = 0
        elif not is_flip(later):
            return
        passed.append(earlier)
        yield Change(start, end, [*passed, *moved])


REWRITE = Rewrite("convert-late", "The conversion to float comes after the steps that shrink the image", _apply)
