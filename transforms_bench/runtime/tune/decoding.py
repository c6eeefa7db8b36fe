"""Decoding an image that Pillow has opened: without a copy, at a smaller scale, or not at all.

Pillow reads pixels only when they are first used. These functions step in at that moment, so a Dataset's own code for
opening files stays as it is.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import shutil
import tempfile
import time
import warnings
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin
from torchvision import transforms
from torchvision.transforms import v2

from .patching import KERNELS, image_over, replaces


def is_unread(image: Any) -> bool:
    is_opened = bool(getattr(image, "tile", None) and image.fp and not image.decoderconfig)
    return is_opened and not getattr(image, "is_animated", False)


def is_unread_jpeg(image: Any) -> bool:
    return type(image) is JpegImagePlugin.JpegImageFile and image.mode == "RGB" and is_unread(image)


def encoded_bytes(image: Any) -> bytes:
    position = image.fp.tell()
    image.fp.seek(0)
    encoded = image.fp.read()
    image.fp.seek(position)
    return bytes(encoded)


def close_file(image: Any) -> None:
    """As Pillow does once it has read the pixels."""
    if image._exclusive_fp and image.fp:
        image.fp.close()
    image.fp, image.tile = None, []


@replaces(Image.Image, "convert")
def convert_without_copy(image: Any, mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """The usual convert("RGB") of an RGB file would decode it, and then copy it. The result takes the pixels over."""
    if mode != "RGB" or arguments or keywords or not is_unread_jpeg(image):
        return NotImplemented
    encoded = encoded_bytes(image)
    image.load()
    _decode_when_used(image, encoded)
    return image._new(image.im)


def _decode_when_used(image: Any, encoded: bytes) -> None:
    """Each of Pillow's methods calls `load` before it touches pixels."""

    def load(unused: Any) -> Any:
        unused.im = Image.open(io.BytesIO(encoded)).copy().im
        del unused.load, unused.encoded
        return unused.load()

    image.load, image.encoded = functools.partial(load, weakref.proxy(image)), encoded


def undecoded_jpeg(image: Any) -> Any:
    """Its bytes. They are empty for any other image."""
    return encoded_bytes(image) if is_unread_jpeg(image) else getattr(image, "encoded", b"")


