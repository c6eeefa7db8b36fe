"""Pictures as data URIs, and a sample drawn with its boxes and masks."""

import base64
import io

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from ..model.snapshot import Snapshot

# For a whole result, and so for its page, which must stay small.
MOST_PICTURES = 60
_SIDE = 240
_MASK_COLOUR = (230, 159, 0)
_BOX_COLOUR = (86, 180, 233)
_BACKDROP = (225, 225, 225)


class Picture(msgspec.Struct):
    caption: str
    uri: str


class Gallery(msgspec.Struct):
    # For each sample's id, a picture from each variant.
    samples: dict[str, list[Picture]]
    note: str = ""


def data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def draw_output(snapshot: Snapshot) -> bytes | None:
    """A small JPEG. Masks keep their own size, so that those which do not fit stick out."""
    image, boxes, masks = snapshot.scene()
    if image is None:
        return None
    picture = _as_picture(image)
    if masks is not None and masks.ndim == 2:
        canvas = Image.new("RGB", (max(picture.width, masks.shape[1]), max(picture.height, masks.shape[0])), _BACKDROP)
        canvas.paste(picture)
        # 255 is a class mask's padding.
        canvas.paste(_MASK_COLOUR, (0, 0), Image.fromarray(((masks != 0) & (masks != 255)) * np.uint8(150)))
        picture = canvas
    scale = _SIDE / max(picture.size)
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    pen = ImageDraw.Draw(picture)
    for box in boxes[:200] if boxes is not None and boxes.shape[1:] == (4,) else ():
        left, top, right, bottom = np.clip(np.nan_to_num(box.astype(float) * scale), -2, _SIDE + 2).tolist()
        pen.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], _BOX_COLOUR, 2)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=75)
    return encoded.getvalue()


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
