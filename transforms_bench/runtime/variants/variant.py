"""A variant, its steps, and the adapters that some steps need.

A user's `Compose` or list is opened into named steps, so that each is timed alone. Albumentations, a GPU and a sweep's
dtype each add a small step or adapter, so that the timer sees only plain calls.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert
from torchvision.transforms.v2 import functional as F

from ..model.names import Group, InputError, Kind, VariantId, distinct_names, format_point
from ..model.tasks import Untimed
from ..timing.libraries import is_sequence, parts_of, step_name, takes_keywords
from .datasets import UserDataset, is_dataset


@dataclass
class Step:
    """A named callable."""

    name: str
    call: Callable[..., Any]
    # Its name without the number that tells two of a kind apart.
    transform: str | None = None

    @property
    def target(self) -> Any:
        """The user's own object, where the call is an adapter of ours."""
        return self.call.transform if isinstance(self.call, KeywordStep) else self.call


@dataclass
class Variant:
    """One pipeline: a list of steps or a user's Dataset, with how it is to be run."""

    name: str
    labels: dict[str, Any]
    # Each is a Step. While `build_variants` is at work, one may still be a recipe, which a study can edit.
    steps: list[Any]
    api_version: str = "v2"
    # In place of steps.
    dataset: UserDataset | None = None
    # Steps that run first, off the clock.
    setup: list[Any] = field(default_factory=list)
    # The values of a sweep that it stands for.
    point: dict[str, Any] = field(default_factory=dict)
    kind: Kind = Kind.CLASSIFICATION
    group: Group = field(default_factory=Group)
    threads: int = 1
    device: str = "cpu"
    # height, width
    image_size: tuple[int, int] | None = None
    memory_layout: str | None = None
    dtype: str | None = None
    decoder: str | None = None
    loops: bool = False
    # Timing the transforms inside its steps too costs about a µs for each.
    times_inner_spans: bool = True
    # The settings of the process that its steps have changed.
    own_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> VariantId:
        return VariantId(self.name, format_point(self.point))

    def step_names(self) -> list[str]:
        return names_of(self.steps)

    def has_stages(self) -> bool:
        """Whether its times add up to all that a sample costs."""
        return not (self.setup or self.dtype or self.loops)


def transform_of(part: Any) -> str:
    return part.name if isinstance(part, Step) else str(part["transform"])


def names_of(parts: list[Any]) -> list[str]:
    return distinct_names(map(transform_of, parts))


# --- Opening a user's pipelines into named steps.


def user_variants(given: Any, where: str) -> list[Variant]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f"{where}: variants must be a dict from a name to a Compose, a list of callables or a Dataset."
        )
    variants = []
    for name, pipeline in given.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{where}: the variant name {name!r} is not text. Use a name such as 'before'.")
        if is_dataset(pipeline):
            variants.append(Variant(name, {"variant": name}, [], dataset=UserDataset(pipeline)))
        else:
            variants.append(_variant_of_steps(name, pipeline, where))
    if len({variant.dataset is None for variant in variants}) > 1:
        raise InputError(
            f"{where}: a Dataset has its own samples, so it compares only with Datasets. Make every variant one."
        )
    return variants


def _variant_of_steps(name: str, pipeline: Any, file: str) -> Variant:
    where = f"{file}, variant {name!r}"
    steps = _open(pipeline, where)
    setup: list[Step] = []
    while steps and isinstance(steps[0].call, Untimed):
        setup += _open(steps[0].call.steps, where)
        del steps[0]
    if any(isinstance(step.call, Untimed) for step in setup + steps):
        raise InputError(f"{where}: untimed() goes before all timed steps. Move it to the start.")
    if not steps:
        raise InputError(f"{file}: variant {name!r} has no steps to time. Give it at least one.")
    return Variant(name, {"variant": name}, steps, setup=setup)


def _open(pipeline: Any, where: str) -> list[Step]:
    if is_sequence(pipeline):
        pipeline = parts_of(pipeline)
    if isinstance(pipeline, (list, tuple)):
        return [step for part in pipeline for step in _open(part, where)]
    if isinstance(pipeline, type):
        raise InputError(f"{where}: {pipeline.__name__} is a class. Make one, as in {pipeline.__name__}(...).")
    if not callable(pipeline):
        raise InputError(f"{where}: {pipeline!r} is not callable. A step is a transform or a function.")
    call = KeywordStep(pipeline) if takes_keywords(pipeline) else pipeline
    return [Step(step_name(pipeline), call)]


# --- Albumentations' transforms as steps. They take and return keywords, on NumPy arrays.

# Albumentations' formats as torchvision names them, and whether they run from 0 to 1.
_FORMATS = {"pascal_voc": ("xyxy", False), "coco": ("xywh", False), "yolo": ("cxcywh", True)}


