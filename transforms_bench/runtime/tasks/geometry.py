"""Random windows that the v1 and v2 form of a step share, so that both draw alike."""

from __future__ import annotations

from collections.abc import Sequence

import torch

# top, left, height, width
Window = tuple[int, int, int, int]


def fixed_window(image_size: Sequence[int], size: Sequence[int]) -> tuple[Window | None, tuple[int, int]]:
    """FixedSizeCrop's window (None if the image fits), and its padding to the right and below."""
    spare_y = image_size[0] - size[0]
    spare_x = image_size[1] - size[1]
    window = None
    if spare_y > 0 or spare_x > 0:
        offset = float(torch.rand(1))
        top = int(max(spare_y, 0) * offset)
        left = int(max(spare_x, 0) * offset)
        height = min(image_size[0], size[0])
        width = min(image_size[1], size[1])
        window = (top, left, height, width)
    right = max(-spare_x, 0)
    bottom = max(-spare_y, 0)
    return window, (right, bottom)


def padding_to(image_size: Sequence[int], size: int) -> list[int]:
    """Left, top, right and bottom."""
    right = max(size - image_size[1], 0)
    bottom = max(size - image_size[0], 0)
    return [0, 0, right, bottom]
