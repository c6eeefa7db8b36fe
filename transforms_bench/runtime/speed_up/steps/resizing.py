"""Resizing."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2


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


class ResizeChannelsLast:
    """Resizes a planar image with the channels of each pixel side by side in memory. It gives a planar one again."""

    def __init__(self, resize: Any) -> None:
        self.resize = resize

    def __call__(self, image: Any) -> Any:
        if image.stride(0) < image.stride(2):
            return self.resize(image)
        plain = image.as_subclass(torch.Tensor).permute(1, 2, 0).contiguous().permute(2, 0, 1)
        # Noise, for one, is drawn in the order in which the pixels lie.
        return self.resize(plain.as_subclass(type(image))).contiguous().as_subclass(type(image))


def resize_of_v2(resize: Any) -> Any:
    return v2.Resize(resize.size, max_size=resize.max_size)


class ResizeKeptWindow:
    """A Resize of a PIL image and the crop after it, without the pixels that the crop would drop."""

    def __init__(self, resize: Any, crop: Any) -> None:
        self.resize = resize
        self.crop = crop

    def __call__(self, image: Any) -> Any:
        (height, width) = self._resized(image)
        (rows, columns) = self.crop.size
        if height < rows or width < columns:
            return self.crop(self.resize(image))
        # The crop of a tensor is a view, whose start tells where it lies.
        top, left = divmod(self.crop(torch.empty(1, height, width, dtype=torch.uint8)).storage_offset(), width)
        across = image.width / width
        down = image.height / height
        box = (
            left * across,
            top * down,
            min((left + columns) * across, image.width),
            min((top + rows) * down, image.height),
        )
        return image.resize((columns, rows), Image.Resampling.BILINEAR, box)

    def _resized(self, image: Any) -> Any:
        size = self.resize.size if isinstance(self.resize.size, (list, tuple)) else [self.resize.size]
        if len(size) == 2:
            return size
        longer = int(size[0] * max(image.size) / min(image.size))
        return (longer, size[0]) if image.width <= image.height else (size[0], longer)
