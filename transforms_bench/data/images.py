"""A seeded draw that opens only the images it takes, and replaces each unusable one by the next.

The candidates are shuffled once, so a longer draw begins with the samples of a shorter one. Each image is decoded here
as a check, and is kept as its file's own bytes.
"""

from __future__ import annotations

import io
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from ..runtime.model.files import printable, stamp
from ..runtime.model.names import reason
from ..runtime.model.samples import StoredImage, is_deep, to_rgb, value_range
from . import limits
from .folders import HEIC, IMAGE_SUFFIXES, walk
from .notes import CONVERTED, FLAT, SCALED, Notes, Unusable

T = TypeVar("T")
# A sample with its width and height.
Drawn = tuple[StoredImage, tuple[int, int]]

_BATCH = 64
_THREADS = 4


@dataclass
class DrawLog:
    """What a draw leaves besides its samples."""

    notes: Notes = field(default_factory=Notes)
    watched: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def watch(self, path: Path) -> None:
        self.watched.setdefault(str(path), stamp(path))


def draw(
    candidates: Sequence[T],
    count: int,
    seed: int,
    load: Callable[[T, Notes], Drawn],
    name_of: Callable[[T], str],
    notes: Notes,
) -> Iterator[Drawn]:
    def attempt(candidate: T) -> tuple[Drawn | None, Notes]:
        repairs = Notes()
        try:
            return load(candidate, repairs), repairs
        except Unusable as problem:
            skipped = Notes()
            skipped.add(f"images {problem.cause}, skipped", problem.example(name_of(candidate)))
            return None, skipped

    order = list(candidates)
    random.Random(seed).shuffle(order)
    position = 0
    taken = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        while taken < count and position < len(order):
            batch = order[position : position + min(count - taken, _BATCH)]
            position += len(batch)
            for drawn, found in pool.map(attempt, batch):
                notes.update(found)
                if drawn is not None:
                    taken += 1
                    yield drawn


# --- Drawing samples from a plain or ImageNet-style folder of images.


def draw_folder(folder: Path, count: int, seed: int, log: DrawLog) -> Iterator[Drawn]:
    names = []
    for parent, files in walk(folder):
        log.watch(parent)
        prefix = "" if parent == folder else f"{parent.relative_to(folder).as_posix()}/"
        for file in files:
            suffix = os.path.splitext(file)[1].lower()
            if suffix in IMAGE_SUFFIXES:
                names.append(prefix + file)
            elif suffix in HEIC.suffixes:
                log.notes.add(f"images {IN_HEIC}, skipped", prefix + file)
            else:
                log.notes.add("files without an image's extension, ignored", prefix + file)

    def load(name: str, notes: Notes) -> Drawn:
        log.watch(folder / name)
        image = read_image(folder / name, name, notes)
        return StoredImage(printable(name), image.encoded), image.size

    yield from draw(names, count, seed, load, name_of=str, notes=log.notes)


# --- Reading and checking one image file.

_ORIENTATION_TAG = 0x0112
_ORIENTATIONS = range(1, 9)
UPRIGHT = 1
# From here on, an orientation swaps width and height.
FIRST_SIDEWAYS = 5

# In levels of 255. With less, any change of the image is within the audit's tolerance.
_LEAST_CONTRAST = 4

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
IN_HEIC = "in HEIC format, which need converting to JPEG"


class CheckedImage(msgspec.Struct):
    """An image file that is known to decode, with its width and height and its EXIF orientation."""

    encoded: bytes
    size: tuple[int, int]
    orientation: int


def read_image(path: Path, name: str, notes: Notes) -> CheckedImage:
    try:
        if not path.is_file():
            raise Unusable("that are missing")
        if path.stat().st_size > limits.IMAGE_FILE_BYTES:
            raise Unusable(f"past the limit of {limits.IMAGE_FILE_BYTES >> 20} MiB")
        encoded = path.read_bytes()
    except OSError as error:
        raise Unusable("that cannot be read", reason(error)) from None
    Image.init()
    try:
        image = Image.open(io.BytesIO(encoded), formats=[kind for kind in _FORMATS if kind in Image.OPEN])
        size = image.size
        mode = image.mode
        if size[0] * size[1] > limits.PIXELS:
            raise Image.DecompressionBombError
        # At an eighth of the size, a JPEG is still read to its end.
        image.draft(None, (1, 1))
        loses_bits = not is_deep(image) and _is_stored_in_16_bits(image)
        image.load()
        extrema: Any = to_rgb(image).getextrema()
        orientation = image.getexif().get(_ORIENTATION_TAG, UPRIGHT)
    except Image.DecompressionBombError:
        raise Unusable(f"past the limit of {limits.PIXELS:,} pixels") from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise _undecodable(encoded) from None
    if mode != "RGB":
        notes.add(CONVERTED, f"{name}, mode {mode}")
    if is_deep(image):
        least, most = value_range(np.asarray(image))
        notes.add(SCALED, f"{name}, values from {least:g} to {most:g}")
    if loses_bits:
        notes.add("colour images of 16 bits, of which Pillow keeps the upper 8", name)
    if all(high - low < _LEAST_CONTRAST for low, high in extrema) and min(image.size) > 1:
        notes.add(FLAT, name)
    if orientation not in _ORIENTATIONS:
        orientation = UPRIGHT
    return CheckedImage(encoded, size, orientation)


def _is_stored_in_16_bits(image: ImageFile.ImageFile) -> bool:
    """Only the decoder's arguments tell, and only until the image is loaded."""
    return any(re.search(";16[BLN]", str(arguments)) for _, _, _, arguments in image.tile)


def _undecodable(encoded: bytes) -> Unusable:
    if HEIC.starts(encoded):
        return Unusable(IN_HEIC)
    detail = ""
    if encoded.startswith(tuple(TiffImagePlugin.PREFIXES)):
        detail = "a TIFF: Pillow reads floats only as one channel of 32 bits"
    return Unusable("that cannot be decoded", detail)