@replaces(Image.Image, "convert")
def convert_later(image: Any, mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """convert("RGB") gives an image that is still undecoded, so that a resize can choose the scale."""
    encoded = undecoded_jpeg(image) if mode == "RGB" and not (arguments or keywords) else b""
    # A file that is cut short must raise here, where the Dataset may expect that.
    if not encoded.endswith(b"\xff\xd9"):
        return NotImplemented
    if is_unread(image):
        close_file(image)
        _decode_when_used(image, encoded)
    converted = Image.Image()
    converted._mode, converted._size, converted.info = mode, image.size, image.info.copy()
    _decode_when_used(converted, encoded)
    return converted


@replaces(Image.Image, "thumbnail")
def decode_before_thumbnail(image: Any, *_: Any, **__: Any) -> Any:
    """It puts its result in the place of the image's pixels, which must not be decoded after that."""
    if hasattr(image, "encoded"):
        image.load()
    return NotImplemented


@replaces(Image.Image, "resize")
def resize_reduced(image: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None) -> Any:
    """A JPEG is decoded at the smallest scale that leaves the box the output's pixels."""
    left, top, right, bottom = box or (0, 0, *image.size)
    scale = next((one for one in (8, 4, 2) if right - left >= one * size[0] and bottom - top >= one * size[1]), None)
    if not scale or resample == Image.Resampling.NEAREST or not (encoded := undecoded_jpeg(image)):
        return NotImplemented
    # Several views may be made of one image.
    by_scale = vars(image).setdefault("_reduced", {})
    if scale not in by_scale:
        by_scale[scale] = Image.open(io.BytesIO(encoded))
        by_scale[scale].draft(None, (max(image.width // scale, 1), max(image.height // scale, 1)))
    if by_scale[scale].decoderconfig != (scale, 0):
        return NotImplemented
    return by_scale[scale].resize(size, resample, [side / scale for side in (left, top, right, bottom)], reducing_gap)


@replaces(transforms.functional, "resized_crop")
@replaces(KERNELS[v2.functional.resized_crop], Image.Image)
def resized_crop_reduced(
    img: Any, top: int, left: int, height: int, width: int, size: Any, interpolation: Any = 2, antialias: Any = True
) -> Any:
    if not isinstance(img, Image.Image) or not isinstance(size, (list, tuple)) or len(size) != 2:
        return NotImplemented
    if min(top, left, img.height - top - height, img.width - left - width) < 0:
        return NotImplemented
    resample = transforms.functional.pil_modes_mapping.get(interpolation, interpolation)
    return resize_reduced(img, (size[1], size[0]), resample, (left, top, left + width, top + height))


# --- Decoded pixels on disk, shared by workers and by later runs.
#
# A file goes by a hash of the encoded bytes, so a changed image has another. The hash also picks one of several
# buckets, each with an equal part of the limit. A bucket is small enough to be measured before each write, so there is
# no count that could go wrong when files are deleted or jobs run at once.

# Checkpoints and logs must still fit on the disk.
LEAST_FREE_BYTES = 2e9


class KeptPixels:
    """Whatever fails here is a miss."""

    def __init__(self, folder: str, limit_bytes: float, buckets: int) -> None:
        self.folder, self.limit_bytes, self.buckets = Path(folder), limit_bytes, buckets
        # An image that a sample has just encoded is another one in each epoch.
        self.just_encoded = 0
        # Measuring a bucket takes as long as decoding, so one that is full is left alone for an hour.
        self._full_until: dict[Path, float] = {}

    def path_of(self, encoded: Any, decoder: str) -> Path:
        """`decoder` names all else on which the pixels depend."""
        digest = hashlib.sha256(decoder.encode())
        digest.update(encoded)
        name = digest.hexdigest()
        return self.folder / str(int(name, 16) % self.buckets) / name

    def get(self, path: Path) -> Any:
        try:
            words = np.fromfile(path, "<u8")
        except OSError:
            return None
        if len(words) < 4 or words[0] != _checksum(words):
            return None
        self.just_encoded = 0
        height, width, channels = words[1:4].tolist()
        pixels = words[4:].view(np.uint8)[: height * width * max(channels, 1)]
        return pixels.reshape((height, width, channels) if channels else (height, width))

    def has_room(self, path: Path, size: int) -> bool:
        if self.just_encoded:
            self.just_encoded -= 1
            return False
        if not self.limit_bytes or time.monotonic() < self._full_until.get(path.parent, 0):
            return False
        for entry in path.parent.glob("*"):
            with contextlib.suppress(OSError):
                size += entry.stat().st_blocks * 512 * (entry != path)
        is_full = size > self.limit_bytes / self.buckets
        self._full_until[path.parent] = time.monotonic() + 3600 * is_full
        return not is_full

    def put(self, path: Path, pixels: Any) -> None:
        """A reader sees a file only once it is whole. Others cannot read it, as they may not read its source."""
        words = np.zeros(4 + (pixels.size + 7) // 8, "<u8")
        words[1:4] = (*pixels.shape, 0)[:3]
        words[4:].view(np.uint8)[: pixels.size] = pixels.ravel()
        words[0] = _checksum(words)
        unfinished = ""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            if shutil.disk_usage(self.folder).free < LEAST_FREE_BYTES:
                raise OSError(f"its disk has less than {LEAST_FREE_BYTES / 1e9:g} GB free")
            descriptor, unfinished = tempfile.mkstemp(".part", dir=path.parent)
            with open(descriptor, "wb") as file:
                file.write(words.data)
            os.replace(unfinished, path)
        except OSError as error:
            warnings.warn(f"No more decoded images are kept in {self.folder}: {error}", stacklevel=1)
            self.limit_bytes = 0
            with contextlib.suppress(OSError):
                os.unlink(unfinished)


def _checksum(words: Any) -> int:
    """It finds what a crash of the machine leaves: a file that is cut short, or has zeros in place of some blocks."""
    return (int(words[1:].sum()) + len(words)) % 2**64


KEPT = KeptPixels("", 0, 1)
_load_file = ImageFile.ImageFile.load


@replaces(ImageFile.ImageFile, "load")
def load_kept(image: Any) -> Any:
    layout = {"RGB": "RGBX", "RGBA": "RGBA", "L": "L"}.get(image.mode)
    is_known = type(image) in (JpegImagePlugin.JpegImageFile, PngImagePlugin.PngImageFile)
    if not (layout and is_known and is_unread(image)):
        return NotImplemented
    decoder = f"Pillow {PIL.__version__} {image.mode} {image.size} {ImageFile.LOAD_TRUNCATED_IMAGES}"
    path = KEPT.path_of(encoded_bytes(image), decoder)
    if (pixels := KEPT.get(path)) is not None:
        image.im, image.readonly = image_over(pixels, like=image).im, 0
        if image.format == "PNG":  # Pillow does this after the last pixel.
            image._text = image.png.im_text
        close_file(image)
    elif KEPT.has_room(path, image.width * image.height * len(layout)):
        known = image.mode, image.size, image.info.copy()
        _load_file(image)
        # Pillow may learn more than the pixels, as where the EXIF tags come last.
        if (image.mode, image.size, image.info) == known:
            KEPT.put(path, np.frombuffer(image.tobytes("raw", layout), np.uint8).reshape(image.height, image.width, -1))
    return NotImplemented


@replaces(Image.Image, "save")
def note_encoding(*_: Any, **__: Any) -> Any:
    KEPT.just_encoded += 1
    return NotImplemented
