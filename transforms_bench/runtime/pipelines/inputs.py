"""What a variant receives. All of this happens off the clock."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from torchvision import tv_tensors

from ...model.enums import Kind
from ...model.sample import Annotation, StoredImage, copy_annotations, run_lengths
from .variant import Variant


class Inputs:
    """One sample, decoded once, that hands each variant a copy of its own."""

    def __init__(self, sample: StoredImage) -> None:
        self._decoded = sample.decode(), sample.annotations
        self._by_size: dict[Any, tuple[Image.Image, list[Annotation]]] = {None: self._decoded}
        self._masks: dict[Any, torch.Tensor] = {}

    def fresh(self, variant: Variant, copy: bool = True) -> tuple[Any, ...]:
        """Only a caller that asks once can do without the copy."""
        size = variant.image_size
        if size and size not in self._by_size:
            self._by_size[size] = _resized(*self._decoded, size)
        image, annotations = self._by_size[size]
        if copy:
            image = image.copy()
        if variant.kind == Kind.CLASSIFICATION:
            return (image,)
        if variant.kind == Kind.DETECTION:
            return image, copy_annotations(annotations) if copy else annotations
        if size not in self._masks:
            self._masks[size] = _class_mask(annotations, *image.size)
        mask = self._masks[size].clone()
        if variant.api_version == "v2":
            return image, tv_tensors.Mask(mask)
        return image, Image.fromarray(mask.numpy()).copy() if variant.labels.get("input_type") == "PIL" else mask


def _plane(shape: Any, width: int, height: int) -> np.ndarray:
    encoded = coco_mask.frPyObjects(shape, height, width)
    return coco_mask.decode(coco_mask.merge(encoded) if isinstance(shape, list) else encoded)


def _class_mask(annotations: list[Annotation], width: int, height: int) -> torch.Tensor:
    mask = np.zeros((height, width), np.uint8, order="F")
    for record in annotations:
        # 0 is the background and 255 the padding; larger ids wrap round, which costs the steps nothing.
        mask[_plane(record["segmentation"], width, height) != 0] = (record["category_id"] - 1) % 254 + 1
    return torch.from_numpy(np.ascontiguousarray(mask))


def _resized(
    image: Image.Image, annotations: list[Annotation], size: tuple[int, int]
) -> tuple[Image.Image, list[Annotation]]:
    height, width = size
    factors = width / image.width, height / image.height

    def scaled(coordinates: list[float]) -> list[float]:
        return [value * factors[index % 2] for index, value in enumerate(coordinates)]

    records = []
    for record in annotations:
        shape = record["segmentation"]
        if isinstance(shape, dict):
            plane = Image.fromarray(_plane(shape, *image.size)).resize((width, height), Image.Resampling.NEAREST)
            shape = run_lengths(np.asarray(plane))
        else:
            shape = [scaled(polygon) for polygon in shape]
        area = record["area"] * factors[0] * factors[1]
        records.append({**record, "bbox": scaled(record["bbox"]), "area": area, "segmentation": shape})
    return image.resize((width, height), Image.Resampling.BILINEAR), records


def with_layout(image: torch.Tensor, layout: str) -> torch.Tensor:
    """A copy in either layout, also where it has that layout already, so that both start equally warm."""
    plain = image.as_subclass(torch.Tensor)
    if layout == "contiguous":
        plain = plain.clone(memory_format=torch.contiguous_format)
    else:
        plain = plain.movedim(-3, -1).clone(memory_format=torch.contiguous_format).movedim(-1, -3)
    return tv_tensors.wrap(plain, like=image) if isinstance(image, tv_tensors.TVTensor) else plain
