"""What a runner is to build for one task, and the built-in tasks.

A `TaskSpec` is plain data, which can be sent to another interpreter. A built-in step is a recipe, which is a name with
arguments, so that tasks can be listed and edited without importing torch.
"""

from __future__ import annotations

import contextlib
import operator
from dataclasses import dataclass, field, replace
from typing import Any

from .names import DEFAULT_TARGET_KEYS, TARGET_KEYS, InputError, Kind

# The task of variants that a study declares or a program passes in.
IN_MEMORY = ""

# A transform's name under "transform", and its arguments.
Recipe = dict[str, Any]


@dataclass
class TaskSpec:
    """What to build for one task. Most fields are the study's options of the same names."""

    task: str
    name: str
    kind: Kind
    has_masks: bool = True
    input_types: list[str] = field(default_factory=list)
    api_versions: list[str] = field(default_factory=list)
    target_keys: list[str] = field(default_factory=lambda: ["default"])
    like_for_like: bool = False
    variants: list[dict[str, Any]] = field(default_factory=list)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    setup: list[Any] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    loop: bool = False
    threads: list[int] = field(default_factory=lambda: [1])
    device: str = "cpu"
    cold_heap: bool = False
    decoders: list[str] = field(default_factory=list)
    # Whether the variant is a running script's DataLoader. The script's file is then the task.
    script: bool = False
    # For a user's Dataset, which draws its own samples.
    seed: int = 0
    num_samples: int = 1000
    time_limit: float = 60.0
    # Whether a measurement may fetch a whole batch, as a DataLoader does. `profile` and `tune` look at single samples.
    whole_batches: bool = True
    # Whether a Dataset may make a sample before it is described, to show which steps it calls.
    observes_steps: bool = False
    # The samples on which the variants in several processes have agreed.
    draw: Draw | None = None


class Untimed:
    """The set-up steps that `untimed()` has marked."""

    def __init__(self, steps: tuple[Any, ...]) -> None:
        self.steps = steps

    def __call__(self, *_: Any, **__: Any) -> Any:
        # Whatever calls it is on the clock.
        raise TypeError("untimed() works only at the start of a variant's own list of steps. Move it there")


def untimed(*steps: Any) -> Untimed:
    """Set-up steps, which run off the clock. They stand at the start of a variant: `[untimed(ToImage()), resize]`."""
    return Untimed(steps)


def is_user_file(task: str) -> bool:
    return task.lower().endswith(".py")


def expand_target_keys(setting: str) -> tuple[str, ...]:
    if setting == "default":
        return DEFAULT_TARGET_KEYS
    if setting == "all":
        return TARGET_KEYS
    return tuple(setting.split(","))


def step(transform: str, **arguments: Any) -> Recipe:
    return {"transform": transform, **arguments}


# --- Which samples of a user's Dataset a run measures, and how several variants come to measure the same ones.


@dataclass
class Draw:
    """The items that were drawn from a Dataset. An item is a sample, or a ready batch of them."""

    count: int
    # None where they cannot be handed on, so that each variant keeps those that it drew itself.
    indices: list[Any] | None
    # Of the whole Dataset; 0 for a stream.
    size: int
    source: str
    is_stream: bool = False
    # The name of the sampler's class.
    sampler: str = ""
    # Of a batch sampler of the user's own: after how many items each batch ends.
    batch_ends: list[int] = field(default_factory=list)
    # How many indices go to one call of __getitems__; 0 where each is fetched alone.
    fetched_together: int = 0
    # The mean number of samples in an item.
    item_samples: float = 1
    has_own_collate: bool = False
    # Whether the audit must see a batch too, since variants in several processes may collate differently.
    audits_batches: bool = False
    notes: list[str] = field(default_factory=list)

    def rows(self) -> list[range]:
        """For each measurement, the places of the items that it fetches."""
        if self.fetched_together and self.batch_ends:
            ends = [end for end in self.batch_ends if end < self.count]
        else:
            length = self.fetched_together or 1
            ends = list(range(length, self.count, length))
        return [range(start, end) for start, end in zip([0, *ends], [*ends, self.count])]

    def row_samples(self) -> float:
        """The mean number of samples in one measurement."""
        return self.item_samples * self.count / len(self.rows())

    def ids(self) -> list[int]:
        """Each measurement goes by its first index, or by its place where the indices are no whole numbers."""
        numbers = self.portable().indices or range(self.count)
        return [numbers[row.start] for row in self.rows()]

    def portable(self) -> Draw:
        """As another process can be told of it."""
        if self.indices is not None:
            with contextlib.suppress(TypeError):
                return replace(self, indices=[operator.index(index) for index in self.indices])
        return replace(self, indices=None)


