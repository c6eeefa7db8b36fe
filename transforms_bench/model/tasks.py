"""The built-in tasks, after torchvision's training references. Imports no torch.

A task lists its augmentations once. Each name is looked up in the variant's API, v1 or v2.
"""

from dataclasses import dataclass, field

from .enums import Kind
from .spec import Recipe, step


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

# Its variants follow from the installed torchvision, so they are in runtime/tasks/kernel_cases.py.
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
