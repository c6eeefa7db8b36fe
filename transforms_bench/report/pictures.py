"""Small pictures of what a variant returns, with its boxes and masks drawn in.

A result keeps a few as JPEGs, so that a page can show them without running the user's code again.
"""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

from ..runtime.model.records import Snapshot

# For a whole result, and so for its page, which must stay small.
MOST_PICTURES = 60

_SIDE = 240
_MOST_BOXES = 200
_LINE_WIDTH = 2
_CLASS_MASK_PADDING = 255
_MASK_OPACITY = 150
_MASK_COLOUR = (230, 159, 0)
_BOX_COLOUR = (86, 180, 233)
_BACKDROP = (225, 225, 225)


def data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def draw_output(snapshot: Snapshot) -> bytes | None:
    """A small JPEG. Masks keep their own size, so that those which do not fit stick out."""
    image, boxes, masks = snapshot.scene()
    if image is None:
        return None
    picture = _as_picture(image)
    if masks is not None and masks.ndim == 2:
        picture = _with_masks(picture, masks)
    scale = _SIDE / max(picture.size)
    width = max(round(picture.width * scale), 1)
    height = max(round(picture.height * scale), 1)
    picture = picture.resize((width, height))
    if boxes is not None and boxes.shape[1:] == (4,):
        _draw_boxes(picture, boxes[:_MOST_BOXES].astype(float) * scale)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=75)
    return encoded.getvalue()


def _with_masks(picture: Image.Image, masks: np.ndarray) -> Image.Image:
    height, width = masks.shape
    canvas = Image.new("RGB", (max(picture.width, width), max(picture.height, height)), _BACKDROP)
    canvas.paste(picture)
    covered = (masks != 0) & (masks != _CLASS_MASK_PADDING)
    opacity = np.where(covered, _MASK_OPACITY, 0).astype(np.uint8)
    canvas.paste(_MASK_COLOUR, (0, 0), Image.fromarray(opacity))
    return canvas


def _draw_boxes(picture: Image.Image, boxes: np.ndarray) -> None:
    pen = ImageDraw.Draw(picture)
    # An edge far outside is drawn just out of sight.
    corners = np.nan_to_num(boxes).clip(-_LINE_WIDTH, _SIDE + _LINE_WIDTH)
    for left, top, right, bottom in corners.tolist():
        outline = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        pen.line(outline, fill=_BOX_COLOUR, width=_LINE_WIDTH)


def _as_picture(image: np.ndarray) -> Image.Image:
    planes = image.reshape(-1, *image.shape[-2:])
    planes = planes[:3] if len(planes) >= 3 else planes[[0, 0, 0]]
    if planes.dtype != np.uint8:
        with np.errstate(over="ignore"):
            values = np.nan_to_num(planes.astype(np.float32), posinf=0, neginf=0).clip(-1e30, 1e30)
        low = min(values.min(), 0)
        high = max(values.max(), 1)
        planes = ((values - low) * (255 / (high - low))).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(planes.transpose(1, 2, 0)))
