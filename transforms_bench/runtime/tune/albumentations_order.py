"""A better order for Albumentations, whose Compose does more than call its steps.

It is a file of its own, so that only a script with Albumentations imports that.
"""

from typing import Any

import albumentations

from .ordering import order_for
from .patching import replaces

_call_compose = albumentations.Compose.__call__


@replaces(albumentations.Compose, "__call__")
def run_albumentations_in_better_order(compose: Any, *inputs: Any, **data: Any) -> Any:
    """The Compose itself runs, with its own generators. For that moment it has the steps in the new order."""
    order = order_for(compose)
    image = data.get("image")
    if order is None or getattr(image, "dtype", None) != "uint8" or getattr(image, "shape", ())[2:] != (3,):
        return NotImplemented
    steps = compose.transforms
    compose.transforms = [steps[place] for place in order.new]
    try:
        return _call_compose(compose, *inputs, **data)
    finally:
        compose.transforms = steps


@replaces(albumentations.Normalize, "apply")
def leave_array_uint8(_: Any, img: Any, *__: Any, **___: Any) -> Any:
    """As those in `edits` are, it is only for measuring."""
    return img if img.dtype == "uint8" else NotImplemented
