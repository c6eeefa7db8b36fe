"""Indexing a COCO file by image, with the annotations left unparsed until their image is drawn."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from ..errors import InputError
from .json_text import decode_file, restore_name
from .notes import Notes
from .spelling import as_id, is_empty

_EXPORT = "Name an instances file, such as instances_train2017.json, or export the dataset in COCO format."


class _Image(msgspec.Struct, gc=False):
    id: Any = None
    image_id: Any = None
    width: Any = None
    height: Any = None
    file_name: Any = None
    filename: Any = None
    path: Any = None
    coco_url: Any = None
    url: Any = None


class _File(msgspec.Struct):
    images: list[_Image] | None = None
    annotations: list[msgspec.Raw] | None = None
    categories: Any = None


class _Owner(msgspec.Struct, gc=False):
    image_id: Any = None


@dataclass(slots=True)
class ImageEntry:
    id: int | str
    # The id itself where it is a number; steps put it in a tensor.
    number: int
    name: str
    width: Any
    height: Any
    annotations: list[msgspec.Raw] = field(default_factory=list)


@dataclass
class CocoIndex:
    images: list[ImageEntry]
    categories: Any


def read_index(path: Path, notes: Notes) -> CocoIndex:
    def decode(text: bytes) -> _File:
        if text[:4096].lstrip().startswith(b"["):
            _refuse_list(path, msgspec.json.decode(text, type=list[msgspec.Raw]))
        return msgspec.json.decode(text, type=_File)

    try:
        file = decode_file(path, decode, notes)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a COCO dataset: {error}. {_EXPORT}") from None
    if not file.images:
        raise InputError(f'{path} is not a COCO dataset: it lists no "images". {_EXPORT}')
    if not file.annotations:
        raise InputError(f'{path} lists no "annotations". {_EXPORT} To classify, give --images DIR alone.')
    _refuse_other_tasks(path, _peek(file.annotations))
    images = _index_images(file.images, path, notes)
    _attach(file.annotations, images, notes)
    return CocoIndex(list(images.values()), file.categories)


def _peek(records: list[msgspec.Raw]) -> set[str]:
    """The keys of the first few records."""
    keys: set[str] = set()
    for raw in records[:20]:
        try:
            keys.update(msgspec.json.decode(raw, type=dict[str, msgspec.Raw]))
        except msgspec.DecodeError:
            continue
    return keys


def _refuse_list(path: Path, records: list[msgspec.Raw]) -> None:
    what = "a list of detection results" if "image_id" in _peek(records) else "a JSON list"
    raise InputError(f"{path} is {what}, not a dataset. {_EXPORT}")


def _refuse_other_tasks(path: Path, keys: set[str]) -> None:
    if keys & {"bbox", "segmentation"}:
        return
    if "segments_info" in keys:
        raise InputError(f"{path} holds panoptic annotations, not instances. {_EXPORT}")
    if "caption" in keys:
        raise InputError(f"{path} holds captions, with no boxes. {_EXPORT}")


def _index_images(images: list[_Image], path: Path, notes: Notes) -> dict[int | str, ImageEntry]:
    entries: dict[int | str, ImageEntry] = {}
    for position, image in enumerate(images):
        key, name = as_id(image.image_id if image.id is None else image.id), _name(image)
        if key is None or name is None:
            notes.add("images without an id or a file name, skipped", f"images[{position}]")
        elif key not in entries:
            entries[key] = ImageEntry(key, key if isinstance(key, int) else position, name, image.width, image.height)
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
            return restore_name(name)
    return None


def _url_path(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return url
    # Label Studio serves local files as ...?d=PATH.
    return unquote(parts.query[2:] if parts.query.startswith("d=") else parts.path)


def _attach(annotations: list[msgspec.Raw], images: dict[int | str, ImageEntry], notes: Notes) -> None:
    decode = msgspec.json.Decoder(_Owner).decode
    for position, raw in enumerate(annotations):
        try:
            owner = decode(raw).image_id
        except msgspec.DecodeError:
            owner = None
        key = owner if type(owner) is int and owner in images else as_id(owner)
        if key is not None and key in images:
            images[key].annotations.append(raw)
        else:
            notes.add("annotations of no listed image, skipped", f"annotations[{position}], image_id {owner!r}")