def agree(draws: list[Draw]) -> Draw:
    """The draw that all variants follow, so that they are compared in pairs."""
    _refuse_other_sizes(draws)
    # A batch sampler's order may be what its collate_fn needs, so the first that has one leads.
    leader = max(draws, key=lambda draw: (bool(draw.batch_ends), draw.fetched_together))
    sizes = {draw.size for draw in draws if not draw.is_stream}
    fewest = min(draw.count for draw in draws)
    if not fewest:
        raise InputError("the Dataset gives no samples. Check its path and its arguments.")
    common = replace(leader, size=min(sizes, default=0), notes=_notes(draws, leader))
    if any(draw.is_stream for draw in draws):
        # A stream can only be read in its own order, which the others then follow.
        indices = list(range(fewest))
        return replace(common, count=fewest, indices=indices, is_stream=True, batch_ends=[], fetched_together=0)
    if len(sizes) > 1 or any(draw.indices is None for draw in draws):
        return replace(common, count=fewest, indices=None, fetched_together=0)
    return replace(common, fetched_together=max(draw.fetched_together for draw in draws))


def _refuse_other_sizes(draws: list[Draw]) -> None:
    """The same data may well be cut into another number of ready batches."""
    sizes = {draw.size for draw in draws if not draw.is_stream and draw.item_samples == 1}
    if len(sizes) > 1:
        lengths = " and ".join(f"{size:,}" for size in sorted(sizes))
        raise InputError(
            f"the Datasets have {lengths} samples, so an index cannot mean the same in each. Give them the same data."
        )


def _notes(draws: list[Draw], leader: Draw) -> list[str]:
    notes = [note for draw in draws for note in draw.notes]
    if len(draws) > 1 and (leader.batch_ends or len({draw.sampler for draw in draws}) > 1):
        notes.append("All variants follow one sampler's order here. `loader` times each with its own.")
    if len({round(draw.item_samples) for draw in draws}) > 1:
        notes.append("The variants' items hold different numbers of samples, so their outputs cannot be paired.")
    return list(dict.fromkeys(notes))


# --- The built-in tasks, after torchvision's training references.
#
# A task lists its augmentations once. Each name is looked up in the variant's API, v1 or v2.


@dataclass
class Task:
    """A built-in task: its kind of sample, and its augmentations."""

    kind: Kind
    augmentations: list[Recipe]
    # Steps that need a tensor, so that PIL variants run them after their conversion.
    on_tensor: list[Recipe] = field(default_factory=list)
    # Raised whenever the work of its steps changes, so that runs from before and after are not resumed or merged.
    revision: int = 0
    about: str = ""


