"""Drawing samples from a COCO dataset, with clean annotations.

Only the images that are drawn have their annotations parsed. Each fault that exporters make is repaired or skipped, and
counted in the notes. What comes out has one plain form, so no step needs to know a dialect.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..runtime.model.samples import Annotation, StoredImage
from . import limits
from .coco import ImageEntry, Unparsed, as_flag, as_id, as_number, as_numbers, is_empty, read_index
from .folders import ImageFinder
from .images import FIRST_SIDEWAYS, UPRIGHT, CheckedImage, DrawLog, Drawn, draw, read_image
from .notes import Notes, Unusable


def draw_coco(annotations: Path, images: Path, count: int, seed: int, log: DrawLog) -> Iterator[Drawn]:
    log.watch(annotations)
    index = read_index(annotations, log.notes)
    labels = Labels(index.categories)
    finder = ImageFinder(images, [entry.name for entry in index.images])

    def load(place: int, notes: Notes) -> Drawn:
        entry = index.images[place]
        unread = index.annotations_of(place)
        check_size(unread)
        log.watch(images / entry.name)
        path = finder.find(entry.name, notes)
        log.watch(path)
        image = read_image(path, entry.name, notes)
        rotated = _must_rotate(entry, image, notes)
        width, height = image.size[::-1] if rotated else image.size
        records = clean_records(entry, unread, width, height, labels, notes)
        return StoredImage(entry.id, image.encoded, records, exif_rotated=rotated), (width, height)

    def name_of(place: int) -> str:
        return index.images[place].name

    yield from draw(range(len(index.images)), count, seed, load, name_of, log.notes)
    for folder in finder.searched:
        log.watch(folder)


def _must_rotate(entry: ImageEntry, image: CheckedImage, notes: Notes) -> bool:
    stated = as_number(entry.width), as_number(entry.height)
    if not all(stated):
        notes.add("images without a stated size, measured", entry.name)
    elif stated != image.size:
        if image.orientation < FIRST_SIDEWAYS or stated != image.size[::-1]:
            sizes = f"{image.size[0]}x{image.size[1]}, stated as {entry.width}x{entry.height}"
            raise Unusable("of another size than the annotations state", sizes)
        notes.add("images turned by their EXIF tag to match the size in the annotations", entry.name)
        return True
    if image.orientation != UPRIGHT:
        notes.add("images whose EXIF orientation is ignored, as in CocoDetection", entry.name)
    return False


# --- Turning one image's annotations into clean COCO records.

NO_SEGMENTATION = "annotations without a usable segmentation, given an empty mask"
_UNLISTED_LABELS = 2**20
# Detectron2's names for boxes that are given by their corners.
_CORNER_MODES = (0, "XYXY_ABS", "BoxMode.XYXY_ABS")


class Labels:
    """A number for each category, also where the file names categories by text."""

    def __init__(self, categories: Any) -> None:
        if not isinstance(categories, list):
            categories = []
        listed = [entry for entry in categories if isinstance(entry, dict)]
        ids = [as_id(entry.get("id")) for entry in listed]
        self._first_free = max((key for key in ids if isinstance(key, int)), default=0) + 1
        self._numbers: dict[int | str | None, int] = {}
        for position, (key, entry) in enumerate(zip(ids, listed, strict=True)):
            number = key if isinstance(key, int) else self._first_free + position
            self._numbers.setdefault(as_id(entry.get("name")), number)
            self._numbers[key] = number

    def number(self, text: str) -> int:
        # An unlisted name must get the same number whichever thread meets it first.
        unlisted = self._first_free + len(self._numbers) + zlib.crc32(text.encode()) % _UNLISTED_LABELS
        return self._numbers.get(text, unlisted)


def check_size(annotations: list[Unparsed]) -> None:
    if not annotations:
        raise Unusable("without annotations")
    if len(annotations) > limits.OBJECTS:
        raise Unusable(f"past the limit of {limits.OBJECTS:,} objects")
    if sum(len(one.bbox) + len(one.segmentation) for one in annotations) > limits.ANNOTATION_BYTES:
        raise Unusable(f"past the limit of {limits.ANNOTATION_BYTES >> 20} MiB of annotations")


def clean_records(
    entry: ImageEntry, annotations: list[Unparsed], width: int, height: int, labels: Labels, notes: Notes
) -> list[Annotation]:
    records: list[Annotation] = []
    seen: set[tuple[Any, ...]] = set()
    for position, unparsed in enumerate(annotations):
        fields = msgspec.structs.asdict(unparsed)
        try:
            fields |= {key: msgspec.json.decode(fields[key] or b"null") for key in ("bbox", "segmentation")}
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            notes.add("annotations that cannot be read, skipped", f"{entry.name}, {error}")
            continue
        key = as_id(fields.get("id"))
        where = entry.name if key is None else f"annotation {key} of {entry.name}"
        try:
            record = _clean(fields, width, height, labels, notes, where)
        except Unusable as problem:
            notes.add(f"annotations {problem.cause}, skipped", problem.example(where))
            continue
        if key is None:
            notes.add("annotations without an id, numbered", where)
        else:
            identity = (key, record["category_id"], *record["bbox"])
            if identity in seen:
                notes.add("annotations listed twice, used once", where)
                continue
            seen.add(identity)
        number = key if isinstance(key, int) else position
        records.append({"id": number, "image_id": entry.number, **record})
    _require_a_box(records, notes)
    check_mask_cost([record["segmentation"] for record in records], width, height)
    return records


def _require_a_box(records: list[Annotation], notes: Notes) -> None:
    boxes = [record["bbox"] for record in records]
    if any(width > 1 and height > 1 for _, _, width, height in boxes):
        return
    if boxes and all(max(box) <= 1 for box in boxes):
        detail = "boxes look like fractions of 1"
    else:
        detail = "; ".join(str(note) for note in notes if note.cause.endswith("skipped"))
    raise Unusable("with no box over one pixel a side", detail)


def _clean(fields: dict[str, Any], width: int, height: int, labels: Labels, notes: Notes, where: str) -> Annotation:
    shape = clean_shape(fields.get("segmentation"), width, height, notes, where)
    box = _box(fields, shape, notes, where)
    x, y, w, h = box
    if x + w > width + 1 or y + h > height + 1:
        notes.add("boxes that reach past their image, kept (they are read as x, y, width, height)", where)
    if shape is None:
        notes.add(NO_SEGMENTATION, where)
    area = as_number(fields.get("area"))
    if area is None or abs(area) > limits.COORDINATE**2:
        notes.add("annotations without an area, given their box's", where)
        area = w * h
    label = _category(fields, labels, notes, where)
    crowd = _crowd(fields.get("iscrowd"), notes, where)
    shape = shape or empty_mask(width, height)
    return {"category_id": label, "bbox": box, "area": area, "iscrowd": crowd, "segmentation": shape}


def _box(fields: dict[str, Any], shape: Shape | None, notes: Notes, where: str) -> list[float]:
    value = fields.get("bbox")
    if is_empty(value):
        derived = None if shape is None else bounding_box(shape)
        if derived is None:
            raise Unusable("without a box")
        notes.add("annotations without a box, given their segmentation's", where)
        return derived
    if isinstance(value, dict):
        names = (("x", "left"), ("y", "top"), ("width", "w"), ("height", "h"))
        value = [value.get(name, value.get(alias)) for name, alias in names]
    elif isinstance(value, list) and len(value) == 1:
        value = value[0]
    numbers = as_numbers(value)
    if numbers is None or len(numbers) != 4:
        raise Unusable("whose box is not four numbers", f"bbox {fields['bbox']}")
    if max(map(abs, numbers)) > limits.COORDINATE:
        raise Unusable(f"with coordinates past the limit of {limits.COORDINATE:,}")
    x, y, w, h = numbers
    if as_id(fields.get("bbox_mode")) in _CORNER_MODES:
        notes.add("boxes given by their corners (bbox_mode), converted", where)
        w = w - x
        h = h - y
    if w < 0 or h < 0:
        notes.add("boxes of negative width or height, turned round", where)
    return [min(x, x + w), min(y, y + h), abs(w), abs(h)]


def _category(fields: dict[str, Any], labels: Labels, notes: Notes, where: str) -> int:
    key = as_id(fields.get("category_id"))
    if key is None:
        notes.add("annotations without a category, given label 0", where)
        return 0
    if isinstance(key, str):
        notes.add("categories given as text, numbered", where)
        return labels.number(key)
    return key


def _crowd(value: Any, notes: Notes, where: str) -> int:
    if is_empty(value):
        notes.add("annotations without iscrowd, read as no crowd", where)
        return 0
    flag = as_flag(value)
    if flag is None:
        raise Unusable("whose iscrowd is neither true nor false", repr(value))
    return flag


# --- Checking segmentations, so that pycocotools' C code sees only polygons and RLEs that are safe.

Shape = list[list[float]] | dict[str, list[int]]

_LEAST_POLYGON_POINTS = 3

# In a compressed RLE, each character is a group of six bits: five of a number, and one that says that more follow.
_FIRST_CHARACTER = ord("0")
_GROUP_VALUES = 64
_BITS_IN_GROUP = 5
_NUMBER_BITS = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000
_LARGEST_SHIFT = 35


def empty_mask(width: int, height: int) -> Shape:
    return {"size": [height, width], "counts": [height * width]}


def has_pixels(shape: Shape) -> bool:
    return not isinstance(shape, dict) or len(shape["counts"]) > 1


def clean_shape(value: Any, width: int, height: int, notes: Notes, where: str) -> Shape | None:
    """Polygons or an uncompressed RLE; None where nothing usable is left."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "counts" in value[0]:
        value = value[0]
    if is_empty(value):
        return None
    if isinstance(value, dict):
        try:
            return _clean_rle(value, width, height, notes, where)
        except Unusable as problem:
            notes.add(f"RLE masks {problem.cause}, left out", problem.example(where))
            return None
    if not _is_list_of_polygons(value):
        notes.add("polygons without their outer list, wrapped", where)
        value = [value]
    polygons = []
    for part in value:
        try:
            polygons.append(_clean_polygon(part))
        except Unusable as problem:
            notes.add(f"polygons {problem.cause}, left out", where)
    return polygons or None


