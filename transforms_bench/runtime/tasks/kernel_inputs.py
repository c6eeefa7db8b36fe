"""The kinds of input, and the set-up steps that make each from a sample's image."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

from ...model.enums import MEMORY_LAYOUTS

SMALL = 64
LARGE = 512
_FRAMES = 8
_FRAME_SIDE = 128
_OBJECTS = 16
_JOINTS = 17
_PATCH = 8
PATCH_VALUES = 3 * _PATCH**2
CLASSES = 10


@dataclass(frozen=True)
class Input:
    """One kind of input in one size and layout, which is a column of the report."""

    kind: str
    side: int = LARGE
    layout: str | None = None

    def __str__(self) -> str:
        if self.kind not in ("PIL", "uint8", "float32"):
            return self.kind
        layout = " CL" if self.layout == "channels_last" else ""
        return f"{self.kind}{layout} {self.side}"


def _images(side: int) -> list[Input]:
    tensors = [Input(dtype, side, layout) for dtype in ("uint8", "float32") for layout in MEMORY_LAYOUTS]
    return [Input("PIL", side), *tensors]


INPUTS = [
    *_images(SMALL),
    *_images(LARGE),
    Input("video", _FRAME_SIDE, "contiguous"),
    Input("masks"),
    Input("boxes"),
    Input("keypoints"),
]


def is_known(given: Input) -> bool:
    """Whether this torchvision has the input's class."""
    return given.kind != "keypoints" or hasattr(tv_tensors, "KeyPoints")


def to_video(image: Image.Image) -> Any:
    """A slow pan."""
    pixels = F.pil_to_tensor(image)
    return tv_tensors.Video(torch.stack([pixels.roll(frame, -1) for frame in range(_FRAMES)]))


def to_mask(image: Image.Image) -> Any:
    """Eight classes, by brightness."""
    return tv_tensors.Mask(F.pil_to_tensor(image.convert("L"))[0] // 32)


def _random_span() -> tuple[float, float]:
    """As fractions of a side. Python's generator gives the same numbers in every build, which torch's need not."""
    start = random.uniform(0, 0.4)
    return start, start + random.uniform(0.2, 0.6)


def to_boxes(image: Any) -> Any:
    height, width = F.get_size(image)
    boxes = []
    for _ in range(_OBJECTS):
        left, right = _random_span()
        top, bottom = _random_span()
        boxes.append([left, top, right, bottom])
    corners = torch.tensor(boxes) * torch.tensor([width, height, width, height])
    return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))


def to_keypoints(image: Image.Image) -> Any:
    points = torch.tensor([random.random() for _ in range(2 * _JOINTS * _OBJECTS)]).reshape(_OBJECTS, _JOINTS, 2)
    return tv_tensors.KeyPoints(points * (torch.tensor(image.size) - 1), canvas_size=image.size[::-1])


MAKERS = {
    "video": to_video,
    "masks": to_mask,
    "boxes": to_boxes,
    "keypoints": to_keypoints,
    "uint8": F.to_image,
    "float32": F.to_image,
}


def _is_channels_last(pixels: torch.Tensor) -> bool:
    return pixels.stride(-3) == 1


def to_grey(image: Image.Image) -> Image.Image:
    return image.convert("L")


def to_patches(image: Any) -> Any:
    """A batch of small squares, as for whitening. It keeps the image's memory layout."""
    pixels = image.as_subclass(torch.Tensor)
    layout = torch.channels_last if _is_channels_last(pixels) else torch.contiguous_format
    # Channels, rows, columns, and a patch's height and width.
    grid = pixels.unfold(-2, _PATCH, _PATCH).unfold(-2, _PATCH, _PATCH)
    patches = grid.movedim(-5, -3).flatten(end_dim=-4)
    return tv_tensors.wrap(patches.contiguous(memory_format=layout), like=image)


def to_batch(image: Any) -> dict[str, Any]:
    """Two samples with their labels. It keeps the image's memory layout."""
    pixels = image.as_subclass(torch.Tensor)
    # They are stacked with the channels where those lie in memory.
    axis = -1 if _is_channels_last(pixels) else -3
    samples = [one.movedim(-3, axis).contiguous() for one in (pixels, pixels.flip(-1))]
    batch = torch.stack(samples).movedim(axis, -3)
    return {"images": tv_tensors.wrap(batch, like=image), "labels": torch.tensor([0, 1])}


def with_boxes(image: Any) -> dict[str, Any]:
    return {"image": image, "boxes": to_boxes(image)}
