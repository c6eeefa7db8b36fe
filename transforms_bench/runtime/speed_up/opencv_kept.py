"""Keeping what OpenCV decodes, as `kept_pixels` does for Pillow."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .kept_pixels import KEPT, note_encoding
from .patching import replaces

_imread = cv2.imread
_imdecode = cv2.imdecode


@replaces(cv2, "imread")
def imread_kept(filename: Any, flags: int = cv2.IMREAD_COLOR, *arguments: Any, **keywords: Any) -> Any:
    if arguments or keywords or not os.path.isfile(filename) or not os.access(filename, os.R_OK):
        return NotImplemented
    return _kept(Path(filename).read_bytes(), f"imread {flags}", lambda: _imread(filename, flags))


@replaces(cv2, "imdecode")
def imdecode_kept(buf: Any, flags: int, *arguments: Any, **keywords: Any) -> Any:
    if arguments or keywords or not isinstance(buf, np.ndarray):
        return NotImplemented
    return _kept(buf.tobytes(), f"imdecode {flags}", lambda: _imdecode(buf, flags))


def _kept(encoded: bytes, call: str, decode: Callable[[], Any]) -> Any:
    path = KEPT.path_of(encoded, f"OpenCV {cv2.__version__} {call}")
    pixels = KEPT.get(path)
    if pixels is None:
        pixels = decode()
        if pixels is not None and pixels.dtype == np.uint8 and KEPT.has_room(path, pixels.nbytes):
            KEPT.put(path, pixels)
    return pixels


@replaces(cv2, "imencode", "imwrite")
def note_opencv_encoding(*_: Any, **__: Any) -> Any:
    return note_encoding()
