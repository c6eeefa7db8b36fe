"""The v1 segmentation steps. Each takes an image and a class mask, which is a plain tensor or a PIL image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision.transforms.functional as F
from torchvision import transforms

Pair = tuple[Any, Any]

# The class that a loss ignores.
PADDING_CLASS = 255


class PILToTensor:
    """Makes the image and the mask uint8 tensors."""

    def __call__(self, image: Any, mask: Any) -> Pair:
        image = F.pil_to_tensor(image)
        if not torch.is_tensor(mask):
            mask = F.pil_to_tensor(mask)[0]
        return image, mask


@dataclass
class RandomResize:
    """Resizes both so that the shorter side has a random length."""

    min_size: int
    max_size: int

    def __call__(self, image: Any, mask: Any) -> Pair:
        size = [int(torch.randint(self.min_size, self.max_size, ()))]
        nearest = F.InterpolationMode.NEAREST
        mask = F.resize(mask[None], size, nearest)[0] if torch.is_tensor(mask) else F.resize(mask, size, nearest)
        return F.resize(image, size, antialias=True), mask


@dataclass
class RandomHorizontalFlip:
    """Mirrors both."""

    p: float = 0.5

    def __call__(self, image: Any, mask: Any) -> Pair:
        if torch.rand(1) < self.p:
            return F.hflip(image), F.hflip(mask)
        return image, mask


@dataclass
class PadIfSmaller:
    """Pads both to the right and below, until each side has at least `size`."""

    size: int

    def __call__(self, image: Any, mask: Any) -> Pair:
        padding = padding_to(F.get_dimensions(mask)[1:], self.size)
        if not any(padding):
            return image, mask
        return F.pad(image, padding, fill=0), F.pad(mask, padding, fill=PADDING_CLASS)


@dataclass
class RandomCrop:
    """Cuts the same random square out of both."""

    size: int

    def __call__(self, image: Any, mask: Any) -> Pair:
        window = transforms.RandomCrop.get_params(image, (self.size, self.size))
        return F.crop(image, *window), F.crop(mask, *window)


@dataclass
class ToDtype:
    """Scales the image to another dtype, and makes the mask int64."""

    dtype: torch.dtype

    def __call__(self, image: Any, mask: Any) -> Pair:
        return F.convert_image_dtype(image, self.dtype), mask.to(torch.int64)


@dataclass
class Normalize:
    """Normalises the image, and passes the mask on."""

    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, image: Any, mask: Any) -> Pair:
        return F.normalize(image, self.mean, self.std), mask


def padding_to(image_size: Sequence[int], size: int) -> list[int]:
    """Left, top, right and bottom."""
    right = max(size - image_size[1], 0)
    bottom = max(size - image_size[0], 0)
    return [0, 0, right, bottom]