FILL = {"mask": 0, "others": (123, 117, 104)}
FLIP = step("RandomHorizontalFlip", p=0.5)
CROP_AND_RESIZE = [step("RandomResizedCropWithoutResize"), step("Resize", size=(224, 224), antialias=True)]
NORMALIZE = step("Normalize", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

TASKS = {
    "detection-ssdlite": Task(
        Kind.DETECTION,
        [step("RandomIoUCrop"), FLIP],
        about="The random crop and flip that SSDlite, a small object detector, is trained with.",
    ),
    "detection-hflip": Task(
        Kind.DETECTION,
        [FLIP],
        about="A flip alone, as for Faster R-CNN.",
    ),
    "detection-ssd": Task(
        Kind.DETECTION,
        [step("RandomPhotometricDistort"), step("RandomZoomOut", fill=FILL), step("RandomIoUCrop"), FLIP],
        revision=1,
        about="The colour changes, zoom and crop that the object detector SSD is trained with.",
    ),
    "detection-multiscale": Task(
        Kind.DETECTION,
        [step("RandomShortestSize", min_size=tuple(range(480, 801, 32)), max_size=1333), FLIP],
        about="A resize to one of several sizes, and a flip.",
    ),
    "detection-lsj": Task(
        Kind.DETECTION,
        [
            step("ScaleJitter", target_size=(1024, 1024), scale_range=(0.1, 2.0)),
            step("FixedSizeCrop", size=(1024, 1024), fill=FILL["others"]),
            FLIP,
        ],
        about="Large-scale jitter: a resize by 0.1 to 2, and a crop to 1,024 pixels.",
    ),
    "classification-simple": Task(
        Kind.CLASSIFICATION,
        [*CROP_AND_RESIZE, FLIP],
        revision=1,
        about="The usual ImageNet training: a random crop, a resize and a flip.",
    ),
    "classification-complex": Task(
        Kind.CLASSIFICATION,
        [*CROP_AND_RESIZE, FLIP, step("AutoAugment", policy="imagenet")],
        on_tensor=[step("RandomErasing", p=0.2)],
        revision=1,
        about="The usual ImageNet training, with AutoAugment and random erasing.",
    ),
    "classification-eval": Task(
        Kind.CLASSIFICATION,
        [step("Resize", size=256, antialias=True), step("CenterCrop", size=224)],
        about="ImageNet evaluation: a resize and a centre crop.",
    ),
    "segmentation": Task(
        Kind.SEGMENTATION,
        [
            step("RandomResize", min_size=260, max_size=1040),
            FLIP,
            step("PadIfSmaller", size=480),
            step("RandomCrop", size=480),
        ],
        revision=1,
        about="A random resize, flip and crop of an image and its class mask.",
    ),
}

# Its variants follow from the installed torchvision, so they are in runtime/variants/kernels.py.
KERNELS = "kernels"
# Between builds, `kernels` screens on so many samples.
SCREENED_SAMPLES = 12
# With fewer in all, its intervals are too wide to judge.
LEAST_JUDGED_SAMPLES = 32
# How many it measures in each round.
ROUND_SAMPLES = 4

VARIANTS = (("Tensor", "v1"), ("Tensor", "v2"), ("PIL", "v1"), ("PIL", "v2"), ("Datapoint", "v2"))
# Each API's first step in detection, which turns COCO's records into a target.
TARGET_STEPS = {"v1": "ConvertCocoPolysToMask", "v2": "WrapCocoSampleForTransforms"}

_V1_TO_FLOAT = step("ConvertImageDtype", dtype="float32")
_V2_TO_FLOAT = step("ToDtype", dtype="float32", scale=True)
_ENDINGS = {
    (Kind.DETECTION, "v1"): [_V1_TO_FLOAT],
    (Kind.DETECTION, "v2"): [_V2_TO_FLOAT, step("SanitizeBoundingBoxes")],
    (Kind.CLASSIFICATION, "v1"): [_V1_TO_FLOAT, NORMALIZE],
    (Kind.CLASSIFICATION, "v2"): [_V2_TO_FLOAT, NORMALIZE],
    (Kind.SEGMENTATION, "v1"): [step("ToDtype", dtype="float32"), NORMALIZE],
    (Kind.SEGMENTATION, "v2"): [step("ToDtype", dtype={"mask": "int64", "others": "float32"}, scale=True), NORMALIZE],
}


def variant_recipes(task: Task, input_type: str, api_version: str) -> list[Recipe]:
    first = [step(TARGET_STEPS[api_version])] if task.kind == Kind.DETECTION else []
    convert = step("ToImage" if input_type == "Datapoint" else "PILToTensor")
    middle = [*task.augmentations, convert] if input_type == "PIL" else [convert, *task.augmentations]
    return [*first, *middle, *task.on_tensor, *_ENDINGS[task.kind, api_version]]


def built_in_tasks() -> list[str]:
    return [*TASKS, KERNELS]


def task_digest(name: str) -> str:
    return f"revision {TASKS[name].revision}" if TASKS[name].revision else ""
