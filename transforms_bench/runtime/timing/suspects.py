"""Finding the step that ignores its input, or that draws from a generator of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..tree.libraries import parts_of
from .leaves import leaves
from .snapshot import take_snapshot
from .spans import LiveSpan

# An unseeded coin shows in all but one of 30,000 such series.
_REPEATS = 16
# These are not meant to touch an image of any type.
_NOT_FOR_IMAGES = ("Identity", "Lambda", "ToPureTensor", "BoundingBox", "KeyPoints", "ClampingMode")


def noting_ignored(
    ignored: dict[str, str], steps: list[LiveSpan], index: int, call: Any, *inputs: Any, **named: Any
) -> Any:
    """Calls a step. If it is one of v2's and passes on an image of a type that it does not know, that is noted."""
    output = call(*inputs, **named)
    transform = steps[index].target
    if not inputs or not _is_for_images(transform):
        return output
    images = [value for _, value in leaves(inputs) if _may_be_an_image(value)]
    image = images[0] if images else inputs[0]
    needs_a_tensor = isinstance(transform, (v2.ToDtype, v2.ConvertImageDtype))
    is_known = isinstance(image, torch.Tensor) or (isinstance(image, Image.Image) and not needs_a_tensor)
    is_container = isinstance(image, (list, tuple, dict))
    is_passed_on = image is output or any(value is image for _, value in leaves(output))
    if is_passed_on and not is_known and not is_container:
        ignored[steps[index].name] = _type_name(image)
    return output


def _type_name(image: Any) -> str:
    if isinstance(image, Image.Image):
        return "PIL image"
    return "NumPy array" if isinstance(image, np.ndarray) else type(image).__name__


def _is_for_images(call: Any) -> bool:
    if not isinstance(call, v2.Transform) or not type(call).__module__.startswith("torchvision"):
        return False
    if parts := parts_of(call):
        return all(_is_for_images(part) and not type(part).__name__.startswith("To") for part in parts)
    return not any(word in type(call).__name__ for word in _NOT_FOR_IMAGES)


def _may_be_an_image(value: Any) -> bool:
    if isinstance(value, tv_tensors.TVTensor):
        return isinstance(value, (tv_tensors.Image, tv_tensors.Video))
    return isinstance(value, Image.Image) or (isinstance(value, (np.ndarray, torch.Tensor)) and value.ndim >= 2)


def find_unseeded(run: Callable[..., Any], steps: list[LiveSpan]) -> str | None:
    """The first step whose output changes between runs from one seed."""

    def noted(index: int, call: Any, *inputs: Any, **named: Any) -> Any:
        output = call(*inputs, **named)
        outputs.setdefault(steps[index].name, []).append(tuple(take_snapshot(output, whole=False).checksums.items()))
        return output

    seen: dict[str, set[Any]] = {step.name: set() for step in steps}
    for _ in range(_REPEATS):
        outputs: dict[str, list[Any]] = {}
        run(noted)
        for name, found in seen.items():
            found.add(tuple(outputs.get(name, ())))
        if changing := [name for name, found in seen.items() if len(found) > 1]:
            return changing[0]
    return None
