"""Albumentations' transforms as steps. They take and return keywords, on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert

# Albumentations' formats as torchvision names them, and whether they run from 0 to 1.
_FORMATS = {"pascal_voc": ("xyxy", False), "coco": ("xywh", False), "yolo": ("cxcywh", True)}


class KeywordStep:
    """Calls a transform that takes keywords as a step that takes an image and a target."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        processor = getattr(transform, "processors", {}).get("bboxes")
        self._boxes: Any = processor and processor.params

    def __call__(self, image: Any, target: Any = None) -> Any:
        pixels = np.asarray(image)
        if target is None:
            return self.transform(image=pixels)["image"]
        if not isinstance(target, dict):
            output = self.transform(image=pixels, mask=np.asarray(target))
            return output["image"], tv_tensors.Mask(output["mask"])
        if not self._boxes:
            return self.transform(image=pixels)["image"], target
        return self._with_boxes(pixels, target)

    def _with_boxes(self, pixels: np.ndarray, target: dict[str, Any]) -> Any:
        box_format, relative = _FORMATS.get(self._boxes.format, ("xyxy", True))
        size = torch.tensor(pixels.shape[1::-1] * 2)
        corners = target["boxes"].as_subclass(torch.Tensor).clamp(min=0).minimum(size)
        # It refuses a box without an area. The others carry their place as their label, to find the rest of each.
        places = (corners[:, 2:] > corners[:, :2]).all(dim=1).nonzero()[:, 0]
        boxes = box_convert(corners[places].double() / (size if relative else 1), "xyxy", box_format)
        keywords = {"bboxes": np.column_stack([boxes.numpy(), places.numpy()])}
        keywords |= dict.fromkeys(self._boxes.label_fields or (), places.numpy())
        if "masks" in target:
            keywords["masks"] = target["masks"].numpy()
        output = self.transform(image=pixels, **keywords)
        image = output["image"]
        found = torch.as_tensor(np.asarray(output["bboxes"])).reshape(-1, 5)
        canvas = tuple(image.shape[-2:] if torch.is_tensor(image) else image.shape[:2])
        corners = box_convert(found[:, :4], box_format, "xyxy") * (torch.tensor(canvas[::-1] * 2) if relative else 1)
        kept = found[:, 4].long()
        target = {**target, "labels": target["labels"][kept]}
        target["boxes"] = tv_tensors.BoundingBoxes(corners.float(), format="XYXY", canvas_size=canvas)
        if "masks" in target:
            target["masks"] = tv_tensors.Mask(torch.as_tensor(np.asarray(output["masks"]))[kept])
        return image, target
