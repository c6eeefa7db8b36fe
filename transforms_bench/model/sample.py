"""One encoded image with its clean COCO records."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageOps

Annotation = dict[str, Any]

# The values that stand for white in floats, in 8 bits and in 16.
_USUAL_WHITES = (1, 255, 65535)


@dataclass
class StoredImage:
    id: int | str
    encoded: bytes
    annotations: list[Annotation] = field(default_factory=list)
    # The annotations describe the image as its EXIF tag turns it.
    exif_rotated: bool = False
    # How long reading it took, and how many samples the run has measured before it.
    read_ns: int = field(default=0, compare=False)
    visit: int = field(default=0, compare=False)
    keep_mode: bool = False

    def decode(self) -> Image.Image:
        image: Image.Image = Image.open(io.BytesIO(self.encoded))
        image.load()
        if self.exif_rotated:
            image = ImageOps.exif_transpose(image) or image
        return image if self.keep_mode else to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    if is_deep(image):
        image = _as_eight_bits(np.asarray(image))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def value_range(values: Any) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _as_eight_bits(values: Any) -> Image.Image:
    """Pillow would clip to 0 and 255. In a black or a white image, the audit could see no difference."""
    low, high = value_range(values)
    usual = [white for white in _USUAL_WHITES if low >= 0 and white / 8 <= high <= white]
    black, white = (0, usual[0]) if usual else (low, high)
    levels = np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black or 1)))
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))


def is_ordinary(annotation: Annotation, width: int, height: int) -> bool:
    """Whether v1 and v2 both keep this object: no crowd, and over one pixel a side inside the image."""
    x, y, w, h = annotation["bbox"]
    return not annotation["iscrowd"] and min(x + w, width) - max(x, 0) > 1 and min(y + h, height) - max(y, 0) > 1


def copy_annotations(annotations: list[Annotation]) -> list[Annotation]:
    """A deep copy, many times faster than `copy.deepcopy` because the shape is known."""
    copies = []
    for annotation in annotations:
        shape = annotation["segmentation"]
        if isinstance(shape, dict):
            shape = {"size": list(shape["size"]), "counts": list(shape["counts"])}
        else:
            shape = [list(polygon) for polygon in shape]
        copies.append({**annotation, "bbox": list(annotation["bbox"]), "segmentation": shape})
    return copies


def run_lengths(mask: Any) -> dict[str, Any]:
    """A 2-D NumPy mask in COCO's uncompressed RLE."""
    flat = mask.ravel(order="F") != 0
    edges = [0, *((flat[1:] != flat[:-1]).nonzero()[0] + 1).tolist(), flat.size]
    counts = [end - start for start, end in zip(edges, edges[1:])]
    return {"size": list(mask.shape), "counts": [0, *counts] if flat[0] else counts}
