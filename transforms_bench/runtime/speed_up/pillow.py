"""Between Pillow's RGB images and arrays."""

from typing import Any

import numpy as np
from PIL import Image


def is_rgb(image: Any) -> bool:
    return isinstance(image, Image.Image) and image.mode == "RGB" and min(image.size) > 0


def is_photo(image: Any) -> bool:
    """A mask in RGB has few colours. A photo's first pixels show that it has more."""
    return is_rgb(image) and image.getcolors(64) is None


def pixels_of(image: Any) -> Any:
    """With a fourth byte in each pixel, as Pillow has them. That takes a single copy."""
    image.load()
    pixels = np.empty((image.height, image.width, 4), np.uint8)
    image_over(pixels, like=image).im.paste(image.im, (0, 0, *image.size))
    return pixels


def image_over(pixels: Any, like: Any) -> Any:
    """It takes the array over, with no copy. Image.frombuffer would do so only for other modes than RGB."""
    height, width, _ = pixels.shape
    return like._new(Image.core.map_buffer(pixels, (width, height), "raw", 0, (like.mode, 0, 1)))


def planes_of(image: Any) -> Any:
    """Pillow takes a channel out faster than torch or NumPy can gather it."""
    planes = np.frombuffer(bytearray().join(image.tobytes("raw", band) for band in "RGB"), np.uint8)
    return planes.reshape(3, image.height, image.width)
