"""What a variant receives. All of this happens off the clock."""

import io
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors

from ...model.enums import Kind
from ...model.sample import Annotation, StoredImage, copy_annotations, run_lengths
from ..variants.variant import Variant
from .decoders import Decoder, to_pil


class Inputs:
    """One stored image, decoded once, that hands each variant a copy of its own."""

    def __init__(self, stored: StoredImage, decode: bool = True) -> None:
        """Without `decode` it serves only variants that have a decoder of their own."""
        # In processor time, since no repeat would mend a disturbance here.
        start = time.thread_time_ns()
        self.stored = stored
        self._image = stored.decode() if decode or stored.exif_rotated else Image.open(io.BytesIO(stored.encoded))
        self.load_ns = stored.read_ns + time.thread_time_ns() - start
        self._images: dict[Any, Image.Image] = {None: self._image}
        self._annotations: dict[Any, list[Annotation]] = {self._image.size: stored.annotations}
        self._masks: dict[Any, torch.Tensor] = {}

    def fresh(self, variant: Variant, copy: bool = True) -> tuple[Any, ...]:
        """Only a caller that asks once can do without the copy."""
        size = variant.image_size
        if size and size not in self._images:
            self._images[size] = resized(self._image, size)
        image = self._images[size]
        return self._with_target(variant, image.copy() if copy else image, image.size, copy)

    def decoded_by(self, decoder: Decoder, variant: Variant, clock: Callable[[], int]) -> tuple[tuple[Any, ...], int]:
        """The inputs from a variant's own decoder, and how long reading and decoding took."""
        start = clock()
        image = decoder(self.stored.encoded, self.stored.keep_mode)
        load_ns = self.stored.read_ns + clock() - start
        if self.stored.exif_rotated:
            image = to_pil(image)
            image.info["exif"] = Image.open(io.BytesIO(self.stored.encoded)).getexif().tobytes()
            image = ImageOps.exif_transpose(image)
        if variant.image_size:
            image = resized(image, variant.image_size)
        size = image.size if isinstance(image, Image.Image) else self._image.size
        return self._with_target(variant, image, size, True), load_ns

    def _with_target(self, variant: Variant, image: Any, size: tuple[int, int], copy: bool) -> tuple[Any, ...]:
        if variant.kind == Kind.CLASSIFICATION:
            return (image,)
        if size not in self._annotations:
            self._annotations[size] = _scaled(self.stored.annotations, self._image.size, size)
        annotations = self._annotations[size]
        if variant.kind == Kind.DETECTION:
            return image, copy_annotations(annotations) if copy else annotations
        if size not in self._masks:
            self._masks[size] = _class_mask(annotations, *size)
        mask = self._masks[size].clone()
        if variant.api_version == "v2":
            return image, tv_tensors.Mask(mask)
        if variant.labels.get("input_type") == "PIL":
            return image, Image.fromarray(mask.numpy()).copy()
        return image, mask


def resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """One side at a time. Pillow's releases differ in which comes first, and builds must get the same pixels."""
    height, width = size
    for sides in ((width, image.height), (width, height)):
        image = image.resize(sides, Image.Resampling.BILINEAR)
    return image


def _plane(shape: Any, width: int, height: int) -> np.ndarray:
    from pycocotools import mask as coco_mask  # Here, since a user's script may run where it is not installed.

    encoded = coco_mask.frPyObjects(shape, height, width)
    return coco_mask.decode(coco_mask.merge(encoded) if isinstance(shape, list) else encoded)


def _class_mask(annotations: list[Annotation], width: int, height: int) -> torch.Tensor:
    mask = np.zeros((height, width), np.uint8, order="F")
    for record in annotations:
        # 0 is the background and 255 the padding; larger ids wrap round, which costs the steps nothing.
        mask[_plane(record["segmentation"], width, height) != 0] = (record["category_id"] - 1) % 254 + 1
    return torch.from_numpy(np.ascontiguousarray(mask))


def _scaled(annotations: list[Annotation], before: tuple[int, int], after: tuple[int, int]) -> list[Annotation]:
    """Both sizes are width and height."""
    factors = after[0] / before[0], after[1] / before[1]

    def scaled(coordinates: list[float]) -> list[float]:
        return [value * factors[index % 2] for index, value in enumerate(coordinates)]

    records = []
    for record in annotations:
        shape = record["segmentation"]
        if isinstance(shape, dict):
            plane = Image.fromarray(_plane(shape, *before)).resize(after, Image.Resampling.NEAREST)
            shape = run_lengths(np.asarray(plane))
        else:
            shape = [scaled(polygon) for polygon in shape]
        area = record["area"] * factors[0] * factors[1]
        records.append({**record, "bbox": scaled(record["bbox"]), "area": area, "segmentation": shape})
    return records
