"""Reading images faster, but only while a Dataset that speed_up() was given makes a sample."""

import functools
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from .kept_pixels import KeptPixels
from .replacing import MAKING_SAMPLE

_END_OF_JPEG = b"\xff\xd9"
# How the pixels of each mode are kept. Pillow has four bytes for RGB, and takes them fastest so.
_KEPT_MODES = {"RGB": "RGBX", "RGBA": "RGBA", "L": "L"}


class Reader:
    """It keeps decoded pixels in `folder`, if given. `is_lazy` decodes a JPEG only once a step says what it needs."""

    def __init__(self, folder: str = "", limit_gb: float = 0, is_lazy: bool = False) -> None:
        self.kept = KeptPixels(folder, limit_gb) if folder else None
        self.is_lazy = is_lazy
        self._has_started = False

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        for kind, ours in ((JpegImagePlugin.JpegImageFile, _OpenedJpeg), (PngImagePlugin.PngImageFile, _OpenedPng)):
            own_open, accept = Image.OPEN[kind.format]
            Image.register_open(kind.format, functools.partial(self._open, own_open, kind, ours), accept)
        cv2: Any = sys.modules.get("cv2")
        if cv2 and self.kept:
            cv2.imread = self._keeping(cv2.imread, lambda name: Path(name).read_bytes())
            cv2.imdecode = self._keeping(cv2.imdecode, bytes)

    def _open(self, own_open: Callable[..., Any], kind: Any, ours: Any, *arguments: Any) -> Any:
        image = own_open(*arguments)
        if MAKING_SAMPLE.get() and type(image) is kind:
            image.__class__ = ours
            image._reader = self
        return image

    def _keeping(self, decode: Callable[..., Any], bytes_of: Callable[[Any], bytes]) -> Callable[..., Any]:
        """One of OpenCV's two decoders."""
        kept: Any = self.kept
        version = sys.modules["cv2"].__version__

        def keeping(*arguments: Any, **keywords: Any) -> Any:
            source, *flags = arguments or [None]
            can_be_kept = MAKING_SAMPLE.get() and len(flags) < 2 and set(keywords) <= {"flags"}
            if not can_be_kept or not (isinstance(source, np.ndarray) or os.path.isfile(str(source))):
                return decode(*arguments, **keywords)
            encoded = bytes_of(source)
            path = kept.path_of(encoded, f"OpenCV {version} {decode.__name__} {flags} {keywords}")
            pixels = kept.get(path)
            if pixels is None:
                pixels = decode(*arguments, **keywords)
                # The file may have changed meanwhile.
                if pixels is not None and bytes_of(source) == encoded:
                    kept.put(path, pixels)
            return pixels

        keeping.__name__ = decode.__name__
        return keeping


class _Opened(ImageFile.ImageFile):
    """What an image that Pillow has opened does instead. Where anything is unusual, Pillow's own code runs."""

    _reader: Reader

    def load(self) -> Any:
        decoded = self._from_kept()
        if decoded is not None:
            self.im = decoded.im
            self.tile = []
            self.readonly = 0
            self._let_go_of_file(None)
        return super().load()

    def convert(self, mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """The usual convert("RGB") of an RGB file would decode it, and then copy it."""
        if (
            mode == self.mode == "RGB"
            and not arguments
            and not keywords
            and self.format == "JPEG"
            and self._is_unread()
        ):
            encoded = self._encoded()
            # A file that is cut short must raise here, where the Dataset may expect that.
            if self._reader.is_lazy and encoded.endswith(_END_OF_JPEG):
                converted = Image.open(io.BytesIO(encoded))
            else:
                converted = self._from_kept() if self._reader.kept else self._decoded(encoded)
            if converted is not None:
                converted.info = self.info.copy()
                self._let_go_of_file(io.BytesIO(encoded))
                return converted
        return super().convert(mode, *arguments, **keywords)

    def reduced(self, scale: int) -> Any:
        """Another image of this JPEG, with sides that are `scale` times as short. None if that would save nothing."""
        if self.format != "JPEG" or not self._is_unread() or not self._reader.is_lazy:
            return None
        made = vars(self).setdefault("_reduced", {})
        if scale not in made:
            made[scale] = JpegImagePlugin.JpegImageFile(io.BytesIO(self._encoded()))
            made[scale].draft(None, (self.width // scale, self.height // scale))
        return made[scale] if made[scale].decoderconfig == (scale, 0) else None

    def _is_unread(self) -> bool:
        is_still = not getattr(self, "is_animated", False)
        return bool(getattr(self, "tile", None) and self.fp and not self.decoderconfig and is_still)

    def _encoded(self) -> bytes:
        file: Any = self.fp
        position = file.tell()
        file.seek(0)
        encoded = file.read()
        file.seek(position)
        return bytes(encoded)

    def _let_go_of_file(self, instead: Any) -> None:
        if self._exclusive_fp and self.fp:
            self.fp.close()
        self.fp = instead

    def _from_kept(self) -> Any:
        """Its pixels as a new image. They are decoded and kept now, if this is the first time."""
        if not self._is_unread() or not self._reader.kept or self.mode not in _KEPT_MODES:
            return None
        kept = self._reader.kept
        encoded = self._encoded()
        path = kept.path_of(
            encoded, f"Pillow {PIL.__version__} {self.mode} {self.size} {ImageFile.LOAD_TRUNCATED_IMAGES}"
        )
        layout = _KEPT_MODES[self.mode]
        pixels = kept.get(path)
        if pixels is not None:
            return Image.frombytes(self.mode, self.size, pixels.data, "raw", layout)
        decoded = self._decoded(encoded)
        if decoded is not None:
            kept.put(path, np.frombuffer(decoded.tobytes("raw", layout), np.uint8).reshape(self.height, self.width, -1))
        return decoded

    def _decoded(self, encoded: bytes) -> Any:
        """None where Pillow fails, or learns more than the pixels, as from a PNG whose EXIF tags come last."""
        try:
            fresh = type(self).__bases__[-1](io.BytesIO(encoded))
            info = fresh.info.copy()
            fresh.load()
        except Exception:
            return None
        return fresh._new(fresh.im) if (fresh.mode, fresh.size, fresh.info) == (self.mode, self.size, info) else None


class _OpenedJpeg(_Opened, JpegImagePlugin.JpegImageFile):
    """A JPEG file that a Dataset has opened."""


class _OpenedPng(_Opened, PngImagePlugin.PngImageFile):
    """A PNG file that a Dataset has opened."""
