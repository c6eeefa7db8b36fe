"""Decoding an image that Pillow has opened: without a copy, or at a smaller scale."""

import functools
import io
import weakref
from typing import Any

from PIL import Image, JpegImagePlugin
from torchvision import transforms
from torchvision.transforms import v2

from .patching import KERNELS, replaces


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
