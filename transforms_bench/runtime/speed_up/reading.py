"""Reading images faster, but only while a Dataset that speed_up() was given makes a sample."""

import contextlib
import functools
import hashlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, features

from .kept_pixels import KeptPixels
from .replacing import MAKING_SAMPLE
from .steps.pillow import image_over

_END_OF_JPEG = b"\xff\xd9"
# How the pixels of each mode are kept. For RGB, Pillow has four bytes in memory.
_KEPT_MODES = {"RGB": "RGBX", "RGBA": "RGBA", "L": "L"}
_PILLOW_BUILD = f"Pillow {PIL.__version__} {features.version('jpg')} {features.version('libjpeg_turbo')}"


class Reader:
    """It keeps decoded pixels in `folder`, if given. `is_lazy` decodes a JPEG only once a step says what it needs."""

    def __init__(self, folder: str = "", limit_gb: float = 0, is_lazy: bool = False) -> None:
        self.kept: Any = KeptPixels(folder, limit_gb) if folder else None
        self.is_lazy = is_lazy
        self._is_in_place = False

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Meanwhile it stands in front of Pillow's and OpenCV's decoders."""
        if self._is_in_place:
            yield
            return
        with contextlib.ExitStack() as restore:
            self._is_in_place = True
            restore.callback(setattr, self, "_is_in_place", False)
            for name in ("JPEG", "PNG"):
                own_open, accept = Image.OPEN[name]
                restore.callback(Image.register_open, name, own_open, accept)
                Image.register_open(name, functools.partial(self._open, own_open), accept)
            cv2 = sys.modules.get("cv2")
            for name in ("imread", "imdecode") if cv2 and self.kept else ():
                restore.callback(setattr, cv2, name, getattr(cv2, name))
                setattr(cv2, name, functools.partial(self._decode_by_opencv, name, getattr(cv2, name)))
            yield

    def _open(self, own_open: Callable[..., Any], *arguments: Any) -> Any:
        image = own_open(*arguments)
        if type(image) in _OPENED and _is_read_by_dataset():
            image.__class__ = _OPENED[type(image)]
            image._reader = self
        return image

    def _decode_by_opencv(self, name: str, decode: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        has_only_flags = 1 <= len(arguments) <= 2 and set(keywords) <= {"flags"}
        encoded = _bytes_of(arguments[0]) if has_only_flags and _is_read_by_dataset() else None
        if encoded is None:
            return decode(*arguments, **keywords)
        path = self.kept.path_of(encoded, f"{_opencv_build()} {name} {arguments[1:]} {keywords}")
        pixels = self.kept.get(path)
        if pixels is None:
            pixels = decode(*arguments, **keywords)
            # The file may have changed meanwhile.
            if pixels is not None and _bytes_of(arguments[0]) == encoded:
                self.kept.put(path, pixels)
        return pixels


def _is_read_by_dataset() -> bool:
    """Not by another Dataset's thread, and not by a step, which may compress an image only to decode it again."""
    for frame, _ in traceback.walk_stack(sys._getframe()) if MAKING_SAMPLE.get() else ():
        if frame.f_code.co_name == "_making_sample":
            return True
        if str(frame.f_globals.get("__name__")).startswith(("torchvision.transforms", "albumentations")):
            break
    return False


def _bytes_of(source: Any) -> Any:
    """Of an array or of a file. None where there are none."""
    if isinstance(source, np.ndarray):
        return source.tobytes()
    try:
        return Path(source).read_bytes() if os.path.isfile(source) else None
    except (OSError, TypeError):
        return None


@functools.cache
def _opencv_build() -> str:
    return hashlib.sha256(sys.modules["cv2"].getBuildInformation().encode()).hexdigest()


