"""A sweep's dtype and memory layout, which the image is given off the clock as soon as it has become a tensor."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from .variant import Variant


@dataclass
class ImageForm:
    """Gives the image a dtype and a layout, between two steps."""

    dtype: str | None
    layout: str | None
    # What it last made. A strong reference would change which step pays for freeing that.
    made: Any = None

    def __call__(self, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return outputs if torch.is_tensor(inputs[0]) else self.apply(outputs)

    def apply(self, sample: tuple[Any, ...]) -> tuple[Any, ...]:
        image = sample[0]
        if not torch.is_tensor(image) or image.ndim < 3 or (self.made and self.made() is image):
            return sample
        image = F.to_dtype(image, getattr(torch, self.dtype), scale=True) if self.dtype else image
        image = with_layout(image, self.layout) if self.layout else image
        self.made = weakref.ref(image)
        return image, *sample[1:]

    def check(self) -> None:
        """After the last step. A sweep that changed nothing would say that the dtype does not matter."""
        if self.dtype and not self.made:
            raise TypeError('no step makes a tensor, so dtype cannot be set. Add setup = ["ToImage"] to the study')


def image_form_of(variant: Variant) -> ImageForm | None:
    return ImageForm(variant.dtype, variant.memory_layout) if variant.dtype or variant.memory_layout else None


def with_layout(image: torch.Tensor, layout: str) -> torch.Tensor:
    """A copy in either layout, also where it has that layout already, so that both start equally warm."""
    plain = image.as_subclass(torch.Tensor)
    if layout == "contiguous":
        plain = plain.clone(memory_format=torch.contiguous_format)
    else:
        plain = plain.movedim(-3, -1).clone(memory_format=torch.contiguous_format).movedim(-1, -3)
    return tv_tensors.wrap(plain, like=image) if isinstance(image, tv_tensors.TVTensor) else plain
