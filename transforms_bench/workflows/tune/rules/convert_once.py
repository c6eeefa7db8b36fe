"""One conversion, then Normalize in place.

Exact: the conversion from 8 bits always makes a new tensor, which nothing else holds, and the same float32 operations
follow in the same order.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from ..parts import Part, Rewrite, is_conversion
from ..spelling import arguments_of


class ToNormalizedTensor(torch.nn.Module):
    """ToTensor and Normalize in one float tensor, where they would make three."""

    keeps_differences_small = True

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self._mean, self._std = (torch.as_tensor(one, dtype=torch.float32).reshape(-1, 1, 1) for one in (mean, std))

    def forward(self, image: Any) -> Any:
        if not isinstance(image, Image.Image) or image.mode != "RGB" or torch.get_default_dtype() != torch.float32:
            return transforms.functional.normalize(transforms.functional.to_tensor(image), self.mean, self.std)
        # Pillow takes a channel out faster than torch can gather it.
        planes = np.frombuffer(bytearray().join(image.tobytes("raw", band) for band in "RGB"), np.uint8)
        pixels = torch.from_numpy(planes).view(3, image.height, image.width)
        return pixels.float().div_(255).sub_(self._mean).div_(self._std)


def _apply(parts: list[Part]) -> Iterator[list[Part]]:
    for index, (convert, normalize) in enumerate(pairwise(parts)):
        if not is_conversion(convert) or not normalize.is_a("Normalize"):
            continue
        before = parts[:index]
        after = parts[index + 2 :]
        if convert.is_a("ToTensor") and convert.alone:
            fused = ToNormalizedTensor(normalize.step.mean, normalize.step.std)
            yield [*before, convert.becomes(fused, "ToTensor and Normalize in one tensor."), *after]
        elif not normalize.step.inplace:
            in_place = type(normalize.step)(**arguments_of(normalize.step), inplace=True)
            yield [*before, convert, normalize.becomes(in_place, "In place, since the tensor is new."), *after]


REWRITE = Rewrite("convert-once", "The image is converted once, and Normalize works in place", _apply)
