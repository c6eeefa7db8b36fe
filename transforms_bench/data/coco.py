"""Reading a COCO file, in whichever encoding or dialect it was saved.

A file may have gigabytes, and a run needs a thousand of its images. So it is only indexed by image here, and boxes and
masks stay unparsed text until their image is drawn.
"""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import charset_normalizer
import msgspec
import numpy as np

from ..runtime.model.files import printable
from ..runtime.model.names import InputError, reason
from . import limits
from .folders import describe_foreign
from .notes import Notes

_EXPORT = "Name an instances file, such as instances_train2017.json, or export the dataset in COCO format."
_ABSENT = msgspec.Raw()
# So many annotations show which task a file is for.
_FIRST_ANNOTATIONS = 20
_NO_PLACE = -1


class NotADataset(InputError):
    """Sound JSON that holds something else."""


class _Image(msgspec.Struct, gc=False):
    """An entry of "images", with each key that exporters use for its id and its file."""

    id: Any = None
    image_id: Any = None
    width: Any = None
    height: Any = None
    file_name: Any = None
    filename: Any = None
    path: Any = None
    coco_url: Any = None
    url: Any = None


class Unparsed(msgspec.Struct, gc=False):
    """An annotation, with every field that is read later. The bulky ones stay as text."""

    image_id: Any = None
    id: Any = None
    category_id: Any = None
    area: Any = None
    iscrowd: Any = None
    bbox_mode: Any = None
    bbox: msgspec.Raw = _ABSENT
    segmentation: msgspec.Raw = _ABSENT
    caption: Any = None
    segments_info: msgspec.Raw = _ABSENT


# One stray entry must not cost the whole file.
_Entries = list[Unparsed | list[Any] | str | float | bool | None]


class _File(msgspec.Struct):
    """The parts of a COCO file that are read."""

    images: list[_Image] | None = None
    annotations: _Entries | None = None
    categories: Any = None


class ImageEntry(msgspec.Struct, gc=False):
    """A listed image that has an id and a file name."""

    id: int | str
    # The id itself where it is a number; steps put it in a tensor.
    number: int
    name: str
    width: Any
    height: Any


class CocoIndex:
    """A dataset's images, with quick access to the annotations of each."""

    def __init__(self, file: _File, images: list[ImageEntry], places: np.ndarray) -> None:
        self.images = images
        self.categories = file.categories
        self._annotations = file.annotations or []
        self._order = np.argsort(places, kind="stable")
        self._starts = np.searchsorted(places[self._order], np.arange(len(images) + 1))

    def annotations_of(self, place: int) -> list[Any]:
        start = self._starts[place]
        end = self._starts[place + 1]
        return [self._annotations[index] for index in self._order[start:end]]


def read_index(path: Path, notes: Notes) -> CocoIndex:
    file = parse_dataset(path, notes)
    images = _index_images(file.images or [], path, notes)
    places = _places(file.annotations or [], images, notes)
    return CocoIndex(file, list(images.values()), places)


def parse_dataset(path: Path, notes: Notes) -> _File:
    try:
        file = decode_file(path, _File | _Entries, ("bbox", "segmentation", "segments_info"), notes)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a COCO dataset: {error}. {_EXPORT}") from None
    if isinstance(file, list):
        results = any(getattr(entry, "image_id", None) is not None for entry in file)
        what = "a list of detection results" if results else "a JSON list"
        raise NotADataset(f"{path} is {what}, not a dataset. {_EXPORT}")
    if not file.images:
        raise NotADataset(f'{path} is not a COCO dataset: it lists no "images". {_EXPORT}')
    if not file.annotations:
        raise NotADataset(f'{path} lists no "annotations". {_EXPORT} To classify, give --images DIR alone.')
    _refuse_other_tasks(path, file.annotations[:_FIRST_ANNOTATIONS])
    return file


def _refuse_other_tasks(path: Path, first: list[Any]) -> None:
    def any_has(key: str) -> bool:
        return any(getattr(annotation, key, None) for annotation in first)

    if any_has("bbox") or any_has("segmentation"):
        return
    if any_has("segments_info"):
        raise NotADataset(f"{path} holds panoptic annotations, not instances. {_EXPORT}")
    if any_has("caption"):
        raise NotADataset(f"{path} holds captions, with no boxes. {_EXPORT}")


def _index_images(images: list[_Image], path: Path, notes: Notes) -> dict[int | str, ImageEntry]:
    entries: dict[int | str, ImageEntry] = {}
    for position, image in enumerate(images):
        key = as_id(image.image_id if image.id is None else image.id)
        name = _name(image)
        if key is None or name is None:
            notes.add("images without an id or a file name, skipped", f"images[{position}]")
        elif key not in entries:
            number = key if isinstance(key, int) else position
            entries[key] = ImageEntry(id=key, number=number, name=name, width=image.width, height=image.height)
        elif entries[key].name == name:
            notes.add("images listed twice, used once", name)
        else:
            raise InputError(
                f"{path} is ambiguous: image id {key!r} stands for both {entries[key].name!r} and {name!r}, so its "
                "annotations could belong to either. Give each image its own id."
            )
    return entries


def _name(image: _Image) -> str | None:
    for name in (image.file_name, image.filename, image.path, image.coco_url, image.url):
        if isinstance(name, str) and not is_empty(name):
            if name.startswith(("http://", "https://", "file://", "s3://", "gs://")):
                name = _url_path(name)
            return name
    return None


