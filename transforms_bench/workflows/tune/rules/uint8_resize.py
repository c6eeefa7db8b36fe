"""Resizing as a uint8 tensor in the channels_last layout, for which torch has its fastest kernel.

Pillow and torch use the same bilinear weights, and each rounds after each of its two passes, so a pixel differs by at
most a level for each pass. The crop is drawn by the original's own code. A contiguous tensor is only laid out anew.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....runtime.speed_up.plan import Given
from ....runtime.speed_up.steps.converting import ToFloat
from ....runtime.speed_up.steps.resizing import ResizeAsUint8, ResizeChannelsLast, resize_of_v2
from ..parts import Change, Form, Part, Rewrite, is_flip, is_plain_crop, is_smooth_resize
from .convert_once import normalized_in_place

_RESIZED = Given("Tensor", "torch.uint8", channels=3, alone=True)


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, part in enumerate(parts):
        if not is_smooth_resize(part) or not part.given.alone:
            continue
        if part.form == Form.PIL and (not part.is_v2 or hasattr(part.step, "make_params")):
            yield from _from_pil(parts, index)
        elif part.form == Form.UINT8 and not part.is_v2 and not part.error:
            # v1 resizes 8 bits by way of floats. Its crop is drawn otherwise than v2's, so only Resize can change.
            if part.is_a("Resize") and part.given.image == "Tensor":
                native = part.becomes(resize_of_v2, part).noted("v2 resizes uint8 as it is.", 1.25)
                yield Change(index, index + 1, [native])
        elif part.form == Form.UINT8 and part.is_v2 and part.given.planar:
            laid_out = part.becomes(ResizeChannelsLast, part).noted("Resized in the layout that is fastest.")
            yield Change(index, index + 1, [laid_out])


def _from_pil(parts: list[Part], start: int) -> Iterator[Change]:
    """Only where nothing but flips and crops, which treat a tensor as they do an image, come before the conversion."""
    resize = parts[start]
    new = [resize.becomes(ResizeAsUint8, resize).noted("Resized as a uint8 tensor, which is faster than in Pillow.", 2)]
    for end, part in enumerate(parts[start + 1 :], start + 2):
        if is_flip(part) or is_plain_crop(part):
            new.append(replace(part, given=_RESIZED))
            continue
        if part.is_a("ToTensor"):
            normalize = [normalized_in_place(one) for one in parts[end : end + 1] if one.is_a("Normalize")]
            yield Change(start, end + len(normalize), [*new, part.becomes(ToFloat), *normalize])
        elif part.is_a("PILToTensor", "ToImage"):
            # The resize gives a tensor already, so PILToTensor is not needed.
            yield Change(start, end, [*new, part] if part.is_a("ToImage") else new)
        return


REWRITE = Rewrite("uint8-resize", "The image is resized as a uint8 tensor, in the layout that is fastest", _apply)
