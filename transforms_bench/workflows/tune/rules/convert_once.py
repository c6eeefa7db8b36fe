"""One conversion, then Normalize in place.

Exact: the conversion from 8 bits always makes a new tensor, which nothing else holds, and the same float32 operations
follow in the same order.
"""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ..parts import Change, Part, Rewrite, is_conversion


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


def normalized_in_place(normalize: Part) -> Part:
    return normalize.becomes(in_place, normalize).noted("Normalized in place, since the tensor is new.")


def _apply(parts: list[Part]) -> Iterator[Change]:
    for index, (convert, normalize) in enumerate(pairwise(parts)):
        if not is_conversion(convert) or not normalize.is_a("Normalize"):
            continue
        if convert.is_a("ToTensor") and convert.given.alone:
            fused = convert.becomes(ToNormalizedTensor, normalize).noted("ToTensor and Normalize in one tensor.")
            yield Change(index, index + 2, [fused])
        elif not normalize.step.inplace:
            yield Change(index, index + 2, [convert, normalized_in_place(normalize)])


REWRITE = Rewrite("convert-once", "The image is converted once, and Normalize works in place", _apply)
