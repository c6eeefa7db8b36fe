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
_SURVEYED_PIXELS = 4096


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
    some = values.ravel()[:: values.size // _SURVEYED_PIXELS | 1]
    # Among the distinct values, a mark for missing data or a hot pixel counts once, however often it stands.
    distinct = np.unique([*value_range(values), *some[np.isfinite(some)].tolist()])
    low, lower, upper, high = np.quantile(distinct, (0.02, 0.25, 0.75, 0.98))
    usual = [white for white in _USUAL_WHITES if low >= 0 and high <= white]
    if usual and (upper - lower >= usual[0] / 8 or len(distinct) == 1):
        levels = values.clip(0, usual[0]) * np.float32(255 / usual[0])
    else:
        knots = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), 256)).round().astype(int)]
        levels = np.interp(values, knots, np.linspace(0, 255, len(knots)))
    return Image.fromarray(np.nan_to_num(levels).round().astype(np.uint8))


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
