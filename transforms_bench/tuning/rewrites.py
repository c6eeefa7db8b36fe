"""The rewrites that `tune` knows, and a plan, which is a set of them. Their code is in `runtime/speed_up`."""

import importlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from torchvision.transforms import v2

from ..runtime.speed_up.ordering import Order


class Rewrite(NamedTuple):
    """A faster function."""

    name: str
    description: str
    # Each as MODULE.NAME.
    functions: tuple[str, ...]
    # By how many levels of 255 it may move a pixel.
    levels: float = 0
    # Of those that do one job, a file takes only the one that saves most.
    job: str = ""


def _rewrite(name: str, description: str, function: str, levels: float = 0, job: str = "") -> Rewrite:
    return Rewrite(name, description, (function,), levels, job or name)


DIRECT_DECODING = _rewrite("direct-decoding", 'convert("RGB") makes no copy', "decoding.convert_without_copy")
_ALWAYS = [
    DIRECT_DECODING,
    _rewrite("uint8-resize", "torch's kernel for uint8 resizes in Pillow's place", "resizing.resize", 3),
    _rewrite("tensor-resize", "v1 resizes a uint8 tensor without floats", "resizing.resize_tensor", 2),
    _rewrite("separable-blur", "GaussianBlur takes two 1-D passes", "blurring.gaussian_blur", 1, job="blur"),
    _rewrite("hue-tables", "the hue is changed by lookup tables", "colouring.adjust_hue"),
    _rewrite("permute-planes", "channels are swapped within Pillow", "colouring.permute_channels"),
    _rewrite("convert-once", "ToTensor makes one tensor of floats", "converting.to_tensor"),
    _rewrite("scale-in-place", "ConvertImageDtype makes one tensor of floats", "converting.convert_image_dtype"),
    _rewrite("normalize-rows", "Normalize touches less memory", "converting.normalize"),
]
_WITH_OPENCV = [
    _rewrite("opencv-blur", "OpenCV does Pillow's GaussianBlur", "opencv.blur_like_pillow", 3),
    _rewrite("opencv-gaussian", "OpenCV does torchvision's GaussianBlur", "opencv.blur_like_torchvision", 1, "blur"),
    _rewrite("opencv-brightness", "OpenCV changes the brightness", "opencv.adjust_brightness", 1),
    _rewrite("opencv-saturation", "OpenCV changes the saturation", "opencv.adjust_saturation", 2),
    _rewrite("opencv-contrast", "OpenCV changes the contrast", "opencv.adjust_contrast", 2),
]
_IOU_CROP = _rewrite("batched-iou-crop", "RandomIoUCrop judges its trials together", "cropping.batched_iou_crop")

KEEP_DECODED = Rewrite(
    "keep-decoded", "decoded pixels are kept on disk", ("kept_pixels.load_kept", "kept_pixels.note_encoding")
)
KEEP_OPENCVS = KEEP_DECODED._replace(
    functions=("opencv_kept.imread_kept", "opencv_kept.imdecode_kept", "opencv_kept.note_opencv_encoding")
)
REDUCED_DECODING = Rewrite(
    "reduced-decoding",
    "a JPEG is decoded at a smaller scale where its crop still has the output's pixels",
    (
        "decoding.convert_later",
        "decoding.resize_reduced",
        "decoding.resized_crop_reduced",
        "decoding.decode_before_thumbnail",
    ),
)


def faster_functions() -> list[Rewrite]:
    """Those that this environment can run."""
    # Before torchvision 0.21 the method had another name.
    has_params = hasattr(v2.RandomIoUCrop, "make_params") and hasattr(v2, "get_bounding_boxes")
    return [*_ALWAYS, *[_IOU_CROP] * has_params, *_WITH_OPENCV * _has_opencv()]


def _has_opencv() -> bool:
    """On a server it may be installed, and yet lack a library that it needs."""
    try:
        importlib.import_module("cv2")
    except ImportError:
        return False
    return True


class Disk(NamedTuple):
    """The arguments of KeptPixels."""

    folder: str
    limit_bytes: int
    buckets: int = 1


@dataclass(frozen=True)
class FilePlan:
    """What one module does."""

    rewrites: tuple[Rewrite, ...] = ()
    orders: tuple[Order, ...] = ()
    disk: Disk | None = None
    # For the stand-in that caches steps: the items of its CACHED.
    cached: tuple[tuple[tuple[str, ...], tuple[int, str]], ...] = ()

    def __add__(self, other: "FilePlan") -> "FilePlan":
        rewrites = tuple(dict.fromkeys(self.rewrites + other.rewrites))
        return FilePlan(rewrites, self.orders + other.orders, other.disk or self.disk, self.cached + other.cached)

    def keeping_in(self, folder: str) -> "FilePlan":
        return replace(self, disk=self.disk._replace(folder=folder)) if self.disk else self
