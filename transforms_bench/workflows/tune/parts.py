"""A list of steps as the rewrites see it, and what is known of torchvision's steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from ...model.enums import Word
from ...runtime.tree.libraries import step_name
from .spelling import can_rebuild

# What --tolerance close allows at the end of the pipeline, in levels of 255.
MOST_LEVELS = 2


class Form(Word):
    """Of the image that a step is given."""

    PIL = "an RGB PIL image"
    UINT8 = "a uint8 tensor"
    FLOAT = "a float32 tensor"
    OTHER = "anything else"


@dataclass(frozen=True)
class Part:
    """One step of a list, with what is known of its input and of its error."""

    step: Any
    # What it was seen to be given, and whether that was the image with nothing beside it.
    form: Form = Form.OTHER
    alone: bool = False
    # A tensor whose channels lie one after the other in memory.
    planar: bool = False
    # By how many levels of 255 its output may differ from that of the steps that it stands for.
    error: float = 0
    # For the written file.
    comment: str = ""

    def is_a(self, *names: str) -> bool:
        """Only torchvision's own class as it comes, of v1 or v2. A subclass may do anything."""
        return type(self.step) in _classes(names) and can_rebuild(self.step)

    @property
    def is_v2(self) -> bool:
        return isinstance(self.step, v2.Transform)

    def becomes(self, step: Any, comment: str, error: float = 0) -> "Part":
        return replace(self, step=step, error=self.error + error, comment=f"{self.comment} {comment}".strip())


@dataclass(frozen=True)
class Rewrite:
    """One way to make a list of steps faster."""

    name: str
    description: str
    # From a list of parts to each list that it could become.
    apply: Callable[[list[Part]], Iterator[list[Part]]]


def _classes(names: tuple[str, ...]) -> set[Any]:
    return {getattr(api, name, None) for name in names for api in (transforms, v2)}


def interpolation(part: Part) -> str:
    mode = part.step.interpolation
    return str(getattr(mode, "value", mode))


def is_smooth_resize(part: Part) -> bool:
    """Its weights are never negative, and Pillow and torch agree on them."""
    return (
        part.is_a("Resize", "RandomResizedCrop") and interpolation(part) == "bilinear" and part.step.antialias is True
    )


def is_conversion(part: Part) -> bool:
    """From 8 bits to float32 values from 0 to 1, in a new tensor."""
    if part.is_a("ToTensor"):
        return part.form == Form.PIL
    scales = part.is_a("ConvertImageDtype") or (part.is_a("ToDtype") and part.step.scale is True)
    return scales and part.step.dtype is torch.float32 and part.form == Form.UINT8


def is_flip(part: Part) -> bool:
    return part.is_a("RandomHorizontalFlip", "RandomVerticalFlip")


def is_plain_crop(part: Part) -> bool:
    """It adds no pixels, unless it is a CenterCrop of an image that is too small."""
    return part.is_a("CenterCrop") or (
        part.is_a("RandomCrop") and not part.step.padding and not part.step.pad_if_needed
    )


def least_side(part: Part) -> int:
    """That its output is sure to have."""
    if not part.is_a("Resize", "RandomResizedCrop") or getattr(part.step, "max_size", None) or not part.step.size:
        return 0
    return int(min(part.step.size) if isinstance(part.step.size, list | tuple) else part.step.size)


def keeps_differences_small(part: Part) -> bool:
    """No pixel of its output differs by more levels than one of its input did. Its draws do not depend on them."""
    if part.is_a("RandomApply"):
        return all(keeps_differences_small(Part(step, part.form)) for step in part.step.transforms)
    if part.is_a("Resize", "RandomResizedCrop"):
        return interpolation(part) in ("bilinear", "nearest", "nearest-exact")
    if part.is_a("ToDtype", "ConvertImageDtype"):
        return is_conversion(part)
    ours = type(part.step).__module__.startswith(__package__) and hasattr(part.step, "keeps_differences_small")
    return ours or part.is_a(
        *("RandomHorizontalFlip", "RandomVerticalFlip", "CenterCrop", "RandomCrop", "Pad", "RandomErasing", "Identity"),
        *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "Normalize", "Grayscale", "RandomGrayscale"),
        *("GaussianBlur", "SanitizeBoundingBoxes", "ClampBoundingBoxes", "ConvertBoundingBoxFormat"),
    )


def why_too_far(parts: list[Part], most: float) -> str | None:
    """Why the parts' errors could add up to more than `most` levels at the end of the list, if they could."""
    first = next((index for index, part in enumerate(parts) if part.error), len(parts))
    total = sum(part.error for part in parts)
    if total > most:
        together = " together with the changes before it" if most else ""
        return f"it could move a pixel by {total:g} levels of 255{together}"
    for part in parts[first + 1 :]:
        if not keeps_differences_small(part):
            return f"{step_name(part.step)} comes after it, and could magnify a small difference"
    return None


def each_step(change: Callable[[Part], Part | None]) -> Callable[[list[Part]], Iterator[list[Part]]]:
    """The rewrite of a rule that replaces single steps, wherever they stand, also inside RandomApply."""

    def within(part: Part) -> Part | None:
        if not part.is_a("RandomApply"):
            return change(part)
        inner = [Part(step) for step in part.step.transforms]
        changed = [within(one) or one for one in inner]
        if all(new is old for new, old in zip(changed, inner, strict=True)):
            return None
        # An error that a later step inside could magnify has no bound.
        error = float("inf") if why_too_far(changed, MOST_LEVELS) else sum(one.error for one in changed)
        step = type(part.step)([one.step for one in changed], p=part.step.p)
        return part.becomes(step, " ".join(one.comment for one in changed).strip(), error)

    def apply(parts: list[Part]) -> Iterator[list[Part]]:
        for index, part in enumerate(parts):
            if changed := within(part):
                yield [*parts[:index], changed, *parts[index + 1 :]]

    return apply
