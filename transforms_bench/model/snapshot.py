"""What a variant returned, as NumPy arrays that can be compared or sent on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass
class Snapshot:
    draws: str
    # "float32" for a tensor; else "PIL image", "NumPy uint8", or the name of an unknown type.
    dtype: str = ""
    # Channels first; None if the output is no image.
    image: np.ndarray | None = None
    # XYXY
    boxes: np.ndarray | None = None
    labels: np.ndarray | None = None
    masks_shape: list[int] | None = None
    # One plane, because all the masks may take gigabytes: the classes, or how many instances cover each pixel.
    mask_plane: np.ndarray | None = None