class KeywordStep:
    """Calls a transform that takes keywords as a step that takes an image and a target."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        processor = getattr(transform, "processors", {}).get("bboxes")
        self._boxes: Any = processor and processor.params

    def __call__(self, image: Any, target: Any = None) -> Any:
        pixels = np.asarray(image)
        if target is None:
            return self.transform(image=pixels)["image"]
        if not isinstance(target, dict):
            output = self.transform(image=pixels, mask=np.asarray(target))
            return output["image"], tv_tensors.Mask(output["mask"])
        if not self._boxes:
            return self.transform(image=pixels)["image"], target
        return self._with_boxes(pixels, target)

    def _with_boxes(self, pixels: np.ndarray, target: dict[str, Any]) -> Any:
        box_format, relative = _FORMATS.get(self._boxes.format, ("xyxy", True))
        size = torch.tensor(pixels.shape[1::-1] * 2)
        corners = target["boxes"].as_subclass(torch.Tensor).clamp(min=0).minimum(size)
        # It refuses a box without an area. The others carry their place as their label, to find the rest of each.
        places = (corners[:, 2:] > corners[:, :2]).all(dim=1).nonzero()[:, 0]
        boxes = box_convert(corners[places].double() / (size if relative else 1), "xyxy", box_format)
        keywords = {"bboxes": np.column_stack([boxes.numpy(), places.numpy()])}
        keywords |= dict.fromkeys(self._boxes.label_fields or (), places.numpy())
        if "masks" in target:
            keywords["masks"] = target["masks"].numpy()
        output = self.transform(image=pixels, **keywords)
        image = output["image"]
        found = torch.as_tensor(np.asarray(output["bboxes"])).reshape(-1, 5)
        canvas = tuple(image.shape[-2:] if torch.is_tensor(image) else image.shape[:2])
        corners = box_convert(found[:, :4], box_format, "xyxy") * (torch.tensor(canvas[::-1] * 2) if relative else 1)
        kept = found[:, 4].long()
        target = {**target, "labels": target["labels"][kept]}
        target["boxes"] = tv_tensors.BoundingBoxes(corners.float(), format="XYXY", canvas_size=canvas)
        if "masks" in target:
            target["masks"] = tv_tensors.Mask(torch.as_tensor(np.asarray(output["masks"]))[kept])
        return image, target


# --- Running variants on a GPU: the transfer is a step of its own.

_CONVERSIONS = {"PILToTensor", "ToImage", "ToTensor", "pil_to_tensor", "to_image", "to_tensor"}


@dataclass
class ToDevice:
    """The step that moves a sample's tensors to a device."""

    device: str

    def __call__(self, *inputs: Any) -> Any:
        return self._move(inputs if len(inputs) > 1 else inputs[0])

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self.device)
        if isinstance(value, dict):
            return {key: self._move(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._move, value))
        return tuple(map(self._move, value)) if isinstance(value, tuple) else value


def require_gpu() -> None:
    if not torch.cuda.is_available():
        why = "finds no usable GPU" if torch.version.cuda or torch.version.hip else "is a CPU-only build"
        remedy = "Run where there is one, or use --device cpu."
        raise InputError(f"--device cuda: torch {torch.__version__} {why}. {remedy}")


def with_transfer(setup: list[Step], steps: list[Step], device: str) -> tuple[list[Step], list[Step]]:
    """The transfer follows the first conversion, and so is off the clock where that is."""
    both = list(setup), list(steps)
    for chain in both:
        for index, step in enumerate(chain):
            if step.name in _CONVERSIONS:
                chain.insert(index + 1, Step("ToDevice", ToDevice(device)))
                return both
    raise InputError(f"--device {device} moves the sample after PILToTensor or ToImage. Add one of those steps.")


# --- A sweep's dtype and memory layout, which the image is given off the clock as soon as it has become a tensor.


@dataclass
class ImageForm:
    """Gives the image a dtype and a layout, between two steps."""

    dtype: str | None
    layout: str | None
    # What it last made. A strong reference would change which step pays for freeing that.
    made: Any = None

    def __call__(self, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return outputs if torch.is_tensor(inputs[0]) else self.apply(outputs)

    def apply(self, sample: tuple[Any, ...]) -> tuple[Any, ...]:
        image = sample[0]
        if not torch.is_tensor(image) or image.ndim < 3 or (self.made and self.made() is image):
            return sample
        image = F.to_dtype(image, getattr(torch, self.dtype), scale=True) if self.dtype else image
        image = with_layout(image, self.layout) if self.layout else image
        self.made = weakref.ref(image)
        return image, *sample[1:]

    def check(self) -> None:
        """After the last step. A sweep that changed nothing would say that the dtype does not matter."""
        if self.dtype and not self.made:
            raise TypeError('no step makes a tensor, so dtype cannot be set. Add setup = ["ToImage"] to the study')


def image_form_of(variant: Variant) -> ImageForm | None:
    return ImageForm(variant.dtype, variant.memory_layout) if variant.dtype or variant.memory_layout else None


def with_layout(image: torch.Tensor, layout: str) -> torch.Tensor:
    """A copy in either layout, also where it has that layout already, so that both start equally warm."""
    plain = image.as_subclass(torch.Tensor)
    if layout == "contiguous":
        plain = plain.clone(memory_format=torch.contiguous_format)
    else:
        plain = plain.movedim(-3, -1).clone(memory_format=torch.contiguous_format).movedim(-1, -3)
    return tv_tensors.wrap(plain, like=image) if isinstance(image, tv_tensors.TVTensor) else plain
