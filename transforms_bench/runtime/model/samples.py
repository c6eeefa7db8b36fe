"""A stored sample: one encoded image with its clean COCO records, and reading it out of a sample file.

Decoding is a stage of its own, so the image stays encoded until a runner has it.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .names import InputError, SampleId, reason

Annotation = dict[str, Any]

# The values that stand for white in floats, in 8 bits and in 16.
_USUAL_WHITES = (1, 255, 65535)
# A usual range is taken only where the middle half of the values spans this share of it.
_LEAST_SPREAD = 1 / 8
_SURVEYED_PIXELS = 4096


@dataclass
class StoredImage:
    """One sample as a sample file holds it: the image's bytes, and its annotations."""

    id: int | str
    encoded: bytes
    annotations: list[Annotation] = field(default_factory=list)
    # The annotations describe the image as its EXIF tag turns it.
    exif_rotated: bool = False
    # How long reading it took.
    read_ns: int = field(default=0, compare=False)
    # How many samples the run has measured before it.
    visit: int = field(default=0, compare=False)
    keep_mode: bool = False

    def decode(self) -> Image.Image:
        image: Image.Image = Image.open(io.BytesIO(self.encoded))
        image.load()
        if self.exif_rotated:
            image = ImageOps.exif_transpose(image) or image
        return image if self.keep_mode else to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    if is_deep(image):
        image = _as_eight_bits(np.asarray(image))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def value_range(values: Any) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not finite.size:
        return 0.0, 0.0
    return float(finite.min()), float(finite.max())


def _as_eight_bits(values: Any) -> Image.Image:
    """Pillow would clip to 0 and 255. In a black or a white image, the audit could see no difference."""
    # An odd stride does not fall on the same few columns of each row.
    stride = (values.size // _SURVEYED_PIXELS) | 1
    some = values.ravel()[::stride]
    # Among the distinct values, a mark for missing data or a hot pixel counts once, however often it stands.
    distinct = np.unique([*value_range(values), *some[np.isfinite(some)].tolist()])
    low, lower, upper, high = np.quantile(distinct, (0.02, 0.25, 0.75, 0.98))
    white = next((white for white in _USUAL_WHITES if low >= 0 and high <= white), None)
    if white and (upper - lower >= white * _LEAST_SPREAD or len(distinct) == 1):
        levels = values.clip(0, white) * np.float32(255 / white)
    else:
        # By rank, so that the levels are spread evenly whatever the range.
        ranks = np.linspace(0, len(distinct) - 1, min(len(distinct), 256))
        knots = distinct[ranks.round().astype(int)]
        levels = np.interp(values, knots, np.linspace(0, 255, len(knots)))
    return Image.fromarray(np.nan_to_num(levels).round().astype(np.uint8))


def is_ordinary(annotation: Annotation, width: int, height: int) -> bool:
    """Whether v1 and v2 both keep this object: no crowd, and over one pixel a side inside the image."""
    x, y, w, h = annotation["bbox"]
    width_inside = min(x + w, width) - max(x, 0)
    height_inside = min(y + h, height) - max(y, 0)
    return not annotation["iscrowd"] and width_inside > 1 and height_inside > 1


def copy_annotations(annotations: list[Annotation]) -> list[Annotation]:
    """A deep copy, many times faster than `copy.deepcopy` because the shape is known."""
    copies = []
    for annotation in annotations:
        shape = annotation["segmentation"]
        if isinstance(shape, dict):
            shape = {"size": list(shape["size"]), "counts": list(shape["counts"])}
        else:
            shape = [list(polygon) for polygon in shape]
        copies.append({**annotation, "bbox": list(annotation["bbox"]), "segmentation": shape})
    return copies


def run_lengths(mask: Any) -> dict[str, Any]:
    """A 2-D NumPy mask in COCO's uncompressed RLE."""
    flat = mask.ravel(order="F") != 0
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    edges = [0, *changes.tolist(), flat.size]
    counts = [end - start for start, end in zip(edges, edges[1:])]
    if flat[0]:
        # The first run is always of zeros.
        counts.insert(0, 0)
    return {"size": list(mask.shape), "counts": counts}


# --- Reading samples out of a sample file. A loader's workers get this by pickle, so it holds only plain data.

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
