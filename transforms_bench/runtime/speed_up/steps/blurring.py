"""Blurring."""

from typing import Any

import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2


class SeparableBlur:
    """A GaussianBlur that goes along the rows and then down the columns."""

    def __init__(self, blur: Any) -> None:
        self.blur = blur

    def __call__(self, image: Any) -> Any:
        (width, height) = self.blur.kernel_size
        if min(v2.functional.get_size(image)) <= max(width, height) // 2:
            return self.blur(image)
        is_pil = isinstance(image, Image.Image)
        sigma = torch.empty(1).uniform_(*self.blur.sigma).item()
        plain = transforms.functional.pil_to_tensor(image) if is_pil else image.as_subclass(torch.Tensor)
        blurred = self._along(self._along(plain.contiguous().float(), -1, width, sigma), -2, height, sigma)
        blurred = blurred.round_().byte() if plain.dtype == torch.uint8 else blurred
        if is_pil:
            return Image.merge("RGB", [Image.fromarray(plane) for plane in blurred.numpy()])
        return blurred.as_subclass(type(image))

    @staticmethod
    def _along(image: Any, axis: int, taps: int, sigma: float) -> Any:
        weights = torch.exp(-0.5 * (torch.arange(taps // 2 + 1, dtype=torch.float64) / sigma) ** 2)
        weights /= 2 * weights.sum() - 1
        reach = int((weights.flip(0).cumsum(0) > 2.5e-5).sum()) - 1
        padded = torch.nn.functional.pad(image, [reach, reach, 0, 0] if axis == -1 else [0, 0, reach, reach], "reflect")
        centre, *others = (weights / (2 * weights[: reach + 1].sum() - weights[0]))[: reach + 1].tolist()
        blurred = image * centre
        for distance, weight in enumerate(others, 1):
            for start in (reach - distance, reach + distance):
                blurred.add_(padded.narrow(axis, start, image.shape[axis]), alpha=weight)
        return blurred
