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
from ..model.sample import is_ordinary
from .coco.records import NO_SEGMENTATION
from .coco.shapes import has_pixels
from .draw import DrawLog
from .foreign import OWN_DATASET, describe_foreign
from .migrations import fingerprint, upgrade
from .notes import with_own_modes
from .origin import Origin

FORMAT = "transforms_bench samples"
VERSION = 2


class Collection(msgspec.Struct):
    kind: DataKind
    source: str
    annotated: bool
    has_masks: bool
    notes: list[str]
    entries: list[Entry]


class _Header(msgspec.Struct):
    format: str
    version: int


class Manifest(_Header):
    collections: list[Collection]
    # Each path is escaped as ASCII, since a file name need not be Unicode.
    watched: dict[str, tuple[int, ...]]


class Selection(msgspec.Struct):
    """The samples of a file that one task runs on."""

    images: StoredImages
    collection: Collection
    fingerprint: str
    notes: list[str]


def write_samples(file: BinaryIO, origins: list[Origin], count: int, seed: int, advance: Callable[[], Any]) -> None:
    manifest = Manifest(FORMAT, VERSION, [], {})
    with zipfile.ZipFile(file, "w") as archive:
        for number, origin in enumerate(origins):
            log = DrawLog()
            entries = []
            has_masks = False
            for index, (image, size) in enumerate(origin.draw(count, seed, log)):
                records = msgspec.json.encode(image.annotations)
                archive.writestr(zipfile.ZipInfo(f"{number}/{index}.image"), image.encoded)
                archive.writestr(zipfile.ZipInfo(f"{number}/{index}.json"), records)
                ordinary = sum(is_ordinary(annotation, *size) for annotation in image.annotations)
                checksum = zlib.crc32(records, zlib.crc32(image.encoded))
                entries.append(Entry(image.id, *size, len(image.annotations), ordinary, image.exif_rotated, checksum))
                has_masks = has_masks or any(has_pixels(record["segmentation"]) for record in image.annotations)
                advance()
            manifest.collections.append(_collection(origin, entries, has_masks, log))
            manifest.watched |= {json.dumps(path): seen for path, seen in log.watched.items()}
        archive.writestr(zipfile.ZipInfo("manifest.json"), msgspec.json.encode(manifest))


def _collection(origin: Origin, entries: list[Entry], has_masks: bool, log: DrawLog) -> Collection:
    if not entries:
        wanted = "images that decode" + (" and have a box over one pixel a side" if origin.annotated else "")
        causes = "".join(f"\n  {line}" for line in log.notes.lines())
        remedy = (
            origin.images and describe_foreign(origin.images)
        ) or f"Check --images and the data; or {OWN_DATASET}."
        raise InputError(f"no usable image in {origin}. Looked for {wanted}. {remedy}{causes}")
    notes = []
    if origin.annotated and not has_masks:
        log.notes.discard(NO_SEGMENTATION)
        notes.append("boxes only: the samples have no segmentation, so no variant builds masks")
    return Collection(origin.kind, str(origin), origin.annotated, has_masks, notes + log.notes.lines(), entries)


class SampleFile(Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self.reading():
            text = self.read("manifest.json")
            header = msgspec.json.decode(text, type=_Header)
            if header.format != FORMAT:
                raise ValueError("it is of another format")
            if header.version > VERSION:
                raise InputError(f"{path} is a sample file of a newer format ({header.version}). Upgrade this tool.")
            self.manifest = msgspec.json.decode(text if header.version == VERSION else upgrade(text), type=Manifest)
            if not self.manifest.collections or not all(one.entries for one in self.manifest.collections):
                raise ValueError("it lists no samples")

    def is_current(self) -> bool:
        return all(stamp(json.loads(path)) == seen for path, seen in self.manifest.watched.items())

    def verify(self) -> None:
        for number, collection in enumerate(self.manifest.collections):
            for index in range(len(collection.entries)):
                self.read(f"{number}/{index}.image"), self.read(f"{number}/{index}.json")

    def select(self, kind: Kind, asked: int | None, like_for_like: bool = False, keep_mode: bool = False) -> Selection:
        annotated = kind != Kind.CLASSIFICATION
        collections = self.manifest.collections
        fitting = [n for n, found in enumerate(collections) if found.annotated == annotated]
        if not fitting and annotated:
            raise InputError(f"{self.path} has no annotations, which {kind} needs. Build a sample file for this task.")
        number = fitting[0] if fitting else 0
        thinned = like_for_like and annotated
        drawn = collections[number].entries[:asked]
        notes = list(collections[number].notes)
        kept = [(f"{number}/{n}", entry) for n, entry in enumerate(drawn) if entry.ordinary_annotations or not thinned]
        if not kept:
            raise InputError("--like-for-like leaves no sample: all objects are crowds or degenerate. Run without it.")
        if asked and len(drawn) < asked:
            notes.insert(0, f"{asked:,} samples were asked for; all {len(drawn):,} eligible images are used")
        if thinned and (removed := sum(entry.annotations - entry.ordinary_annotations for entry in drawn)):
            images = f", and {len(drawn) - len(kept):,} images that had nothing else" if len(kept) < len(drawn) else ""
            notes.append(f"--like-for-like removed {removed:,} crowds and degenerate boxes{images}")
        notes = with_own_modes(notes) if keep_mode else notes
        return Selection(StoredImages(self, kept, thinned, keep_mode), collections[number], fingerprint(drawn), notes)
