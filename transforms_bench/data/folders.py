"""Finding files in a dataset's folders.

Datasets get moved, renamed and copied between systems, so an image is also looked for under other paths, unless that is
ambiguous. Where a folder holds a format that is not read here, the error names it.
"""

from __future__ import annotations

import itertools
import os
import re
import shlex
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ..runtime.model.files import glimpse
from ..runtime.model.names import InputError
from .notes import Notes, Unusable

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jp2", ".avif"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pnm"}
# A dataset shows what it is in its first folders.
FIRST_FOLDERS = 200


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder with its visible files, in a fixed order, following links once."""
    seen = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=True):
        fresh = []
        for name in sorted(folders):
            real = os.path.realpath(os.path.join(parent, name))
            if real not in seen and not name.startswith((".", "__MACOSX")):
                seen.add(real)
                fresh.append(name)
        folders[:] = fresh
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def holds_images(folder: Path) -> bool:
    for _, files in itertools.islice(walk(folder), FIRST_FOLDERS):
        if any(os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES for name in files):
            return True
    return False


# --- Finding the file that an annotation file means by an image's name.

Parts = tuple[str, ...]


def _split(name: str) -> Parts:
    parts = name.strip().replace("\\", "/").split("/")
    named = tuple(part for part in parts if part not in ("", "."))
    return named or ("",)


def _loosely(name: str) -> Parts:
    """A path without the differences that copying between systems brings: case, accents' form, URL escapes."""
    *folders, last = _split(unicodedata.normalize("NFC", unquote(name)).casefold())
    stem, suffix = os.path.splitext(last)
    return (*folders, stem if suffix in IMAGE_SUFFIXES else last)


def _shared_tail(first: Parts, second: Parts) -> int:
    """How many parts two paths have in common at their end."""
    shared = 0
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if one != other:
            break
        shared += 1
    return shared


