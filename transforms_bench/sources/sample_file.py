"""The sample file: a ZIP of encoded images and clean annotations, with a manifest."""

import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..model.archive import Archive, Entry, StoredImages
from ..model.enums import DataKind, Kind
from ..model.errors import InputError
from ..model.files import stamp
from ..model.sample import StoredImage, is_ordinary
from .coco.records import NO_SEGMENTATION
from .coco.shapes import has_pixels
from .draw import DrawLog
from .foreign import OWN_DATASET, describe_foreign
from .migrations import fingerprint, upgrade
from .notes import BOXES_ONLY, CONVERTED, FEWER_THAN_ASKED, FLAT, Note, count_of, without_conversions
from .origin import Origin

FORMAT = "transforms_bench samples"
VERSION = 3


class Collection(msgspec.Struct):
    """The samples that were drawn from one origin."""

    kind: DataKind
    source: str
    annotated: bool
    has_masks: bool
    notes: list[Note]
    entries: list[Entry]


class _Header(msgspec.Struct):
    """The part of a manifest that every version has."""

    format: str
    version: int


class Manifest(_Header):
    """What a sample file holds, and the state of the files that it was drawn from."""

    collections: list[Collection]
    # Each path is escaped as ASCII, since a file name need not be Unicode.
    watched: dict[str, tuple[int, ...]]


class Selection(msgspec.Struct):
    """The samples of a file that one task runs on."""

    images: StoredImages
    collection: Collection
    fingerprint: str
    # As they are printed.
    notes: list[str]
    # Of the whole collection's images: those that were converted to RGB, and those of nearly one colour.
    converted_share: float
    flat_share: float


def write_samples(file: BinaryIO, origins: list[Origin], count: int, seed: int, advance: Callable[[], Any]) -> None:
    manifest = Manifest(format=FORMAT, version=VERSION, collections=[], watched={})
    with zipfile.ZipFile(file, "w") as archive:
        for number, origin in enumerate(origins):
            log = DrawLog()
            entries = []
            has_masks = False
            for index, (image, size) in enumerate(origin.draw(count, seed, log)):
                entries.append(_write_sample(archive, f"{number}/{index}", image, size))
                has_masks = has_masks or any(has_pixels(record["segmentation"]) for record in image.annotations)
                advance()
            manifest.collections.append(_collection(origin, entries, has_masks, log))
            manifest.watched |= {json.dumps(path): seen for path, seen in log.watched.items()}
        archive.writestr(zipfile.ZipInfo("manifest.json"), msgspec.json.encode(manifest))


def _write_sample(archive: zipfile.ZipFile, stem: str, image: StoredImage, size: tuple[int, int]) -> Entry:
    width, height = size
    records = msgspec.json.encode(image.annotations)
    archive.writestr(zipfile.ZipInfo(f"{stem}.image"), image.encoded)
    archive.writestr(zipfile.ZipInfo(f"{stem}.json"), records)
    return Entry(
        id=image.id,
        width=width,
        height=height,
        annotations=len(image.annotations),
        ordinary_annotations=sum(is_ordinary(annotation, width, height) for annotation in image.annotations),
        exif_rotated=image.exif_rotated,
        checksum=zlib.crc32(records, zlib.crc32(image.encoded)),
    )


def _collection(origin: Origin, entries: list[Entry], has_masks: bool, log: DrawLog) -> Collection:
    if not entries:
        wanted = "images that decode"
        if origin.annotated:
            wanted += " and have a box over one pixel a side"
        causes = "".join(f"\n  {note}" for note in log.notes)
        foreign = describe_foreign(origin.images) if origin.images else None
        remedy = foreign or f"Check --images and the data; or {OWN_DATASET}."
        raise InputError(f"no usable image in {origin}. Looked for {wanted}. {remedy}{causes}")
    if origin.annotated and not has_masks:
        # BOXES_ONLY says it once for all.
        log.notes.discard(NO_SEGMENTATION)
    return Collection(
        kind=origin.kind,
        source=str(origin),
        annotated=origin.annotated,
        has_masks=has_masks,
        notes=list(log.notes),
        entries=entries,
    )


class SampleFile(Archive):
    """A sample file of any version, opened for reading."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.reading():
            text = self.read("manifest.json")
            header = msgspec.json.decode(text, type=_Header)
            if header.format != FORMAT:
                raise ValueError("it is of another format")
            if header.version > VERSION:
                raise InputError(f"{path} is a sample file of a newer format ({header.version}). Upgrade this tool.")
            current = text if header.version == VERSION else upgrade(text, header.version)
            self.manifest = msgspec.json.decode(current, type=Manifest)
            if not self.manifest.collections or not all(one.entries for one in self.manifest.collections):
                raise ValueError("it lists no samples")

    def is_current(self) -> bool:
        return all(stamp(json.loads(path)) == seen for path, seen in self.manifest.watched.items())

    def verify(self) -> None:
        for number, collection in enumerate(self.manifest.collections):
            for index in range(len(collection.entries)):
                # Reading a member checks its CRC.
                self.read(f"{number}/{index}.image")
                self.read(f"{number}/{index}.json")

    def select(self, kind: Kind, asked: int | None, like_for_like: bool = False, keep_mode: bool = False) -> Selection:
        number = self._collection_for(kind)
        collection = self.manifest.collections[number]
        drawn = collection.entries[:asked]
        ordinary_only = like_for_like and kind != Kind.CLASSIFICATION
        kept = [(f"{number}/{index}", entry) for index, entry in enumerate(drawn)]
        if ordinary_only:
            kept = [(stem, entry) for stem, entry in kept if entry.ordinary_annotations]
        if not kept:
            raise InputError("--like-for-like leaves no sample: all objects are crowds or degenerate. Run without it.")

        notes = without_conversions(collection.notes) if keep_mode else collection.notes
        lines = []
        if asked and len(drawn) < asked:
            lines.append(f"{asked:,} {FEWER_THAN_ASKED}; all {len(drawn):,} eligible images are used")
        if collection.annotated and not collection.has_masks:
            lines.append(BOXES_ONLY)
        lines += [str(note) for note in notes]
        if ordinary_only:
            lines += _like_for_like_lines(drawn, emptied=len(drawn) - len(kept))
        return Selection(
            images=StoredImages(self, kept, ordinary_only=ordinary_only, keep_mode=keep_mode),
            collection=collection,
            fingerprint=fingerprint(drawn),
            notes=lines,
            converted_share=count_of(notes, CONVERTED) / len(collection.entries),
            flat_share=count_of(notes, FLAT) / len(collection.entries),
        )

    def _collection_for(self, kind: Kind) -> int:
        needs_annotations = kind != Kind.CLASSIFICATION
        for number, collection in enumerate(self.manifest.collections):
            if collection.annotated == needs_annotations:
                return number
        if needs_annotations:
            raise InputError(f"{self.path} has no annotations, which {kind} needs. Build a sample file for this task.")
        # Classification can do with annotated images.
        return 0


def _like_for_like_lines(drawn: list[Entry], emptied: int) -> list[str]:
    removed = sum(entry.annotations - entry.ordinary_annotations for entry in drawn)
    if not removed:
        return []
    images = f", and {emptied:,} images that had nothing else" if emptied else ""
    return [f"--like-for-like removed {removed:,} crowds and degenerate boxes{images}"]
