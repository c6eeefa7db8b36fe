"""The v1 detection steps, which are the baseline.

v1 has none of its own, so these do what torchvision's references do, in ordinary tensor code. They keep the references'
known flaws, which the audit then shows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision.transforms.functional as F
from torchvision.ops import box_iou
from torchvision.transforms import ColorJitter, InterpolationMode

Target = dict[str, Any]
Pair = tuple[Any, Target]


@dataclass
class ConvertCocoPolysToMask:
    """Turns COCO's records into a target of tensors, without crowds and empty boxes."""

    target_keys: Sequence[str] = ("boxes", "labels", "masks", "image_id", "area", "iscrowd")

    def __call__(self, image: Any, annotations: list[dict[str, Any]]) -> Pair:
        width, height = image.size
        objects = [record for record in annotations if not record["iscrowd"]]
        boxes = torch.tensor([record["bbox"] for record in objects], dtype=torch.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        _clamp(boxes, width, height)
        labels = torch.tensor([record["category_id"] for record in objects], dtype=torch.int64)
        keep = _not_empty(boxes)
        target: Target = {"boxes": boxes[keep], "labels": labels[keep]}
        for key in self.target_keys:
            if key == "masks":
                masks = [_decode(record["segmentation"], width, height) for record in objects]
                stacked = torch.stack(masks) if masks else torch.zeros((0, height, width), dtype=torch.uint8)
                target[key] = stacked[keep]
            elif key == "image_id":
                target[key] = torch.tensor([annotations[0]["image_id"]])
            elif key in ("area", "iscrowd"):
                target[key] = torch.tensor([record[key] for record in objects])
            elif key not in target:
                target[key] = [record[key] for record in objects]
        return image, target


class PILToTensor:
    """Makes the image a uint8 tensor."""

    def __call__(self, image: Any, target: Target) -> Pair:
        return F.pil_to_tensor(image), target


@dataclass
class ConvertImageDtype:
    """Scales the image to another dtype."""

    dtype: torch.dtype

    def __call__(self, image: Any, target: Target) -> Pair:
        return F.convert_image_dtype(image, self.dtype), target


@dataclass
class RandomHorizontalFlip:
    """Mirrors the image with its boxes and masks."""

    p: float = 0.5

    def __call__(self, image: Any, target: Target) -> Pair:
        if torch.rand(1) >= self.p:
            return image, target
        width = F.get_dimensions(image)[2]
        target["boxes"][:, [0, 2]] = width - target["boxes"][:, [2, 0]]
        if "masks" in target:
            target["masks"] = target["masks"].flip(-1)
        return F.hflip(image), target


@dataclass
class RandomIoUCrop:
    """Crops to a window that overlaps a box enough. It leaves masks untouched, as the reference does."""

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    trials: int = 40

    def __call__(self, image: Any, target: Target) -> Pair:
        _, height, width = F.get_dimensions(image)
        while True:
            least_iou = self.sampler_options[int(torch.randint(len(self.sampler_options), (1,)))]
            if least_iou >= 1:
                return image, target
            for _ in range(self.trials):
                window = self._window(width, height)
                if window is None:
                    continue
                left, top, right, bottom = window
                boxes = target["boxes"]
                centre_x = 0.5 * (boxes[:, 0] + boxes[:, 2])
                centre_y = 0.5 * (boxes[:, 1] + boxes[:, 3])
                inside = (left < centre_x) & (centre_x < right) & (top < centre_y) & (centre_y < bottom)
                if not inside.any():
                    continue
                boxes = boxes[inside]
                if box_iou(boxes, boxes.new_tensor([window])).max() < least_iou:
                    continue
                _shift(boxes, -left, -top)
                _clamp(boxes, right - left, bottom - top)
                target["boxes"] = boxes
                target["labels"] = target["labels"][inside]
                return F.crop(image, top, left, bottom - top, right - left), target

    def _window(self, width: int, height: int) -> tuple[int, int, int, int] | None:
        scales = self.min_scale + (self.max_scale - self.min_scale) * torch.rand(2)
        w = int(width * scales[0])
        h = int(height * scales[1])
        if not h or not self.min_aspect_ratio <= w / h <= self.max_aspect_ratio:
            return None
        offsets = torch.rand(2)
        left = int((width - w) * offsets[0])
        top = int((height - h) * offsets[1])
        return (left, top, left + w, top + h) if w else None


class RandomPhotometricDistort:
    """Changes brightness, contrast, saturation, hue and the order of the channels, each by chance."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p
        self.brightness = ColorJitter(brightness=(0.875, 1.125))
        self.contrast = ColorJitter(contrast=(0.5, 1.5))
        self.saturation = ColorJitter(saturation=(0.5, 1.5))
        self.hue = ColorJitter(hue=(-0.05, 0.05))

    def __call__(self, image: Any, target: Target) -> Pair:
        draws = torch.rand(7)
        # Each effect with the index of its draw. Draw 1 puts contrast early or late, and draw 6 is for the channels.
        effects = [(0, self.brightness), (3, self.saturation), (4, self.hue)]
        if draws[1] < 0.5:
            effects.insert(1, (2, self.contrast))
        else:
            effects.append((5, self.contrast))
        for index, effect in effects:
            if draws[index] < self.p:
                image = effect(image)
        if draws[6] < self.p:
            order = torch.randperm(3)
            if torch.is_tensor(image):
                image = image[order]
            else:
                image = F.to_pil_image(F.convert_image_dtype(F.pil_to_tensor(image))[order])
        return image, target


@dataclass
class RandomZoomOut:
    """Places the image on a larger canvas. It leaves masks untouched, as the reference does."""

    fill: Any = (0, 0, 0)
    side_range: Sequence[float] = (1.0, 4.0)
    p: float = 0.5

    def __call__(self, image: Any, target: Target) -> Pair:
        if torch.rand(1) >= self.p:
            return image, target
        _, height, width = F.get_dimensions(image)
        zoom = self.side_range[0] + torch.rand(1) * (self.side_range[1] - self.side_range[0])
        spare_x = int(width * zoom) - width
        spare_y = int(height * zoom) - height
        offsets = torch.rand(2)
        left = int(spare_x * offsets[0])
        top = int(spare_y * offsets[1])
        _shift(target["boxes"], left, top)
        right = spare_x - left
        bottom = spare_y - top
        return _pad(image, left, top, right, bottom, self.fill), target


@dataclass
class RandomShortestSize:
    """Resizes so that the shorter side has one of several lengths."""

    min_size: Sequence[int]
    max_size: int

    def __call__(self, image: Any, target: Target) -> Pair:
        _, height, width = F.get_dimensions(image)
        shorter = self.min_size[int(torch.randint(len(self.min_size), (1,)))]
        factor = min(shorter / min(height, width), self.max_size / max(height, width))
        return _rescale(image, target, factor)


@dataclass
class ScaleJitter:
    """Resizes to a random multiple of the scale that fits `target_size`."""

    target_size: Sequence[int]
    scale_range: Sequence[float] = (0.1, 2.0)

    def __call__(self, image: Any, target: Target) -> Pair:
        _, height, width = F.get_dimensions(image)
        scale = self.scale_range[0] + torch.rand(1) * (self.scale_range[1] - self.scale_range[0])
        fitting = min(self.target_size[1] / height, self.target_size[0] / width)
        return _rescale(image, target, fitting * scale)


@dataclass
class FixedSizeCrop:
    """Crops or pads to one size, and drops the objects that are cut off."""

    size: Sequence[int]
    fill: Any = (0, 0, 0)

    def __call__(self, image: Any, target: Target) -> Pair:
        window, (right, bottom) = fixed_window(F.get_dimensions(image)[1:], self.size)
        if window:
            top, left, height, width = window
            image = F.crop(image, *window)
            _shift(target["boxes"], -left, -top)
            _clamp(target["boxes"], width, height)
            keep = _not_empty(target["boxes"])
            target["boxes"] = target["boxes"][keep]
            target["labels"] = target["labels"][keep]
            if "masks" in target:
                target["masks"] = F.crop(target["masks"][keep], *window)
        if right or bottom:
            image = _pad(image, 0, 0, right, bottom, self.fill)
            if "masks" in target:
                target["masks"] = torch.nn.functional.pad(target["masks"], (0, right, 0, bottom))
        return image, target


def _decode(shape: Any, width: int, height: int) -> torch.Tensor:
    from pycocotools import mask as coco_mask  # Here, since a user's script may run where it is not installed.

    parts = [shape] if isinstance(shape, dict) else shape
    planes = coco_mask.decode(coco_mask.frPyObjects(parts, height, width))
    return torch.as_tensor(planes).any(dim=2)


def _not_empty(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def _shift(boxes: torch.Tensor, x: int, y: int) -> None:
    boxes[:, 0::2] += x
    boxes[:, 1::2] += y


def _clamp(boxes: torch.Tensor, width: int, height: int) -> None:
    boxes[:, 0::2].clamp_(0, width)
    boxes[:, 1::2].clamp_(0, height)


def _rescale(image: Any, target: Target, factor: Any) -> Pair:
    _, height, width = F.get_dimensions(image)
    size = [int(height * factor), int(width * factor)]
    target["boxes"][:, 0::2] *= size[1] / width
    target["boxes"][:, 1::2] *= size[0] / height
    masks = target.get("masks")
    if masks is not None:
        # interpolate refuses an empty stack.
        target["masks"] = F.resize(masks, size, InterpolationMode.NEAREST) if len(masks) else masks.reshape(0, *size)
    return F.resize(image, size, InterpolationMode.BILINEAR, antialias=True), target


def _pad(image: Any, left: int, top: int, right: int, bottom: int, fill: Any) -> Any:
    colour = fill["others"] if isinstance(fill, dict) else fill
    if not torch.is_tensor(image):
        return F.pad(image, [left, top, right, bottom], fill=colour)
    # v1 pads a tensor with one number only, so the colour is painted in afterwards.
    _, height, width = image.shape
    padded = F.pad(image, [left, top, right, bottom])
    paint = padded.new_tensor(colour).view(-1, 1, 1)
    padded[:, :top] = paint
    padded[:, top + height :] = paint
    padded[:, :, :left] = paint
    padded[:, :, left + width :] = paint
    return padded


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
