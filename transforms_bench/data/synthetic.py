"""Seeded stand-ins for COCO and ImageNet, for a run without data.

The steps' times follow the sizes of images and the number and size of boxes. So those are drawn from tables that were
measured on 639 COCO 2017 images.
"""

import io
import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from ..runtime.model.samples import Annotation, StoredImage, run_lengths
from .images import Drawn

# Each of the six tables that follow gives its quantiles at these levels.
_LEVELS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1)
_OBJECTS = (1, 1, 2, 5, 12, 24, 35.6, 45)
_LARGEST_BOX = (0.0015, 0.0194, 0.1018, 0.2527, 0.5109, 0.9431, 0.995, 1)
_BOX_AREA = (0.000013, 0.000413, 0.0023, 0.01108, 0.0538, 0.3823, 0.8692, 1)
_BOX_ASPECT = (0.045, 0.274, 0.518, 0.866, 1.406, 3.303, 6.795, 20.6)
_VERTICES = (4, 5, 10, 15, 25, 53, 90, 315)
_SHORT_SIDE = (140, 334, 426, 427, 480, 508, 612, 640)

# The commonest sizes, each with its share of the images.
_SIZES = {
    (640, 480): 0.2113, (640, 427): 0.1236, (480, 640): 0.0798, (640, 426): 0.0407, (500, 375): 0.0344,
    (427, 640): 0.0297, (640, 425): 0.0282, (640, 428): 0.0266, (375, 500): 0.025, (640, 424): 0.0156,
    (500, 333): 0.0141, (612, 612): 0.0094,
}  # fmt: skip
_LONG_SIDE = 640
_PORTRAIT_SHARE = 0.27
_SPLIT_OBJECT_SHARE = 0.077
_PERSON_SHARE = 0.26
_PERSON = 1
_CATEGORIES = 80
# How much of its box an object covers.
_FILL_SHARE = 0.6

# Crowds stand in 8% of images, and only in full ones.
_CROWD_FROM_OBJECTS = 12
_CROWD_SHARE = 0.3

_IMAGENET_SIZE = (387, 469)
_GRAIN_SIDE = 768
_GRAIN_LEVELS = 22


def draw_synthetic(count: int, seed: int, annotated: bool) -> Iterator[Drawn]:
    for number in range(1, count + 1):
        rng = np.random.default_rng([seed, number])
        size = _size(rng) if annotated else _IMAGENET_SIZE
        annotations = _objects(rng, number, size)
        encoded = _jpeg(rng, size, annotations)
        yield StoredImage(number, encoded, annotations if annotated else []), size


def _quantile(table: Sequence[float], level: float) -> float:
    return float(np.exp(np.interp(level, _LEVELS, np.log(table))))


def _size(rng: np.random.Generator) -> tuple[int, int]:
    level = rng.random()
    for size, share in _SIZES.items():
        level -= share
        if level < 0:
            return size
    short = round(_quantile(_SHORT_SIDE, rng.random()))
    return (short, _LONG_SIDE) if rng.random() < _PORTRAIT_SHARE else (_LONG_SIDE, short)


def _objects(rng: np.random.Generator, image_id: int, size: tuple[int, int]) -> list[Annotation]:
    count = round(float(np.interp(rng.random(), _LEVELS, _OBJECTS)))
    # RandomIoUCrop's retries follow the largest box, so that one is drawn first and the rest stay below it.
    largest = _quantile(_LARGEST_BOX, rng.random())
    ceiling = np.interp(math.log(largest), np.log(_BOX_AREA), _LEVELS)
    areas = [largest]
    areas += [_quantile(_BOX_AREA, rng.random() * ceiling) for _ in range(count - 1)]
    has_crowd = count >= _CROWD_FROM_OBJECTS and rng.random() < _CROWD_SHARE
    annotations = []
    for index, area in enumerate(areas):
        box = _box(rng, area, size)
        crowd = has_crowd and index == count - 1
        polygons = _polygons(rng, box)
        label = _PERSON if rng.random() < _PERSON_SHARE else int(rng.integers(_PERSON + 1, _CATEGORIES + 1))
        annotations.append(
            {
                "id": image_id * 100 + index,
                "image_id": image_id,
                "category_id": label,
                "bbox": box,
                "area": round(_FILL_SHARE * box[2] * box[3], 2),
                "iscrowd": int(crowd),
                "segmentation": _rle(polygons, size) if crowd else polygons,
            }
        )
    return annotations


def _box(rng: np.random.Generator, area: float, size: tuple[int, int]) -> list[float]:
    width, height = size
    pixels = area * width * height
    aspect = _quantile(_BOX_ASPECT, rng.random())
    w = min(max(math.sqrt(pixels * aspect), pixels / height, 2), width)
    h = min(max(pixels / w, 2), height)
    # Photographers centre their subjects.
    x, y = rng.beta(2, 2, size=2) * (width - w, height - h)
    return [math.floor(value * 100) / 100 for value in (x, y, w, h)]


def _polygons(rng: np.random.Generator, box: list[float]) -> list[list[float]]:
    x, y, w, h = box
    parts = int(rng.choice([2, 2, 3])) if rng.random() < _SPLIT_OBJECT_SHARE else 1
    polygons = []
    for part in range(parts):
        vertices = round(_quantile(_VERTICES, rng.random()))
        angles = (np.arange(vertices) + rng.random(vertices)) * 2 * np.pi / vertices
        points = np.stack([np.cos(angles), np.sin(angles)], axis=1) * rng.uniform(0.8, 1, (vertices, 1))
        points = (points - points.min(axis=0)) / np.ptp(points, axis=0)
        # The parts stand side by side in the box.
        points = points * (w / parts, h) + (x + part * w / parts, y)
        polygons.append(points.round(2).ravel().tolist())
    return polygons


def _rle(polygons: list[list[float]], size: tuple[int, int]) -> dict[str, list[int]]:
    mask = Image.new("L", size)
    for polygon in polygons:
        ImageDraw.Draw(mask).polygon(polygon, fill=1)
    return run_lengths(np.asarray(mask))


@cache
def _grain() -> Image.Image:
    """Gives the JPEGs about the weight and decoding cost of photographs."""
    noise = np.random.default_rng(0).integers(0, _GRAIN_LEVELS, (_GRAIN_SIDE, _GRAIN_SIDE), dtype=np.uint8)
    return Image.fromarray(noise).convert("RGB")


def _jpeg(rng: np.random.Generator, size: tuple[int, int], annotations: list[Annotation]) -> bytes:
    backdrop = Image.fromarray(rng.integers(40, 200, (4, 5, 3), dtype=np.uint8))
    image = backdrop.resize(size, Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for annotation in annotations:
        colour = tuple(rng.integers(0, 230, 3).tolist())
        if not annotation["iscrowd"]:
            for polygon in annotation["segmentation"]:
                pen.polygon(polygon, fill=colour)
    left, top = rng.integers(0, _GRAIN_SIDE - _LONG_SIDE, 2).tolist()
    image = ImageChops.add(image, _grain().crop((left, top, left + size[0], top + size[1])))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=95, subsampling="4:4:4")
    return encoded.getvalue()
