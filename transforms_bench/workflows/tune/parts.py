"""A list of steps as the rewrites see it, and what is known of torchvision's steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torchvision.transforms import v2

from ...model.enums import Word
from ...runtime.speed_up.outline import is_container, library_name, name_of, parts_of
from ...runtime.speed_up.plan import Given
from ...runtime.tree.libraries import runs_plainly, step_name

# What --tolerance close allows at the end of the pipeline, in levels of 255.
MOST_LEVELS = 2
# What --tolerance step allows at the end of each replacement.
MOST_LEVELS_OF_A_STEP = 4
_TENSORS = ("Tensor", "Image")
# timm's steps that treat an RGB image as torchvision's of these names do.
_AS_TORCHVISIONS = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}


class Form(Word):
    """Of the image that a step is given."""

    PIL = "an RGB PIL image"
    UINT8 = "a uint8 tensor"
    FLOAT = "a float32 tensor"
    ARRAY = "a uint8 array, as Albumentations takes it"
    OTHER = "anything else"


def form_of(given: Given) -> Form:
    if given.image in _TENSORS:
        return {"torch.uint8": Form.UINT8, "torch.float32": Form.FLOAT}.get(given.pixels, Form.OTHER)
    if given.image == "ndarray":
        return Form.ARRAY if given.pixels == "uint8" else Form.OTHER
    return Form.PIL if given.pixels == "RGB" else Form.OTHER


@dataclass(frozen=True)
class Part:
    """One step of a list, with what is known of its input and of its error."""

    step: Any
    # The expression that makes the step in the written file. An original step goes by a name there.
    code: str
    # The positions of the original steps that it stands for, together with the other parts that have this origin.
    origin: range
    # What it is mostly given.
    given: Given = Given("other")  # noqa: RUF009
    is_replacement: bool = False
    # By how many levels of 255 its output may differ from that of the steps that it stands for.
    error: float = 0
    # For the written file.
    comment: str = ""
    helpers: tuple[Any, ...] = ()
    # The first step that its own was made from.
    made_from: "Part | None" = None

    @property
    def form(self) -> Form:
        return form_of(self.given)

    @property
    def is_v2(self) -> bool:
        return isinstance(self.step, v2.Transform)

    def is_a(self, *names: str) -> bool:
        """Only a library's own class as it comes, since a subclass may do anything.

        torchvision's go by their names, of v1 or v2. The others go by names such as "timm.RandAugment" and "A.Resize".
        """
        library = library_name(self.step)
        name = name_of(self.step)
        if library == "timm" and name in _AS_TORCHVISIONS:
            name = _AS_TORCHVISIONS[name]
        elif library in ("timm", "A"):
            name = f"{library}.{name}"
        return bool(library) and name in names and runs_plainly(self.step, type(self.step))

    @property
    def original(self) -> "Part":
        return self.made_from.original if self.made_from else self

    def noted(self, comment: str, error: float = 0) -> "Part":
        return replace(self, error=self.error + error, comment=f"{self.comment} {comment}".strip())

    def becomes(self, helper: Callable[..., Any], *parts: "Part") -> "Part":
        """What a class or function of a rule makes of these parts' steps. The written file gets its source."""
        code = f"{helper.__name__}({', '.join(part.code for part in parts)})"
        others = [part for part in parts if part is not self]
        helpers = *(inner for part in parts for inner in part.helpers), helper
        made = replace(self, step=helper(*(part.step for part in parts)), code=code, helpers=helpers, made_from=self)
        return made.noted(" ".join(part.comment for part in others), sum(part.error for part in others))


class Change(NamedTuple):
    """Other parts for those from `start` to before `end`."""

    start: int
    end: int
    parts: list[Part]


@dataclass(frozen=True)
class Rewrite:
    """One way to make a list of steps faster."""

    name: str
    description: str
    # From a list of parts to each change that it could make.
    apply: Callable[[list[Part]], Iterator[Change]]


def changed(parts: list[Part], change: Change) -> list[Part]:
    """It joins the replacements that it touches into one, since only their ends are as in the original."""
    origin = range(parts[change.start].origin.start, parts[change.end - 1].origin.stop)
    return [
        replace(part, origin=origin, is_replacement=True) if part.origin.start in origin else part
        for part in (*parts[: change.start], *change.parts, *parts[change.end :])
    ]


def each_step(change: Callable[[Part], Part | None]) -> Callable[[list[Part]], Iterator[Change]]:
    """The rewrite of a rule that replaces single steps."""

    def apply(parts: list[Part]) -> Iterator[Change]:
        for index, part in enumerate(parts):
            if new := change(part):
                yield Change(index, index + 1, [new])

    return apply


def is_resize(part: Part) -> bool:
    return part.is_a(
        *("Resize", "RandomResizedCrop", "RandomShortestSize", "RandomResize", "ScaleJitter"),
        *("timm.RandomResizedCropAndInterpolation", "timm.ResizeKeepRatio"),
    )


def filters_of(part: Part) -> set[str]:
    """Of a resize. timm's may choose among several."""
    modes = part.step.interpolation
    return {str(getattr(mode, "value", mode)) for mode in (modes if isinstance(modes, list | tuple) else [modes])}


def is_smooth_resize(part: Part) -> bool:
    """Its weights are never negative, and Pillow and torch agree on them."""
    return part.is_a("Resize", "RandomResizedCrop") and filters_of(part) == {"bilinear"} and part.step.antialias is True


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
    if part.made_from:
        return keeps_differences_small(part.made_from)
    if is_container(part.step):
        return all(keeps_differences_small(replace(part, step=step)) for step in parts_of(part.step))
    if is_resize(part):
        return filters_of(part) <= {"bilinear", "nearest", "nearest-exact"}
    if part.is_a("ToDtype", "ConvertImageDtype"):
        return is_conversion(part)
    return part.is_a(
        *("RandomHorizontalFlip", "RandomVerticalFlip", "CenterCrop", "RandomCrop", "Pad", "RandomErasing", "Identity"),
        *("ToTensor", "PILToTensor", "ToImage", "ToPureTensor", "Normalize", "Grayscale", "RandomGrayscale"),
        *("GaussianBlur", "RandomIoUCrop", "SanitizeBoundingBoxes", "ClampBoundingBoxes", "ConvertBoundingBoxFormat"),
        *("timm.RandomErasing", "timm.ToNumpy", "A.Normalize", "A.ToTensorV2", "A.HorizontalFlip", "A.VerticalFlip"),
        *("A.CenterCrop", "A.RandomCrop"),
    )


def why_too_far(parts: list[Part], most: float) -> str | None:
    """Why the parts' errors could add up to more than `most` levels at the end of the list, if they could."""
    first = next((index for index, part in enumerate(parts) if part.error), len(parts))
    total = sum(part.error for part in parts)
    if total > most:
        together = " together with other changes" if total > parts[first].error else ""
        return f"it could move a pixel by {total:g} levels of 255{together}"
    for part in parts[first + 1 :]:
        if not keeps_differences_small(part):
            return f"{step_name(part.original.step)} comes after it, and could magnify a small difference"
    return None
