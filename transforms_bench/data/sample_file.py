"""The sample file: a ZIP of encoded images and clean annotations, with a manifest.

It can be taken to another machine, and holds no code. Its fingerprint tells whether two results ran on the same
samples. docs/formats.md describes it, and `runtime/model/samples.py` reads the samples out.
"""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..runtime.model.files import digest, stamp
from ..runtime.model.names import DataKind, InputError, Kind
from ..runtime.model.samples import Archive, Entry, StoredImage, StoredImages, is_ordinary
from .annotations import NO_SEGMENTATION, has_pixels
from .folders import OWN_DATASET, describe_foreign
from .images import DrawLog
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


# --- Sample files of versions 1 and 2, which hold their notes as text.

_RENAMED_IN_VERSION_2 = {"solid": "ordinary_annotations", "turn": "exif_rotated"}
_NAMES_IN_VERSION_1 = {new: old for old, new in _RENAMED_IN_VERSION_2.items()}
# An example can hold anything, even a line break or another note.
_NOTE_AS_TEXT = re.compile(r"(?P<cause>.*?): (?P<count>[0-9][0-9,]*) \(first: (?P<example>.*)\)", re.DOTALL)


def upgrade(manifest: bytes, version: int) -> str:
    """An older manifest in today's form. Raises ValueError or KeyError if it is damaged."""
    if version < 2:
        content = json.loads(manifest, object_hook=_with_names_of_version_2)
        # Only the cache needs what was watched, and the cache keeps each version apart.
        content["watched"] = {}
    else:
        content = json.loads(manifest)
    content["collections"] = msgspec.convert(content["collections"], list[dict[str, Any]])
    for collection in content["collections"]:
        lines = msgspec.convert(collection["notes"], list[str])
        # That one line follows from `has_masks`.
        notes = [_read_note(line) for line in lines if line != BOXES_ONLY]
        collection["notes"] = msgspec.to_builtins(notes)
    return json.dumps(content)


def _with_names_of_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_IN_VERSION_2.get(key, key): value for key, value in fields.items()}


def _read_note(line: str) -> Note:
    match = _NOTE_AS_TEXT.fullmatch(line)
    if match is None:
        raise ValueError(f"the note {line!r} has no count")
    return Note(match["cause"], int(match["count"].replace(",", "")), match["example"])


def fingerprint(entries: list[Entry]) -> str:
    """Of the entries with the keys of version 1, since results and submissions hold fingerprints."""
    old_entries = [_with_names_of_version_1(vars(entry)) for entry in entries]
    return digest(msgspec.json.encode(old_entries))


def _with_names_of_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    return {_NAMES_IN_VERSION_1.get(key, key): value for key, value in fields.items()}