def _is_list_of_polygons(value: Any) -> bool:
    """Judged by its first item. `value` is not empty."""
    return isinstance(value, list) and isinstance(value[0], list) and not _is_point(value[0])


def _is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


def _clean_polygon(part: Any) -> list[float]:
    if isinstance(part, list) and all(_is_point(point) for point in part):
        part = [coordinate for point in part for coordinate in point]
    numbers = as_numbers(part)
    if numbers is None or len(numbers) % 2:
        raise Unusable("that are not pairs of numbers")
    if len(numbers) < 2 * _LEAST_POLYGON_POINTS:
        raise Unusable("of fewer than three points")
    if max(map(abs, numbers)) > limits.COORDINATE:
        raise Unusable(f"with coordinates past the limit of {limits.COORDINATE:,}")
    return numbers


def _clean_rle(value: dict[str, Any], width: int, height: int, notes: Notes, where: str) -> Shape | None:
    counts = value.get("counts")
    if is_empty(counts):
        return None
    if not is_empty(value.get("size")) and as_numbers(value["size"]) != [height, width]:
        raise Unusable("of another size than their image", f"size {value['size']} for [{height}, {width}]")
    if isinstance(counts, str | list) and len(counts) > limits.RLE_RUNS:
        raise Unusable(f"past the limit of {limits.RLE_RUNS:,} runs")
    runs = _decompress(counts) if isinstance(counts, str) else as_numbers(counts)
    if runs is None or any(run < 0 or run != int(run) for run in runs) or sum(runs) != width * height:
        raise Unusable("whose counts do not add up to their image")
    if isinstance(counts, str):
        notes.add("compressed RLE masks, expanded to counts", where)
    return {"size": [height, width], "counts": [int(run) for run in runs]}


