"""Between Pillow's RGB images and arrays, and an image whose costly methods are ours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image


def padded_pixels(image: Any, box: Any = None) -> Any:
    """Of a part of the image, with a fourth byte in each pixel, as Pillow has them. That takes a single copy."""
    left, top, right, bottom = box or (0, 0, *image.size)
    pixels = np.empty((bottom - top, right - left, 4), np.uint8)
    target = Image.frombuffer("RGBX", (right - left, bottom - top), pixels, "raw", "RGBX", 0, 1)
    image.load()
    target.im.paste(image.im, (-left, -top, image.width - left, image.height - top))
    return pixels


def image_of(padded: Any, like: Any) -> Any:
    image = image_over(np.ascontiguousarray(padded), "RGB")
    image.info = like.info.copy()
    return image


def image_over(pixels: Any, mode: str) -> Any:
    """It takes the array over, with no copy. Image.frombuffer would do so only for other modes than RGB."""
    height, width, _ = pixels.shape
    return Image.Image()._new(Image.core.map_buffer(pixels, (width, height), "raw", 0, (mode, 0, 1)))


def planes_of(image: Any) -> Any:
    # Pillow takes a channel out faster than torch or NumPy can gather it.
    planes = np.frombuffer(bytearray().join(image.tobytes("raw", band) for band in "RGB"), np.uint8)
    return planes.reshape(3, image.height, image.width)


class Window(Image.Image):
    """A part of an image, which is only cut out when Pillow needs its pixels.

    Each of `methods` gets the window and the arguments of Pillow's method. Where it gives None, that method runs.
    """

    def __init__(self, source: Any, box: tuple[int, ...], methods: dict[str, list[Callable[..., Any]]]) -> None:
        super().__init__()
        self._mode = source.mode
        self._size = (box[2] - box[0], box[3] - box[1])
        self.info = source.info.copy()
        self.source = source
        self.box = box
        self._methods = methods
        self._is_cut_out = False

    def load(self) -> Any:
        if not self._is_cut_out:
            self._is_cut_out = True
            self.im = self.source.crop(self.box).im
        return super().load()

    def crop(self, box: Any = None) -> Any:
        is_whole = box is not None and all(isinstance(side, int) for side in box) and not self._is_cut_out
        if not is_whole or not (0 <= box[0] < box[2] <= self.width and 0 <= box[1] < box[3] <= self.height):
            return super().crop(box)
        return Window(self.source, self.in_source(box), self._methods)

    def in_source(self, box: Any) -> tuple[Any, ...]:
        return tuple(side + self.box[number % 2] for number, side in enumerate(box))

    def resize(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call("resize", arguments, keywords)

    def filter(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call("filter", arguments, keywords)

    def _call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for method in [] if self._is_cut_out else self._methods.get(name, []):
            if (image := method(self, *arguments, **keywords)) is not None:
                return image
        return getattr(super(), name)(*arguments, **keywords)


class WithMethod:
    """A step that runs its own code, with its own draws, on an image that has a faster method."""

    def __init__(self, step: Any, name: str, method: Callable[..., Any]) -> None:
        is_nested = isinstance(step, WithMethod)
        self.step: Any = step.step if is_nested else step
        earlier: dict[str, Any] = step.methods if is_nested else {}
        self.methods = {**earlier, name: [method, *earlier.get(name, [])]}

    def __call__(self, image: Any, *rest: Any) -> Any:
        if not isinstance(image, Image.Image):
            return self.step(image, *rest)
        window = Window(image, (0, 0, *image.size), self.methods)
        output = self.step(window, *rest)
        first = output[0] if rest else output
        if first is window and not window._is_cut_out:
            first = image
        elif isinstance(first, Window):
            first = first.copy()
        return (first, *output[1:]) if rest else first
