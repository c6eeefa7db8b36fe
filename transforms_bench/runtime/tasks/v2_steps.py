"""The v2 steps that torchvision does not ship, on its public API only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from ..model.names import DEFAULT_TARGET_KEYS
from .v1_detection import fixed_window
from .v1_segmentation import PADDING_CLASS, padding_to


class _OneSample(datasets.CocoDetection):
    """A CocoDetection without files, which gives the sample that was last put in `waiting`."""

    def __init__(self) -> None:
        self.ids = [0]
        self.waiting: list[Any] = []
        self.transform = None
        self.target_transform = None
        self.transforms = None

    def __getitem__(self, index: int) -> Any:
        # Popped, so that the next call does not free this sample on the clock.
        return self.waiting.pop()


class WrapCocoSampleForTransforms:
    """torchvision's real dataset wrapper, on a sample in memory."""

    def __init__(self, target_keys: Sequence[str] = DEFAULT_TARGET_KEYS) -> None:
        dataset = _OneSample()
        self._ids = dataset.ids
        self._waiting = dataset.waiting
        self._wrapped = datasets.wrap_dataset_for_transforms_v2(dataset, target_keys=set(target_keys))

    def __call__(self, image: Any, annotations: list[dict[str, Any]]) -> Any:
        self._ids[0] = annotations[0]["image_id"]
        self._waiting.append((image, annotations))
        return self._wrapped[0]


class RandomResizedCropWithoutResize(v2.RandomResizedCrop):
    """Only crops, so that the Resize after it is timed alone."""

    def __init__(self, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3)) -> None:
        # The size is never used.
        super().__init__(size=1, scale=scale, ratio=ratio)

    def transform(self, image: Any, params: dict[str, Any]) -> Any:
        return v2.functional.crop(image, **params)

    # Its name before torchvision 0.21.
    _transform = transform


@dataclass
class PadIfSmaller:
    """Pads both to the right and below, until each side has at least `size`. v2's pad keeps the types of tv_tensors."""

    size: int

    def __call__(self, image: Any, mask: Any) -> Any:
        padding = padding_to(F.get_size(mask), self.size)
        if not any(padding):
            return image, mask
        return F.pad(image, padding, fill=0), F.pad(mask, padding, fill=PADDING_CLASS)


@dataclass
class FixedSizeCrop:
    """Crops or pads to one size, and drops the objects that are cut off."""

    size: Sequence[int]
    fill: Any = 0

    def __call__(self, image: Any, target: dict[str, Any]) -> Any:
        window, (right, bottom) = fixed_window(F.get_size(image), self.size)
        target = dict(target)
        spatial = [key for key in ("boxes", "masks") if key in target]
        if window:
            image = F.crop(image, *window)
            target.update({key: F.crop(target[key], *window) for key in spatial})
            corners = target["boxes"].as_subclass(torch.Tensor)
            keep = (corners[:, 2:] > corners[:, :2]).all(dim=1)
            target.update({key: tv_tensors.wrap(target[key][keep], like=target[key]) for key in spatial})
            target["labels"] = target["labels"][keep]
        if right or bottom:
            image = F.pad(image, [0, 0, right, bottom], fill=self.fill)
            target.update({key: F.pad(target[key], [0, 0, right, bottom]) for key in spatial})
        return image, target
