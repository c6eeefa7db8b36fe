"""Indexing a COCO file by image, with the annotations left unparsed until their image is drawn."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np

from ...model.errors import InputError
from ..notes import Notes
from .json_text import decode_file
from .loose_values import as_id, is_empty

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
