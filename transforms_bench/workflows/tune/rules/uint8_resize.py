"""Resizing as a uint8 tensor in the channels_last layout, for which torch has its fastest kernel.

Pillow and torch use the same bilinear weights, and each rounds after each of its two passes, so a pixel differs by at
most a level for each pass. The crop is drawn by the original's own code. A contiguous tensor is only laid out anew.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from ..parts import Form, Part, Rewrite, is_conversion, is_flip, is_plain_crop, is_smooth_resize


class ResizeAsUint8(torch.nn.Module):
    """A Resize or a RandomResizedCrop that takes a PIL image and gives a uint8 tensor."""

    keeps_differences_small = True

    def __init__(self, resize: Any) -> None:
        super().__init__()
        self.resize = resize

    def forward(self, image: Any) -> Any:
        resize = self.resize
        if not isinstance(image, Image.Image) or image.mode != "RGB":
            return transforms.functional.pil_to_tensor(resize(image))
        if hasattr(resize, "scale"):
            if isinstance(resize, v2.Transform):
                top, left, height, width = resize.make_params([image]).values()
            else:
                top, left, height, width = resize.get_params(image, resize.scale, resize.ratio)
            image = image.crop((left, top, left + width, top + height))
        pixels = torch.from_numpy(np.frombuffer(bytearray(image.tobytes()), np.uint8))
        pixels = pixels.view(image.height, image.width, 3).permute(2, 0, 1)
        return v2.functional.resize(pixels, resize.size, max_size=getattr(resize, "max_size", None), antialias=True)


class ToFloat(torch.nn.Module):
    """What ToTensor makes of an image's uint8 tensor."""

    keeps_differences_small = True

    def forward(self, image: Any) -> Any:
        return image.contiguous().to(torch.get_default_dtype()).div_(255)


class ChannelsLast(torch.nn.Module):
    """The same image, with the channels of each pixel side by side in memory."""

    keeps_differences_small = True

    def forward(self, image: Any) -> Any:
        if not torch.is_tensor(image) or image.ndim != 3 or image.stride(0) == 1:
            return image
        plain = image.as_subclass(torch.Tensor).permute(1, 2, 0).contiguous().permute(2, 0, 1)
        return plain.as_subclass(type(image))


def _apply(parts: list[Part]) -> Iterator[list[Part]]:
    for index, part in enumerate(parts):
        if not is_smooth_resize(part) or not part.alone:
            continue
        before = parts[:index]
        after = parts[index + 1 :]
        if part.form == Form.PIL and (not part.is_v2 or hasattr(part.step, "make_params")):
            yield from _from_pil(before, part, after)
        elif part.form == Form.UINT8 and not part.is_v2 and not part.error:
            # v1 resizes 8 bits by way of floats. Its crop is drawn otherwise than v2's, so only Resize can change.
            if part.is_a("Resize"):
                native = v2.Resize(part.step.size, max_size=part.step.max_size)
                yield [*before, part.becomes(native, "v2 resizes uint8 as it is.", 1.25), *after]
        elif (
            part.form == Form.UINT8
            and part.planar
            and all(map(_ignores_layout, after))
            and not any(type(one.step) is ChannelsLast for one in before)
        ):
            yield [*before, Part(ChannelsLast(), comment="The layout that is resized fastest."), part, *after]


def _ignores_layout(part: Part) -> bool:
    """Noise, for one, is drawn in the order in which the pixels lie."""
    return is_flip(part) or is_plain_crop(part) or is_conversion(part) or part.is_a("Normalize", "ToPureTensor")


def _from_pil(before: list[Part], resize: Part, after: list[Part]) -> Iterator[list[Part]]:
    """Only where nothing but flips and crops, which treat a tensor as they do an image, come before the conversion."""
    count = next((n for n, part in enumerate(after) if not is_flip(part) and not is_plain_crop(part)), len(after))
    between = after[:count]
    (convert, *rest) = after[count:] or [Part(None)]
    if not convert.is_a("ToTensor", "PILToTensor", "ToImage"):
        return
    if convert.is_a("ToTensor") and rest and rest[0].is_a("Normalize"):
        normalize = type(rest[0].step)(rest[0].step.mean, rest[0].step.std, inplace=True)
        rest[0] = rest[0].becomes(normalize, "In place, since the tensor is new.")
    if convert.is_a("ToTensor"):
        converted = [convert.becomes(ToFloat(), "")]
    else:
        # The resize gives a tensor already, so PILToTensor is not needed.
        converted = [convert] if convert.is_a("ToImage") else []
    resized = resize.becomes(
        ResizeAsUint8(resize.step), "Resized as a uint8 tensor, which is faster than in Pillow.", 2
    )
    yield [*before, resized, *between, *converted, *rest]


REWRITE = Rewrite("uint8-resize", "The image is resized as a uint8 tensor, in the layout that is fastest", _apply)
