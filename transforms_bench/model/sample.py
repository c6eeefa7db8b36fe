"""One encoded image with its clean COCO records."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import Any

from PIL import Image, ImageOps

Annotation = dict[str, Any]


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

    def decode(self) -> Image.Image:
        image: Image.Image = Image.open(io.BytesIO(self.encoded))
        image.load()
        if self.exif_rotated:
            image = ImageOps.exif_transpose(image) or image
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit values to white.
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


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
