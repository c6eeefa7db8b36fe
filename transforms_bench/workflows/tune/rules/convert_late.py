"""The conversion to float, and Normalize, after the steps that shrink the image.

Both work on each pixel alone and draw nothing, so they pass a flip or a crop exactly, unless the crop pads. They pass a
bilinear resize too, whose weights add up to one; on 8 bits it then rounds once in each direction. Other filters can
overshoot, which 8 bits would clip.
"""

from collections.abc import Iterator

from ..parts import Part, Rewrite, is_conversion, is_flip, is_plain_crop, is_smooth_resize, least_side
from .iou_crop import BatchedIoUCrop

# Half a level for each rounding, and a little for the weights, which are rounded too.
_RESIZE_ERROR = 1.25


def _apply(parts: list[Part]) -> Iterator[list[Part]]:
    for start, part in enumerate(parts):
        # ToTensor leaves a PIL image to the steps, which then differ from a tensor's in what they do to targets.
        if not is_conversion(part) or (part.is_a("ToTensor") and not part.alone):
            continue
        moved = [part]
        passed = []
        side = 0
        stops = []
        for end, later in enumerate(parts[start + 1 :], start + 2):
            if later.is_a("Normalize") and len(moved) == 1:
                moved.append(later)
                continue
            if is_smooth_resize(later):
                passed.append(later.becomes(later.step, "", _RESIZE_ERROR))
                side = least_side(later)
            elif is_plain_crop(later) and (len(moved) == 1 or later.is_a("RandomCrop") or side >= max(later.step.size)):
                # Where CenterCrop pads, it pads with zeros, which only Normalize would change.
                passed.append(later)
                side = min(later.step.size)
            elif is_flip(later) or later.is_a("RandomIoUCrop") or type(later.step) is BatchedIoUCrop:
                passed.append(later)
                side = side if is_flip(later) else 0
            else:
                break
            first = moved[0].becomes(moved[0].step, "Converted last, when there are fewer pixels.")
            stops.append([*parts[:start], *passed, first, *moved[1:], *parts[end:]])
        # The furthest first. A nearer stop may be exact where that one is not.
        yield from reversed(stops)


REWRITE = Rewrite("convert-late", "The conversion to float comes after the steps that shrink the image", _apply)
