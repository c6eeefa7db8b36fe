"""The variants of `kernels`: one for each v2 transform and each kind of input that it accepts.

Set-up steps make each input from a sample's image. The table of cases gives each transform's arguments, and the
installed torchvision decides which of them exist.
"""

from __future__ import annotations

import fnmatch
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from ..model.names import MEMORY_LAYOUTS, Group, InputError, suggest
from ..user_code import describe_error
from .variant import Step, Variant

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


# --- For each v2 transform: the inputs that it accepts, and arguments with which its random branch is always taken.

TENSORS = ("uint8", "float32", "video")
IMAGES = ("PIL", "uint8", "float32")
PIXELS = (*IMAGES, "video")
EVERYTHING = (*PIXELS, "masks", "boxes", "keypoints")
ALL_BUT_PIL = tuple(kind for kind in EVERYTHING if kind != "PIL")


@dataclass(frozen=True)
class Kernel:
    """How one transform is timed: on which inputs, and with which arguments."""

    # A video is uint8, unless the transform takes only floats.
    accepts: tuple[str, ...]
    arguments: Callable[[Input], dict[str, Any]] = lambda _: {}
    # A set-up step for the PIL image.
    first: Callable[..., Any] | None = None
    # A set-up step for the input that has been made of that image.
    last: Callable[..., Any] | None = None
    # What only later releases accept. Each build is tried.
    may_accept: tuple[str, ...] = ()


def given(**arguments: Any) -> Callable[[Input], dict[str, Any]]:
    return lambda _: arguments


def _resized(one: Input) -> int:
    """512 becomes 224."""
    return one.side * 7 // 16


