"""The sample file: a ZIP of encoded images and clean annotations, read one sample at a time."""

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..model.errors import InputError, reason
from ..model.sample import Sample, is_solid
from .coco.records import NO_SEGMENTATION
from .coco.shapes import has_pixels
from .draw import Trail, stamp
from .origin import Source

FORMAT = "transforms_bench samples"
VERSION = 1


class Entry(msgspec.Struct):
    id: int | str
    width: int
    height: int
    annotations: int
    # How many annotations --like-for-like keeps.
    solid: int
    turn: bool
    checksum: int


class Collection(msgspec.Struct):
    kind: str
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


def write_samples(file: BinaryIO, sources: list[Source], count: int, seed: int, advance: Callable[[], None]) -> None:
    manifest = Manifest(FORMAT, VERSION, [], {})
    with zipfile.ZipFile(file, "w") as archive:
        for number, source in enumerate(sources):
            trail, entries, has_masks = Trail(), [], False
            for index, (sample, size) in enumerate(source.draw(count, seed, trail)):
                records = msgspec.json.encode(sample.annotations)
                archive.writestr(zipfile.ZipInfo(f"{number}/{index}.image"), sample.encoded)
                archive.writestr(zipfile.ZipInfo(f"{number}/{index}.json"), records)
                solid = sum(is_solid(annotation, *size) for annotation in sample.annotations)
                checksum = zlib.crc32(records, zlib.crc32(sample.encoded))
                entries.append(Entry(sample.id, *size, len(sample.annotations), solid, sample.turn, checksum))
                has_masks = has_masks or any(has_pixels(record["segmentation"]) for record in sample.annotations)
                advance()
            manifest.collections.append(_collection(source, entries, has_masks, trail))
            manifest.watched |= {json.dumps(path): seen for path, seen in trail.watched.items()}
        archive.writestr(zipfile.ZipInfo("manifest.json"), msgspec.json.encode(manifest))


def _collection(source: Source, entries: list[Entry], has_masks: bool, trail: Trail) -> Collection:
    if not entries:
        wanted = "images that decode" + (" and have a box over one pixel a side" if source.annotated else "")
        causes = "".join(f"\n  {line}" for line in trail.notes.lines())
        raise InputError(f"no usable image in {source}. Looked for {wanted}; check --images and the data.{causes}")
    notes = []
    if source.annotated and not has_masks:
        trail.notes.discard(NO_SEGMENTATION)
        notes.append("boxes only: the samples have no segmentation, so no variant builds masks")
    return Collection(source.kind, str(source), source.annotated, has_masks, notes + trail.notes.lines(), entries)


class SampleFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._archive = zipfile.ZipFile(path)
            text = self._archive.read("manifest.json")
            header = msgspec.json.decode(text, type=_Header)
            if header.format != FORMAT:
                raise ValueError("it is of another format")
            if header.version > VERSION:
                raise InputError(f"{path} is a sample file of a newer format ({header.version}). Upgrade this tool.")
            self.manifest = msgspec.json.decode(text, type=Manifest)

    def close(self) -> None:
        self._archive.close()

    def is_current(self) -> bool:
        return all(stamp(json.loads(path)) == seen for path, seen in self.manifest.watched.items())

    def read(self, name: str) -> bytes:
        with self._reading():
            return self._archive.read(name)

    def verify(self) -> None:
        for name in self._archive.namelist():
            self.read(name)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        remedy = "Build it with `transforms-bench cache WHAT --output FILE`."
        try:
            yield
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"cannot read the sample file {self.path}: {reason(error)}. {remedy}") from None
        except (zipfile.BadZipFile, zlib.error, msgspec.DecodeError, *_DAMAGE) as error:
            raise InputError(f"{self.path} is damaged or no sample file ({reason(error)}). {remedy}") from None


# What zipfile raises besides BadZipFile when headers are corrupt.
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, OverflowError)


class Samples:
    """The samples of a file that one task runs on."""

    def __init__(self, file: SampleFile, kind: str, limit: int | None = None, solid_only: bool = False) -> None:
        collections = file.manifest.collections
        fitting = [n for n, found in enumerate(collections) if found.annotated == (kind != "classification")]
        if not fitting and kind != "classification":
            raise InputError(f"{file.path} has no annotations, which {kind} needs. Build a sample file for this task.")
        self.file = file
        self._number = fitting[0] if fitting else 0
        self.collection = collections[self._number]
        self._solid_only = solid_only and kind != "classification"
        self.drawn = self.collection.entries[:limit]
        self._indices = [n for n, entry in enumerate(self.drawn) if entry.solid or not self._solid_only]
        self.entries = [self.drawn[index] for index in self._indices]
        if not self.entries:
            raise InputError("--like-for-like leaves no sample: all objects are crowds or degenerate. Run without it.")

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> Sample:
        entry, stem = self.entries[position], f"{self._number}/{self._indices[position]}"
        records: list[dict[str, Any]] = msgspec.json.decode(self.file.read(f"{stem}.json"))
        if self._solid_only:
            records = [record for record in records if is_solid(record, entry.width, entry.height)]
        return Sample(entry.id, self.file.read(f"{stem}.image"), records, entry.turn)

    def verify(self, positions: Iterable[int]) -> None:
        for position in positions:
            self[position]

    def count_annotations(self, position: int) -> int:
        entry = self.entries[position]
        return entry.solid if self._solid_only else entry.annotations

    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.drawn)).hexdigest()[:16]

    def notes(self, asked: int | None) -> list[str]:
        notes = list(self.collection.notes)
        if asked and len(self.drawn) < asked:
            notes.insert(0, f"{asked:,} samples were asked for; all {len(self.drawn):,} eligible images are used")
        if self._solid_only and (removed := sum(entry.annotations - entry.solid for entry in self.drawn)):
            emptied = len(self.drawn) - len(self.entries)
            images = f", and {emptied:,} images that had nothing else" if emptied else ""
            notes.append(f"--like-for-like removed {removed:,} crowds and degenerate boxes{images}")
        return notes
