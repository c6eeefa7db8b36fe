"""Taking a Snapshot of what a variant returned."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2.functional import convert_bounding_box_format

from ..model.snapshot import Snapshot


def take_snapshot(outputs: tuple[Any, ...], draws: str) -> Snapshot:
    snapshot = Snapshot(draws)
    image = outputs[0]
    if isinstance(image, Mapping):
        image = image.get("image", image.get("pixel_values", image))
    pixels = _array(image)
    if pixels is None or pixels.ndim < 2 or not pixels.size:
        snapshot.dtype = type(image).__name__
    elif isinstance(image, (Image.Image, np.ndarray)):
        snapshot.dtype = "PIL image" if isinstance(image, Image.Image) else f"NumPy {pixels.dtype}"
        snapshot.image = np.moveaxis(pixels, -1, 0) if pixels.ndim == 3 and pixels.shape[-1] <= 4 else pixels
    else:
        snapshot.dtype, snapshot.image = str(getattr(image, "dtype", "list")).removeprefix("torch."), pixels
    if len(outputs) == 2:
        target = outputs[1] if isinstance(outputs[1], Mapping) else {"masks": outputs[1]}
        snapshot.boxes = _boxes(target.get("boxes"))
        snapshot.labels = None if (labels := _array(target.get("labels"))) is None else labels.ravel()
        if (masks := _array(target.get("masks"))) is not None and masks.ndim >= 2:
            snapshot.masks_shape = list(masks.shape)
            instances = masks.ndim > 2 and isinstance(outputs[1], Mapping)
            snapshot.mask_plane = (masks != 0).sum(axis=0, dtype=np.uint8) if instances else masks.squeeze()
    return snapshot


def _array(value: Any) -> np.ndarray | None:
    if isinstance(value, torch.Tensor):
        plain = value.as_subclass(torch.Tensor).detach().cpu()
        # A copy, since a step may write into the same buffer on its next call.
        return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy().copy(order="K")
    try:
        array = np.array(value)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "buif" else None


def _boxes(value: Any) -> np.ndarray | None:
    if getattr(getattr(value, "format", None), "name", "") in ("XYWH", "CXCYWH"):
        value = convert_bounding_box_format(value, new_format=type(value.format).XYXY)
    boxes = _array(value)
    if boxes is None or not boxes.ndim:
        return None
    return boxes.reshape(-1, boxes.shape[-1] or 4).astype(np.float64)
