"""Resizing as a uint8 tensor in the channels_last layout, for which torch has its fastest kernel.

Pillow and torch use the same bilinear weights, and each rounds after each of its two passes, so a pixel differs by at
most a level for each pass. The crop is drawn by the original's own code. A contiguous tensor is only laid out anew.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from ....runtime.speed_up.plan import Given
from ..parts import Change, Form, Part, Rewrite, is_conversion, is_flip, is_plain_crop, is_smooth_resize
from .convert_once import normalized_in_place

_RESIZED = Given("Tensor", "torch.uint8", channels=3, alone=True)


class ResizeAsUint8:
    """A Resize or a RandomResizedCrop that takes an RGB image and gives a uint8 tensor."""

    def __init__(self, resize: Any) -> None:
        self.resize = resize

    def __call__(self, image: Any) -> Any:
        resize = self.resize
        if hasattr(resize, "scale"):
            if isinstance(resize, v2.Transform):
                top, left, height, width = resize.make_params([image]).values()
            else:
                top, left, height, width = resize.get_params(image, resize.scale, resize.ratio)
            image = image.crop((left, top, left + width, top + height))
        pixels = torch.from_numpy(np.frombuffer(bytearray(image.tobytes()), np.uint8))
        pixels = pixels.view(image.height, image.width, 3).permute(2, 0, 1)
        return v2.functional.resize(pixels, resize.size, max_size=getattr(resize, "max_size", None), antialias=True)


class ToFloat:
    """What ToTensor makes of an image's uint8 tensor."""

    def __call__(self, image: Any) -> Any:
        return image.contiguous().float().div_(255)


class ChannelsLast:
    """The same image, with the channels of each pixel side by side in memory."""

    def __call__(self, image: Any) -> Any:
        plain = image.as_subclass(torch.Tensor).permute(1, 2, 0).contiguous().permute(2, 0, 1)
        return plain.as_subclass(type(image))


def resize_of_v2(resize: Any) -> Any:
    return v2.Resize(resize.size, max_size=resize.max_size)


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
        elif part.form == Form.UINT8 and part.given.planar and all(map(_ignores_layout, parts[index + 1 :])):
            laid_out = replace(part, error=0, comment="In the layout that is resized fastest.").becomes(ChannelsLast)
            yield Change(index, index + 1, [laid_out, replace(part, given=part.given._replace(planar=False))])


def _ignores_layout(part: Part) -> bool:
    """Noise, for one, is drawn in the order in which the pixels lie."""
    return is_flip(part) or is_plain_crop(part) or is_conversion(part) or part.is_a("Normalize", "ToPureTensor")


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
