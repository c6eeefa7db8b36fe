"""Turning one image's annotations into clean COCO records."""

import zlib
from typing import Any

import msgspec

from ...model.sample import Annotation
from .. import limits
from ..notes import Notes, Unusable
from .index import ImageEntry, Unparsed
from .loose_values import as_flag, as_id, as_number, as_numbers, is_empty
from .shapes import Shape, bounding_box, check_mask_cost, clean_shape, empty_mask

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
