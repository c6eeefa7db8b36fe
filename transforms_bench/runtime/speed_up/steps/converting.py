"""From an image to a tensor, and from 8 bits to normalized floats."""

import copy
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from .pillow import planes_of


class ToNormalizedTensor:
    """ToTensor and Normalize of an RGB image in one float tensor, where they would make three."""

    def __init__(self, normalize: Any) -> None:
        self.mean = torch.as_tensor(normalize.mean, dtype=torch.float32).reshape(-1, 1, 1)
        self.std = torch.as_tensor(normalize.std, dtype=torch.float32).reshape(-1, 1, 1)

    def __call__(self, image: Any) -> Any:
        return torch.from_numpy(planes_of(image)).float().div_(255).sub_(self.mean).div_(self.std)


def in_place(normalize: Any) -> Any:
    changed = copy.copy(normalize)
    changed.inplace = True
    return changed


class ToTensorByPlanes:
    """ToTensor of an RGB image."""

    def __call__(self, image: Any) -> Any:
        return torch.from_numpy(planes_of(image)).float().div_(255)


class NormalizeByRows(v2.Normalize):
    """Where a pixel's channels lie side by side, it takes a whole row at once. torch would take three values."""

    def __init__(self, normalize: Any) -> None:
        self.__dict__.update(vars(normalize))

    def _call_kernel(self, functional: Any, image: Any, *arguments: Any, **keywords: Any) -> Any:
        is_image = type(image) in (torch.Tensor, tv_tensors.Image) and image.ndim == 3 and image.dtype == torch.float32
        pixels: Any = image.as_subclass(torch.Tensor).permute(1, 2, 0) if is_image else None
        if not is_image or not pixels.is_contiguous() or not pixels.shape[2] == len(self.mean) == len(self.std):
            return super()._call_kernel(functional, image, *arguments, **keywords)
        mean, std = (torch.tensor(one, dtype=torch.float32).repeat(pixels.shape[1]) for one in (self.mean, self.std))
        rows = pixels.flatten(1)
        rows = (rows.sub_(mean) if self.inplace else rows.sub(mean)).div_(std)
        return rows.view(pixels.shape).permute(2, 0, 1).as_subclass(type(image))


class Skipped:
    """It stands where one of Albumentations' steps stood, so that boxes are still filtered there."""

    def __call__(self, **data: Any) -> Any:
        return data