def _cropped(one: Input) -> dict[str, Any]:
    return {"size": one.side * 7 // 8}


def _other_dtype(one: Input) -> dict[str, Any]:
    return {"dtype": torch.uint8 if one.kind == "float32" else torch.float32}


def _two_identities(_: Input) -> dict[str, Any]:
    """So that a container's own cost is timed."""
    return {"transforms": [v2.Identity(), v2.Identity()]}


def _whitening(_: Input) -> dict[str, Any]:
    return {"transformation_matrix": torch.eye(PATCH_VALUES), "mean_vector": torch.full([PATCH_VALUES], 0.5)}


ALWAYS = given(p=1)

CASES = {
    "AugMix": Kernel(PIXELS),
    "AutoAugment": Kernel(PIXELS),
    "CenterCrop": Kernel(EVERYTHING, _cropped),
    "ClampBoundingBoxes": Kernel(("boxes",)),
    "ClampKeyPoints": Kernel(("keypoints",)),
    "ColorJitter": Kernel(PIXELS, given(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)),
    "Compose": Kernel(EVERYTHING, _two_identities),
    "ConvertBoundingBoxFormat": Kernel(("boxes",), given(format="CXCYWH")),
    "ConvertImageDtype": Kernel(TENSORS, _other_dtype),
    "CutMix": Kernel(TENSORS, given(num_classes=CLASSES), last=to_batch),
    "ElasticTransform": Kernel(EVERYTHING, given(alpha=20.0, sigma=2.0)),
    "FiveCrop": Kernel(PIXELS, _cropped),
    "GaussianBlur": Kernel(PIXELS, given(kernel_size=7)),
    "GaussianNoise": Kernel(("float32", "video"), may_accept=("uint8",)),
    "Grayscale": Kernel(IMAGES),
    "Identity": Kernel(EVERYTHING),
    "JPEG": Kernel(("PIL", "uint8", "video"), given(quality=75)),
    "Lambda": Kernel(EVERYTHING, given(lambd=lambda value: value)),
    "LinearTransformation": Kernel(("float32", "video"), _whitening, last=to_patches),
    "MixUp": Kernel(("float32", "video"), given(num_classes=CLASSES), last=to_batch),
    "Normalize": Kernel(("float32", "video"), given(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))),
    "PILToTensor": Kernel(("PIL",)),
    "Pad": Kernel(EVERYTHING, lambda one: {"padding": one.side // 16}),
    "RGB": Kernel(IMAGES, first=to_grey),
    "RandAugment": Kernel(PIXELS),
    "RandomAdjustSharpness": Kernel(PIXELS, given(sharpness_factor=2, p=1)),
    "RandomAffine": Kernel(EVERYTHING, given(degrees=15, translate=(0.1, 0.1), scale=(0.8, 1.2), shear=10)),
    "RandomApply": Kernel(EVERYTHING, lambda one: {**_two_identities(one), "p": 1}),
    "RandomAutocontrast": Kernel(PIXELS, ALWAYS),
    "RandomChannelPermutation": Kernel(PIXELS),
    "RandomChoice": Kernel(EVERYTHING, _two_identities),
    "RandomCrop": Kernel(EVERYTHING, _cropped),
    "RandomEqualize": Kernel(PIXELS, ALWAYS),
    "RandomErasing": Kernel(PIXELS, ALWAYS),
    "RandomGrayscale": Kernel(IMAGES, ALWAYS),
    "RandomHorizontalFlip": Kernel(EVERYTHING, ALWAYS),
    "RandomInvert": Kernel(PIXELS, ALWAYS),
    # An option of 1 leaves the sample as it is, and high ones are seldom met.
    "RandomIoUCrop": Kernel(IMAGES, given(sampler_options=[0.1, 0.3, 0.5]), last=with_boxes),
    "RandomOrder": Kernel(EVERYTHING, _two_identities),
    "RandomPerspective": Kernel(EVERYTHING, ALWAYS),
    "RandomPhotometricDistort": Kernel(PIXELS, ALWAYS),
    "RandomPosterize": Kernel(PIXELS, given(bits=4, p=1)),
    "RandomResize": Kernel(EVERYTHING, lambda one: {"min_size": _resized(one), "max_size": one.side // 2}),
    "RandomResizedCrop": Kernel(EVERYTHING, lambda one: {"size": _resized(one)}),
    "RandomRotation": Kernel(EVERYTHING, given(degrees=(10, 30))),
    "RandomShortestSize": Kernel(EVERYTHING, lambda one: {"min_size": [_resized(one), one.side // 2]}),
    "RandomSolarize": Kernel(PIXELS, lambda one: {"threshold": 0.5 if one.kind == "float32" else 128, "p": 1}),
    "RandomVerticalFlip": Kernel(EVERYTHING, ALWAYS),
    "RandomZoomOut": Kernel(EVERYTHING, given(side_range=(1.2, 2.0), p=1)),
    "Resize": Kernel(EVERYTHING, lambda one: {"size": _resized(one)}),
    "SanitizeBoundingBoxes": Kernel(("boxes",), given(labels_getter=None)),
    "SanitizeKeyPoints": Kernel(("keypoints",), given(labels_getter=None)),
    "ScaleJitter": Kernel(EVERYTHING, lambda one: {"target_size": (one.side, one.side), "scale_range": (0.4, 0.9)}),
    "SetClampingMode": Kernel(("boxes",), given(clamping_mode="hard")),
    "TenCrop": Kernel(PIXELS, _cropped),
    "ToDtype": Kernel(TENSORS, lambda one: {**_other_dtype(one), "scale": True}),
    "ToImage": Kernel(IMAGES),
    "ToPILImage": Kernel(("uint8", "float32")),
    "ToPureTensor": Kernel(ALL_BUT_PIL),
    "ToTensor": Kernel(("PIL",)),
    "TrivialAugmentWide": Kernel(PIXELS),
    "UniformTemporalSubsample": Kernel(("video",), given(num_samples=4)),
}

REASONS = {"Transform": "it is the base class of the others"}


# --- From the installed torchvision and the table of cases, to a variant for each transform and input.

LACKING = "this torchvision lacks it"
NO_CASE = "kernels has no case for it"


def installed_transforms() -> set[str]:
    classes = {name: found for name, found in vars(v2).items() if isinstance(found, type) and name[0] != "_"}
    return {name for name, found in classes.items() if issubclass(found, torch.nn.Module)}


def left_out(patterns: list[str]) -> dict[str, str]:
    """The chosen transforms that this build does not time, each with the reason."""
    installed = installed_transforms()
    reasons = {name: REASONS.get(name, NO_CASE) if name in installed else LACKING for name in _chosen(patterns)}
    return {name: reason for name, reason in reasons.items() if name not in installed & CASES.keys()}


def kernel_variants(patterns: list[str]) -> list[Variant]:
    """By input first, so that the report's columns come in that order."""
    names = sorted({*_chosen(patterns)} - left_out(patterns).keys())
    return [_case(name, one) for one in filter(is_known, INPUTS) for name in names if _accepts(name, one)]


def _chosen(patterns: list[str]) -> list[str]:
    names = sorted(installed_transforms() | CASES.keys())
    chosen = set()
    for pattern in patterns or ["*"]:
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        if not matches:
            raise InputError(f"--only {pattern} matches no transform. {suggest(pattern, names)}")
        chosen.update(matches)
    return sorted(chosen)


def _accepts(name: str, given: Input) -> bool:
    if given.kind not in CASES[name].may_accept:
        return given.kind in CASES[name].accepts
    try:
        _make(name, given)(torch.zeros(3, 8, 8, dtype=getattr(torch, given.kind)))
    except (TypeError, ValueError):
        return False
    return True


def _make(name: str, given: Input) -> Any:
    """One that cannot be made fails when it is called, so that it does not take the others with it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")
            return getattr(v2, name)(**CASES[name].arguments(given))
    except Exception as error:
        problem = describe_error(error)

    def refuse(_: Any) -> None:
        raise RuntimeError(f"it refuses the arguments that kernels gives it. {problem}")

    return refuse


def _case(name: str, given: Input) -> Variant:
    kernel = CASES[name]
    group = Group(row=name, column=str(given))
    return Variant(
        str(group),
        {"transform": group.row, "input": group.column},
        [Step(name, _make(name, given))],
        setup=[Step(call.__name__, call) for call in (kernel.first, MAKERS.get(given.kind), kernel.last) if call],
        group=group,
        image_size=(given.side, given.side),
        dtype=_dtype(kernel, given),
        memory_layout=given.layout,
        times_inner_spans=False,
    )


def _dtype(kernel: Kernel, given: Input) -> str | None:
    if given.kind == "video":
        return "float32" if "float32" in kernel.accepts and "uint8" not in kernel.accepts else "uint8"
    return given.kind if given.layout else None