class _Opened(ImageFile.ImageFile):
    """What an image that Pillow has opened does instead. Where anything is unusual, Pillow's own code runs."""

    _reader: Reader
    _pillows_class: Any
    # The file's bytes, once the file itself has been let go of.
    _held: Any = None

    def load(self) -> Any:
        if self._held and self.tile and self.fp is None:  # A `with` block has ended since.
            self.fp = io.BytesIO(self._held)
        decoded = self._from_kept(self._encoded()) if self._reader.kept and self._is_unread() else None
        if decoded is not None:
            self.im = decoded.im
            self.tile = []
            self.readonly = 0
            self._let_go_of_file()
        return super().load()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a pickle has the pixels, and Pillow's own class."""
        return object.__new__, (self._pillows_class,), self.__getstate__()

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

    def _let_go_of_file(self) -> None:
        if self._exclusive_fp and self.fp:
            self.fp.close()
        self.fp = None

    def _from_kept(self, encoded: bytes) -> Any:
        """Its pixels as a new image. They are decoded and kept now, if this is the first time."""
        if self.mode not in _KEPT_MODES:
            return None
        kept = self._reader.kept
        layout = _KEPT_MODES[self.mode]
        path = kept.path_of(encoded, f"{_PILLOW_BUILD} {self.mode} {self.size} {ImageFile.LOAD_TRUNCATED_IMAGES}")
        pixels = kept.get(path)
        if pixels is not None:
            return image_over(pixels, self.mode)
        decoded = self._decoded(encoded)
        if decoded is not None:
            kept.put(path, np.frombuffer(decoded.tobytes("raw", layout), np.uint8).reshape(self.height, self.width, -1))
        return decoded

    def _decoded(self, encoded: bytes) -> Any:
        """Its pixels as a new image. None where Pillow's own code must run, such as to raise its error."""
        raise NotImplementedError


class _OpenedJpeg(_Opened, JpegImagePlugin.JpegImageFile):
    """A JPEG file that a Dataset has opened."""

    _pillows_class = JpegImagePlugin.JpegImageFile

    def convert(self, mode: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """The usual convert("RGB") of an RGB file would decode it, and then copy it."""
        is_only_a_copy = mode == self.mode == "RGB" and not arguments and not keywords
        encoded = self._encoded() if is_only_a_copy and self._is_unread() else b""
        converted = self._as_new_image(encoded) if encoded else None
        if converted is None:
            return super().convert(mode, *arguments, **keywords)
        converted.info = self.info.copy()
        self._held = encoded
        self._let_go_of_file()
        return converted

    def draft(self, *arguments: Any, **keywords: Any) -> Any:
        """After convert(), Pillow's own image has its pixels, so thumbnail() would not decode it at a smaller scale."""
        return None if self._held else super().draft(*arguments, **keywords)

    def _decoded(self, encoded: bytes) -> Any:
        codec, _, _, arguments = self.tile[0]
        decoded = Image.new(self.mode, self.size, None)
        try:
            decoded.frombytes(encoded, codec, arguments)
        except (OSError, ValueError):
            return None
        return decoded

    def _as_new_image(self, encoded: bytes) -> Any:
        # A file that is cut short must raise here, where the Dataset may expect that.
        if self._reader.is_lazy and encoded.endswith(_END_OF_JPEG):
            lazy = _UndecodedCopy(io.BytesIO(encoded))
            lazy._reader = self._reader
            lazy._held = encoded
            return lazy
        return self._from_kept(encoded) if self._reader.kept else self._decoded(encoded)

    def reduced(self, scale: int) -> Any:
        """Another image of this JPEG, with sides that are `scale` times as short. None if that would save nothing."""
        if not self._is_unread() or not self._reader.is_lazy:
            return None
        made = vars(self).setdefault("_reduced", {})
        if scale not in made:
            made[scale] = self._pillows_class(io.BytesIO(self._encoded()))
            made[scale].draft(None, (self.width // scale, self.height // scale))
        return made[scale] if made[scale].decoderconfig == (scale, 0) else None


class _UndecodedCopy(_OpenedJpeg):
    """What convert("RGB") returns is a plain image to other code."""

    format = None  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (Image.Image,), self.copy().__getstate__()

    def __eq__(self, other: object) -> bool:
        return bool(self.copy() == other)

    def __exit__(self, *_: object) -> None:
        pass


class _OpenedPng(_Opened, PngImagePlugin.PngImageFile):
    """A PNG file that a Dataset has opened."""

    _pillows_class = PngImagePlugin.PngImageFile

    def _decoded(self, encoded: bytes) -> Any:
        try:
            fresh = PngImagePlugin.PngImageFile(io.BytesIO(encoded))
            info = fresh.info.copy()
            fresh.load()
        except Exception:
            return None
        # Pillow may learn more than the pixels, as where the EXIF tags come last.
        return fresh._new(fresh.im) if (fresh.mode, fresh.size, fresh.info) == (self.mode, self.size, info) else None

    def _let_go_of_file(self) -> None:
        # Pillow does this after the last pixel.
        self._text = self.png.im_text if self.png else {}
        super()._let_go_of_file()


_OPENED = {kind._pillows_class: kind for kind in (_OpenedJpeg, _OpenedPng)}