class ImageFinder:
    """Finds each listed image under a folder, also where its path has changed."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder = folder
        self._names = names
        self._lock = threading.Lock()
        # The folders whose change could change an answer.
        self.searched = [folder]

    def find(self, name: str, notes: Notes) -> Path:
        direct = self._folder / name
        if os.path.isfile(direct) and not os.path.isabs(name):
            return direct
        with self._lock:
            found = self._search(name)
        if found is None and os.path.isfile(direct):
            return direct
        if found is None:
            raise Unusable("that are missing")
        if found != direct:
            notes.add("images found under another path", f"{name} as {found.relative_to(self._folder)}")
        return found

    def _search(self, name: str) -> Path | None:
        parts = _split(name)
        stem = _loosely(name)[-1]
        # The other listed names that could mean the same file.
        rivals = self._listed[stem] - {parts}
        if not rivals and ".." not in parts:
            # Spares a walk over a large folder in the usual case.
            for start in range(len(parts)):
                path = self._folder.joinpath(*parts[start:])
                if os.path.isfile(path):
                    return path
        fits = {}
        for path in self._present[stem]:
            fit = self._fit(parts, path)
            # A file that fits another listed name better is that name's.
            if all(self._fit(rival, path) <= fit for rival in rivals):
                fits[path] = fit
        if not fits:
            return None
        best_fit = max(fits.values())
        best = [path for path, fit in fits.items() if fit == best_fit]
        if len(best) > 1:
            raise InputError(
                f"the image name {name!r} is ambiguous: it fits both {best[0]} and {best[1]}. "
                "Point --images at the folder that holds the right one."
            )
        for rival in sorted(rivals):
            if self._fit(rival, best[0]) == best_fit:
                raise InputError(
                    f"{best[0]} is ambiguous: it fits both image names {name!r} and {'/'.join(rival)!r}. "
                    "Restore the folders that those names give, under --images."
                )
        return best[0]

    def _fit(self, parts: Parts, path: Path) -> tuple[int, int]:
        """Greater is better. The exact match only breaks a tie."""
        loose = _shared_tail(_loosely("/".join(parts)), _loosely(str(path)))
        exact = _shared_tail(parts, path.parts)
        return loose, exact

    @cached_property
    def _listed(self) -> dict[str, set[Parts]]:
        listed = defaultdict(set)
        for name in self._names:
            listed[_loosely(name)[-1]].add(_split(name))
        return listed

    @cached_property
    def _present(self) -> dict[str, list[Path]]:
        present = defaultdict(list)
        for parent, files in walk(self._folder):
            self.searched.append(parent)
            for file in files:
                if os.path.splitext(file)[1].lower() in IMAGE_SUFFIXES:
                    present[_loosely(file)[-1]].append(parent / file)
        return present


# --- Formats that are not read here. Each is named for what it is, with the ways to run it.

OWN_DATASET = "time your own Dataset on it, with --script train.py in place of the data options"
_FIRST_FILES = 20
_IMAGES_BESIDE = {"labels": "images", "Annotations": "JPEGImages"}


@dataclass(frozen=True)
class Foreign:
    """A format that is not read here: how to recognise it, and what to do instead."""

    name: str
    suffixes: tuple[str, ...]
    # How its bytes start.
    start: bytes
    remedy: str
    # Where that start is no signature of its own, the file's name must fit too.
    by_name: bool = False

    def starts(self, content: bytes) -> bool:
        return bool(re.match(self.start, content, re.DOTALL))


_LABELS = "Export it in COCO format; or run a classification pipeline on its images, with --images {images}"
_TABLE = "Save its images as files, and name their folder with --images"
HEIC = Foreign(
    name="a HEIC image",
    suffixes=(".heic", ".heif", ".hif"),
    start=rb".{4}ftyp(.{4}){0,8}he[iv][cxms]",
    remedy="Convert such images to JPEG",
)
# What is unpacked comes before the archive that it came in.
_FORMATS = (
    Foreign(
        name="the settings of a YOLO dataset",
        suffixes=(".yaml", ".yml"),
        start=rb"(.*\n|\xef\xbb\xbf)?names *:",
        remedy=_LABELS,
        by_name=True,
    ),
    Foreign(
        name="a YOLO label file",
        suffixes=(".txt",),
        start=rb"(\xef\xbb\xbf)?\s*\d+( +(1|0|[\d.]+e-\d+|[01]?\.\d+)){4}",
        remedy=_LABELS,
        by_name=True,
    ),
    Foreign(
        name="a Pascal VOC annotation", suffixes=(".xml",), start=rb".*<annotation[\s>]", remedy=_LABELS, by_name=True
    ),
    Foreign(
        name="an export in CVAT's XML", suffixes=(".xml",), start=rb".*<annotations[\s>]", remedy=_LABELS, by_name=True
    ),
    Foreign(name="a Parquet table", suffixes=(".parquet", ".pq"), start=rb"PAR1", remedy=_TABLE),
    Foreign(name="an Arrow table", suffixes=(".arrow",), start=rb"ARROW1|\xff{4}", remedy=_TABLE),
    Foreign(
        name="a file of arrays",
        suffixes=(".npy", ".npz", ".nii", ".nii.gz", ".h5", ".hdf5"),
        start=b"",
        remedy=_TABLE,
        by_name=True,
    ),
    HEIC,
    Foreign(
        name="an archive",
        suffixes=(".tar", ".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
        start=rb".{257}ustar *\x00|PK\x03\x04|\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!",
        remedy="Unpack it, and name the folder or the file that it holds",
    ),
)


def describe_foreign(path: Path) -> str | None:
    """Sentences that name the format of this file, or of one in this folder, and what to do. None if it is unknown."""
    is_folder = os.path.isdir(path)
    files = _first_files(path) if is_folder else [path]
    for format in _FORMATS:
        # A file that the user named is judged by its content alone, where that is enough.
        name_must_fit = is_folder or format.by_name
        for file in files:
            if name_must_fit and not file.name.lower().endswith(format.suffixes):
                continue
            if format.starts(glimpse(file)):
                what = f"{path} holds {file.relative_to(path)}, which is" if is_folder else f"{path} is"
                remedy = format.remedy.format(images=_images_of(file))
                return f"{what} {format.name}. That format is not read here. {remedy}; or {OWN_DATASET}."
    return None


def _first_files(folder: Path) -> list[Path]:
    files = []
    for parent, names in itertools.islice(walk(folder), FIRST_FOLDERS):
        files += [parent / name for name in _a_few_of_each_kind(names)]
    return files


def _a_few_of_each_kind(names: list[str]) -> list[str]:
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        by_suffix.setdefault(name.rpartition(".")[2], []).append(name)
    return [name for alike in by_suffix.values() for name in alike[:_FIRST_FILES]]


def _images_of(labels: Path) -> str:
    """Where YOLO and Pascal VOC keep the images that belong to this file."""
    usual = [folder.parent / _IMAGES_BESIDE[folder.name] for folder in labels.parents if folder.name in _IMAGES_BESIDE]
    for folder in [*usual, labels.parent / "images", labels.parent, labels.parent.parent / "images"]:
        if holds_images(folder):
            return shlex.quote(str(folder))
    return "DIR"
