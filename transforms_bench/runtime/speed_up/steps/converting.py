"""From an image to a tensor, and from 8 bits to normalized floats."""

import copy
from typing import Any

import numpy as np
import torch


class ToNormalizedTensor:
    """ToTensor and Normalize of an RGB image in one float tensor, where they would make three."""

    def __init__(self, normalize: Any) -> None:
        self.mean = torch.as_tensor(normalize.mean, dtype=torch.float32).reshape(-1, 1, 1)
        self.std = torch.as_tensor(normalize.std, dtype=torch.float32).reshape(-1, 1, 1)

    def __call__(self, image: Any) -> Any:
        # Pillow takes a channel out faster than torch can gather it.
        planes = np.frombuffer(bytearray().join(image.tobytes("raw", band) for band in "RGB"), np.uint8)
        pixels = torch.from_numpy(planes).view(3, image.height, image.width)
        return pixels.float().div_(255).sub_(self.mean).div_(self.std)


def in_place(normalize: Any) -> Any:
    changed = copy.copy(normalize)
    changed.inplace = True
    return changed


class ToFloat:
    """What ToTensor makes of an image's uint8 tensor."""

    def __call__(self, image: Any) -> Any:
        return image.contiguous().float().div_(255)
