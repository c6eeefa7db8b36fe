"""What a list of steps receives: a stored image with its target, decoded once or by each of --decoders.

Each variant gets a copy of its own, since a step may work in place. The copy is made off the clock.
"""

from __future__ import annotations

import importlib
import io
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors

from ..model.names import InputError, Kind
from ..model.samples import Annotation, StoredImage, copy_annotations, run_lengths, to_rgb
from .variant import Variant


class Inputs:
    """One stored image, decoded once, that hands each variant a copy of its own."""

    def __init__(self, stored: StoredImage, decode: bool = True) -> None:
        """Without `decode` it serves only variants that have a decoder of their own."""
        # In processor time, since no repeat would mend a disturbance here.
        start = time.thread_time_ns()
        self.stored = stored
        self._image = stored.decode() if decode or stored.exif_rotated else Image.open(io.BytesIO(stored.encoded))
        self.load_ns = stored.read_ns + time.thread_time_ns() - start
        self._images: dict[Any, Image.Image] = {None: self._image}
        self._annotations: dict[Any, list[Annotation]] = {self._image.size: stored.annotations}
        self._masks: dict[Any, torch.Tensor] = {}

    def fresh(self, variant: Variant, copy: bool = True) -> tuple[Any, ...]:
        """Only a caller that asks once can do without the copy."""
        size = variant.image_size
        if size and size not in self._images:
            self._images[size] = resized(self._image, size)
        image = self._images[size]
        return self._with_target(variant, image.copy() if copy else image, image.size, copy)

    def decoded_by(self, decoder: Decoder, variant: Variant, clock: Callable[[], int]) -> tuple[tuple[Any, ...], int]:
        """The inputs from a variant's own decoder, and how long reading and decoding took."""
        start = clock()
        image = decoder(self.stored.encoded, self.stored.keep_mode)
        load_ns = self.stored.read_ns + clock() - start
        if self.stored.exif_rotated:
            image = to_pil(image)
            image.info["exif"] = Image.open(io.BytesIO(self.stored.encoded)).getexif().tobytes()
            image = ImageOps.exif_transpose(image)
        if variant.image_size:
            image = resized(image, variant.image_size)
        size = image.size if isinstance(image, Image.Image) else self._image.size
        return self._with_target(variant, image, size, True), load_ns

    def _with_target(self, variant: Variant, image: Any, size: tuple[int, int], copy: bool) -> tuple[Any, ...]:
        if variant.kind == Kind.CLASSIFICATION:
            return (image,)
        if size not in self._annotations:
            self._annotations[size] = _scaled(self.stored.annotations, self._image.size, size)
        annotations = self._annotations[size]
        if variant.kind == Kind.DETECTION:
            return image, copy_annotations(annotations) if copy else annotations
        if size not in self._masks:
            self._masks[size] = _class_mask(annotations, *size)
        mask = self._masks[size].clone()
        if variant.api_version == "v2":
            return image, tv_tensors.Mask(mask)
        if variant.labels.get("input_type") == "PIL":
            return image, Image.fromarray(mask.numpy()).copy()
        return image, mask


def resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """One side at a time. Pillow's releases differ in which comes first, and builds must get the same pixels."""
    height, width = size
    for sides in ((width, image.height), (width, height)):
        image = image.resize(sides, Image.Resampling.BILINEAR)
    return image


def _plane(shape: Any, width: int, height: int) -> np.ndarray:
    from pycocotools import mask as coco_mask  # Here, since a user's script may run where it is not installed.

    encoded = coco_mask.frPyObjects(shape, height, width)
    return coco_mask.decode(coco_mask.merge(encoded) if isinstance(shape, list) else encoded)


def _class_mask(annotations: list[Annotation], width: int, height: int) -> torch.Tensor:
    mask = np.zeros((height, width), np.uint8, order="F")
    for record in annotations:
        # 0 is the background and 255 the padding; larger ids wrap round, which costs the steps nothing.
        mask[_plane(record["segmentation"], width, height) != 0] = (record["category_id"] - 1) % 254 + 1
    return torch.from_numpy(np.ascontiguousarray(mask))


