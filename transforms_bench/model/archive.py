"""Reading samples out of a sample file. A loader's workers get this by pickle, so it holds only plain data."""

from __future__ import annotations

import contextlib
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import InputError, reason
from .ids import SampleId
from .sample import StoredImage, is_ordinary

# zipfile raises all of these where headers are corrupt.
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, KeyError, ValueError, RuntimeError, OverflowError)


@dataclass
class Entry:
    """What the manifest says of one sample."""

    id: SampleId
    width: int
    height: int
    annotations: int
    # Those that --like-for-like keeps.
    ordinary_annotations: int
    exif_rotated: bool
    checksum: int


class Archive:
    """A sample file's ZIP, which each process opens for itself."""

    def __init__(self, path: Path | str) -> None:
        # A step may change the working directory.
        self.path = Path(path).absolute()
        # By process, since forked workers would share one position in the file.
        self._opened: dict[int, zipfile.ZipFile] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (str(self.path),)

    def read(self, name: str) -> bytes:
        with self.reading():
            if os.getpid() not in self._opened:
                self._opened[os.getpid()] = zipfile.ZipFile(self.path)
            return self._opened[os.getpid()].read(name)

    def close(self) -> None:
        while self._opened:
            _, file = self._opened.popitem()
            file.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        remedy = "Build it with `transforms-bench cache WHAT --output FILE`."
        try:
            yield
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"cannot read the sample file {self.path}: {reason(error)}. {remedy}") from None
        except _DAMAGE as error:
            raise InputError(f"{self.path} is damaged or no sample file ({reason(error)}). {remedy}") from None


@dataclass
class StoredImages:
    """A Source that reads chosen samples out of a sample file."""

    archive: Archive
    # Each with the stem of its members' names.
    entries: list[tuple[str, Entry]]
    ordinary_only: bool = False
    keep_mode: bool = False

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> StoredImage:
        stem, entry = self.entries[position]
        start = time.thread_time_ns()
        encoded = self.archive.read(f"{stem}.image")
        read_ns = time.thread_time_ns() - start
        records = json.loads(self.archive.read(f"{stem}.json"))
        if self.ordinary_only:
            records = [record for record in records if is_ordinary(record, entry.width, entry.height)]
        return StoredImage(
            id=entry.id,
            encoded=encoded,
            annotations=records,
            exif_rotated=entry.exif_rotated,
            read_ns=read_ns,
            keep_mode=self.keep_mode,
        )

    def verify(self, position: int) -> None:
        stem, entry = self.entries[position]
        encoded = self.archive.read(f"{stem}.image")
        records = self.archive.read(f"{stem}.json")
        checksum = zlib.crc32(records, zlib.crc32(encoded))
        with self.archive.reading():
            if checksum != entry.checksum:
                raise ValueError(f"sample {entry.id} has been changed")

    def id_at(self, position: int) -> SampleId:
        _, entry = self.entries[position]
        return entry.id

    def count_annotations(self, position: int) -> int:
        _, entry = self.entries[position]
        return entry.ordinary_annotations if self.ordinary_only else entry.annotations