def _decompress(text: str) -> list[int] | None:
    """COCO's string form: signed 5-bit groups, as differences from the run two before. pycocotools cannot check it."""
    if text.startswith("b'") and text.endswith("'"):  # str() of bytes
        text = text[2:-1].replace("\\\\", "\\")
    runs: list[int] = []
    value = 0
    shift = 0
    for character in text:
        group = ord(character) - _FIRST_CHARACTER
        if not 0 <= group < _GROUP_VALUES or shift > _LARGEST_SHIFT:
            return None
        value |= (group & _NUMBER_BITS) << shift
        shift += _BITS_IN_GROUP
        if group & _MORE_BIT:
            continue
        if group & _SIGN_BIT:
            value -= 1 << shift
        if len(runs) > 2:
            value += runs[-2]
        runs.append(value)
        value = 0
        shift = 0
    ends_within_a_number = shift > 0
    return None if ends_within_a_number else runs


def bounding_box(shape: Shape) -> list[float] | None:
    if isinstance(shape, dict):
        height = shape["size"][0]
        edges = np.cumsum(shape["counts"])
        ends = edges[1::2]
        starts = edges[0::2][: len(ends)]
        first = starts[ends > starts]
        last = ends[ends > starts] - 1
        if not len(first):
            return None
        left = first.min() // height
        right = last.max() // height + 1
        # Runs go down the columns, so one that reaches the next column touches both edges.
        if (first // height != last // height).any():
            top = 0
            bottom = height
        else:
            top = (first % height).min()
            bottom = (last % height).max() + 1
    else:
        points = np.concatenate(shape).reshape(-1, 2)
        left, top = points.min(axis=0)
        right, bottom = points.max(axis=0)
    return [float(left), float(top), float(right - left), float(bottom - top)]


def check_mask_cost(shapes: list[Shape], width: int, height: int) -> None:
    """Refuse an image whose masks would exhaust memory when they are decoded."""
    polygons = [polygon for shape in shapes if isinstance(shape, list) for polygon in shape]
    planes = len(polygons) + sum(isinstance(shape, dict) for shape in shapes)
    if any(map(has_pixels, shapes)) and planes * width * height > limits.MASK_BYTES:
        raise Unusable(f"whose masks are past the limit of {limits.MASK_BYTES >> 30} GiB", f"{planes:,} masks")
    # pycocotools allocates in proportion to a polygon's outline.
    if sum(map(_outline_length, polygons)) > limits.OUTLINE_PIXELS:
        raise Unusable(f"whose polygons are past the limit of {limits.OUTLINE_PIXELS:,} pixels of outline")


def _outline_length(polygon: list[float]) -> float:
    """Along the axes, which is at least its true length."""
    closed = np.reshape(polygon + polygon[:2], (-1, 2))
    return float(np.abs(np.diff(closed, axis=0)).sum())
