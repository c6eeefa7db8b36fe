"""Reading and checking one image file."""

import io
from pathlib import Path

import msgspec
from PIL import Image

from ..model.errors import reason
from ..model.sample import to_rgb
from . import limits
from .notes import Notes, Unusable

_ORIENTATION_TAG = 0x0112
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jp2", ".avif"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pnm"}


class CheckedImage(msgspec.Struct):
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
    too_large = Unusable(f"past the limit of {limits.PIXELS:,} pixels")
    Image.init()
    try:
        image = Image.open(io.BytesIO(encoded), formats=[kind for kind in _FORMATS if kind in Image.OPEN])
        size, mode = image.size, image.mode
        if size[0] * size[1] > limits.PIXELS:
            raise Image.DecompressionBombError
        # At an eighth of the size, a JPEG is still read to its end.
        image.draft(None, (1, 1))
        image.load()
        to_rgb(image)
        orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise Unusable("that cannot be decoded") from None
    if mode != "RGB":
        notes.add("images that are not RGB, converted", f"{name}, mode {mode}")
    return CheckedImage(encoded, size, orientation if orientation in range(1, 9) else 1)
