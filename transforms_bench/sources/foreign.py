"""Formats that are not read here. Each is named for what it is, with the ways to run it."""

import itertools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ..model.files import glimpse
from .walking import FIRST_FOLDERS, holds_images, walk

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