def _url_path(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    # Label Studio serves local files as ...?d=PATH.
    if parts.query.startswith("d="):
        return unquote(parts.query.removeprefix("d="))
    return unquote(parts.path)


def _places(annotations: list[Any], images: dict[int | str, ImageEntry], notes: Notes) -> np.ndarray:
    """For each annotation, its image's place in the list, or _NO_PLACE."""
    owners = [getattr(annotation, "image_id", None) for annotation in annotations]
    place_of: dict[Any, int] = {key: place for place, key in enumerate(images)}
    # as_id is slow for millions of annotations, and most need none.
    keys = (owner if type(owner) is int and owner in place_of else as_id(owner) for owner in owners)
    places = np.array([place_of.get(key, _NO_PLACE) for key in keys])
    strays = np.flatnonzero(places == _NO_PLACE)
    if len(strays):
        first = f"annotations[{strays[0]}], image_id {owners[strays[0]]!r}"
        notes.add("annotations of no listed image, skipped", first, len(strays))
    return places


# --- Parsing a large JSON file, in whichever encoding or dialect it was saved.

# None would not do: a file may hold null.
_NOT_STRICT = object()


def decode_file(path: Path, shape: Any, unparsed: tuple[str, ...], notes: Notes) -> Any:
    """The file as `shape`, whose `unparsed` fields are msgspec.Raw. A ValidationError is left to the caller."""
    content: bytes | str
    try:
        # Plain UTF-8 is parsed in place, since the text of a large file would double its memory.
        content = _read(path)
        decoded = _parse_strictly(content, shape, path)
        if decoded is _NOT_STRICT:
            content = _as_text(content, path, notes)
            decoded = _parse_strictly(content, shape, path)
        if decoded is _NOT_STRICT:
            decoded = msgspec.convert(_parse_pythons_dialect(content, unparsed, path, notes), shape)
        return decoded
    except UnicodeError:
        raise InputError(f"{path} holds text that is not Unicode. Export it again, as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested far deeper than COCO's five levels. Export it again.") from None


def _parse_strictly(content: bytes | str, shape: Any, path: Path) -> Any:
    """_NOT_STRICT where another encoding or dialect may still read it."""
    # With the hook, a number that is out of range is infinite, and no error.
    decoder = msgspec.json.Decoder(shape, float_hook=float)
    try:
        return decoder.decode(content)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeError) as error:
        if "truncated" in str(error):
            problem = "truncated: the JSON ends early" if content.strip() else "empty"
            raise InputError(f"{path} is {problem}. Export or download it again.") from None
        return _NOT_STRICT


def _read(path: Path) -> bytes:
    if foreign := describe_foreign(path):
        raise InputError(foreign)
    try:
        if path.stat().st_size > limits.ANNOTATION_FILE_BYTES:
            raise InputError(f"{path} is past the limit of {limits.ANNOTATION_FILE_BYTES >> 30} GiB. Export a part.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}. Check the path and its permissions.") from None


def _as_text(data: bytes, path: Path, notes: Notes) -> str:
    # With one character to judge by, the first encoding that fits wins. By style, rare UTF-8 names would be misread.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252", "latin_1"]
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not readable text. Name a COCO .json file, saved as UTF-8.")
    if match.encoding in encodings[1:]:
        notes.add("files that are not UTF-8, read as Windows-1252", path.name)
    return str(match)


def _parse_pythons_dialect(text: bytes | str, unparsed: tuple[str, ...], path: Path, notes: Notes) -> Any:
    """Python writes NaN, and lone surrogates for a file name that is not UTF-8. Strict JSON has neither."""

    def shrink(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {key: msgspec.Raw(json.dumps(fields[key])) for key in unparsed if key in fields}

    def as_empty(constant: str) -> None:
        notes.add("NaN or Infinity values, read as empty", f"{constant} in {path.name}")

    try:
        return json.loads(text, object_hook=shrink, parse_constant=as_empty)
    except ValueError as error:
        where = f" at line {error.lineno} ({error.msg})" if isinstance(error, json.JSONDecodeError) else f" ({error})"
        raise InputError(f"{path} is not valid JSON{where}. Mend it there, or export it in COCO format.") from None


# --- Reading ids, numbers, flags and empty values, in the many forms that exporters give them.

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")
# A longer id would not fit a tensor of int64, so it stays text.
_ID_LIMIT = 10**18
_EMPTY_WORDS = {"", "null", "none", "nan", "[]", "{}"}
_FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _EMPTY_WORDS
    return value is None or value in ([], [[]], {})


def as_id(value: Any) -> int | str | None:
    """7, 7.0, "7" and "007" are one id. Other text stays text; None if it is no id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int:
        return value if abs(value) < _ID_LIMIT else str(value)
    if isinstance(value, float):
        return str(value)
    if not isinstance(value, str) or not value.strip():
        return None
    text = value.strip()
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.partition(".")[0])
    return printable(text)


def as_number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_numbers(values: Any) -> list[float] | None:
    """A list of finite numbers, also from text such as "[1, 2]" or "1 2"."""
    if isinstance(values, str):
        values = re.split(r"[\s,;]+", values.strip("[]() "))
    if not isinstance(values, list):
        return None
    numbers = []
    for value in values:
        number = as_number(value)
        if number is None:
            return None
        numbers.append(number)
    return numbers


def as_flag(value: Any) -> int | None:
    plain = value if isinstance(value, bool) else as_id(value)
    return _FLAGS.get(str(plain).lower())
