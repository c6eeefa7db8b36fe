"""Reading and checking one image file."""

import io
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image, TiffImagePlugin

from ..model.errors import reason
from ..model.sample import is_deep, to_rgb, value_range
from . import limits
from .foreign import HEIC
from .notes import CONVERTED, FLAT, SCALED, Notes, Unusable

_ORIENTATION_TAG = 0x0112
# In levels of 255. With less, any change of the image is within the audit's tolerance.
_LEAST_CONTRAST = 4
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
IN_HEIC = "in HEIC format, which need converting to JPEG"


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
        size = image.size
        mode = image.mode
        if size[0] * size[1] > limits.PIXELS:
            raise Image.DecompressionBombError
        # At an eighth of the size, a JPEG is still read to its end.
        image.draft(None, (1, 1))
        is_cut = not is_deep(image) and any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile)
        image.load()
        extrema: Any = to_rgb(image).getextrema()
        orientation = image.getexif().get(_ORIENTATION_TAG, 1)
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise _undecodable(encoded) from None
    if mode != "RGB":
        notes.add(CONVERTED, f"{name}, mode {mode}")
    if is_deep(image):
        notes.add(SCALED, "{}, values from {:g} to {:g}".format(name, *value_range(np.asarray(image))))
    if is_cut:
        notes.add("colour images of 16 bits, of which Pillow keeps the upper 8", name)
    if all(high - low < _LEAST_CONTRAST for low, high in extrema) and min(image.size) > 1:
        notes.add(FLAT, name)
    return CheckedImage(encoded, size, orientation if orientation in range(1, 9) else 1)


def _undecodable(encoded: bytes) -> Unusable:
    if HEIC.starts(encoded):
        return Unusable(IN_HEIC)
    is_tiff = encoded.startswith(tuple(TiffImagePlugin.PREFIXES))
    return Unusable("that cannot be decoded", "a TIFF: Pillow reads floats only as one channel of 32 bits" * is_tiff)