def _scaled(annotations: list[Annotation], before: tuple[int, int], after: tuple[int, int]) -> list[Annotation]:
    """Both sizes are width and height."""
    factors = after[0] / before[0], after[1] / before[1]

    def scaled(coordinates: list[float]) -> list[float]:
        return [value * factors[index % 2] for index, value in enumerate(coordinates)]

    records = []
    for record in annotations:
        shape = record["segmentation"]
        if isinstance(shape, dict):
            plane = Image.fromarray(_plane(shape, *before)).resize(after, Image.Resampling.NEAREST)
            shape = run_lengths(np.asarray(plane))
        else:
            shape = [scaled(polygon) for polygon in shape]
        area = record["area"] * factors[0] * factors[1]
        records.append({**record, "bbox": scaled(record["bbox"]), "area": area, "segmentation": shape})
    return records


# --- The decoders of --decoders. Each gives an image in its own type: PIL, a NumPy array or a tensor.

# It gets the file's bytes, and whether to keep their mode. Otherwise it gives RGB.
Decoder = Callable[[bytes, bool], Any]

# The module and function that each needs, and the package that has them.
_NEEDS = {
    "opencv": ("cv2", "imdecode", "opencv-python-headless"),
    "torchvision": ("torchvision.io", "decode_image", "torchvision"),
    "torchcodec": ("torchcodec.decoders", "decode_image", "torchcodec"),
}


def make_decoder(name: str, least_side: int | None, as_pil: bool) -> Decoder:
    """`draft` decodes a JPEG at the smallest scale that keeps `least_side`, or else at half its size."""
    if name in ("pil", "draft"):
        return lambda encoded, keep_mode: _with_pillow(encoded, keep_mode, name == "draft", least_side)
    module_name, function, package = _NEEDS[name]
    try:
        module = importlib.import_module(module_name)
        decode = getattr(module, function)
    except Exception as error:  # A library that is there but lacks its native part raises other kinds.
        problem = f"--decoders {name}: {module_name}.{function} is not available ({str(error).partition(chr(10))[0]})"
        raise InputError(f"{problem}. Install it with: pip install --upgrade {package}") from None

    def with_opencv(encoded: bytes, keep_mode: bool) -> Any:
        flags = module.IMREAD_UNCHANGED if keep_mode else module.IMREAD_COLOR | module.IMREAD_IGNORE_ORIENTATION
        image = decode(np.frombuffer(encoded, np.uint8), flags)
        if image is None:
            raise ValueError("OpenCV cannot decode this image. For floats, add --keep-mode")
        if image.ndim == 2:
            return image
        return module.cvtColor(image, module.COLOR_BGR2RGB if image.shape[2] == 3 else module.COLOR_BGRA2RGBA)

    def with_torch(encoded: bytes, keep_mode: bool) -> Any:
        return decode(torch.frombuffer(bytearray(encoded), dtype=torch.uint8), mode=modes[keep_mode])

    modes = [module.ImageReadMode[mode] if name == "torchvision" else mode for mode in ("RGB", "UNCHANGED")]
    # Newer releases of torchvision say at each call that decoding moves to TorchCodec.
    warnings.filterwarnings("ignore", ".*[Tt]orch[Cc]odec", DeprecationWarning)
    native = with_opencv if name == "opencv" else with_torch
    return (lambda encoded, keep_mode: to_pil(native(encoded, keep_mode))) if as_pil else native


class FileDecoder:
    """A `loader` for a Dataset such as ImageFolder. It can be pickled for a spawned worker."""

    def __init__(self, name: str, least_side: int | None) -> None:
        self._arguments = name, least_side
        self._decode = make_decoder(name, least_side, as_pil=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileDecoder, self._arguments

    def __call__(self, path: Any) -> Any:
        with open(path, "rb") as file:
            return self._decode(file.read(), False)


def _with_pillow(encoded: bytes, keep_mode: bool, reduced: bool, least_side: int | None) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    if reduced:
        image.draft(None, (least_side, least_side) if least_side else (image.width // 2 or 1, image.height // 2 or 1))
    image.load()
    return image if keep_mode else to_rgb(image)


def to_pil(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy() if torch.is_tensor(image) else image)


def least_side_of(transforms: list[Any]) -> int | None:
    """What the first step that resizes asks for."""
    for transform in transforms:
        if "Resize" in type(transform).__name__ and "WithoutResize" not in type(transform).__name__:
            size = getattr(transform, "size", None) or [getattr(transform, side, 0) for side in ("height", "width")]
            if largest := max(size) if isinstance(size, (list, tuple)) else size:
                return int(largest)
    return None
