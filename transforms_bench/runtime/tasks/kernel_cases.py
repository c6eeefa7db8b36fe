"""For each v2 transform: the inputs that it accepts, and arguments with which its random branch is always taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torchvision.transforms import v2

from .kernel_inputs import CLASSES, PATCH_VALUES, Input, to_batch, to_grey, to_patches, with_boxes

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
