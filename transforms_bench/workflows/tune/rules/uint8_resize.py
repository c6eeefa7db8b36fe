"""Resizing by torch's kernel for uint8 in the channels_last layout, which is its fastest.

Pillow and torch use the same weights, and each rounds after each of its two passes, so a pixel differs by at most a
level for each pass. A bicubic second pass can make the first one's level a little more. The step's own code draws the
crop and the size, and transforms the targets. A planar tensor is only laid out anew, which is exact.
"""

from ....runtime.speed_up.steps.resizing import ResizeChannelsLast, resize_of_v2, resized_by_torch
from ..parts import Form, Part, Rewrite, each_step, filters_of, is_resize, is_smooth_resize

_ERRORS = {"bilinear": 2, "bicubic": 3}


def _change(part: Part) -> Part | None:
    if (
        part.form == Form.PIL
        and is_resize(part)
        and (errors := [_ERRORS[one] for one in filters_of(part) & _ERRORS.keys()])
    ):
        return part.becomes(resized_by_torch, part).noted("Resized by torch, which is faster than Pillow.", max(errors))
    if part.form != Form.UINT8 or not is_smooth_resize(part) or not part.given.alone:
        return None
    if part.is_v2 and part.given.planar:
        return part.becomes(ResizeChannelsLast, part).noted("Resized in the layout that is fastest.")
    # v1 resizes 8 bits by way of floats. Its crop is drawn otherwise than v2's, so only Resize can change.
    if not part.is_v2 and part.is_a("Resize") and part.given.image == "Tensor" and not part.error:
        return part.becomes(resize_of_v2, part).noted("v2 resizes uint8 as it is.", 1.25)
    return None


REWRITE = Rewrite("uint8-resize", "The image is resized by torch's fastest kernel for uint8", each_step(_change))
