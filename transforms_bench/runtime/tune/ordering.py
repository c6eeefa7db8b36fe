"""Running the steps of a plain list in a better order.

They stay the user's own objects, in the user's own list. An order holds only for the steps that it was checked on, so a
list is known by its steps' descriptions, and one that has changed is refused.
"""

import contextlib
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch.utils._pytree import tree_flatten
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from .patching import is_photo, replaces


class Order(NamedTuple):
    """A better order for one Compose."""

    # The attributes and keys that lead from the Dataset to it.
    path: list[Any]
    # As they were checked, with the arguments that the order depends on.
    steps: list[str]
    # Their places, in the order in which they are to run.
    new: list[int]
    # A smaller image would be padded, which must come after Normalize if it did before.
    least_side: int = 0


ORDERS: list[Order] = []


def describe(step: Any) -> str:
    name = getattr(step, "__name__", step.__class__.__name__)
    if not step.__class__.__module__.startswith(("torchvision.", "albumentations.")):
        return f"your {name}"
    names = "size", "max_size", "interpolation", "antialias", "padding", "pad_if_needed", "dtype", "scale"
    given = {one: vars(step).get(one) for one in (*names, *(("normalization", "p") if name == "Normalize" else ()))}
    texts = [f"{one}={value}" for one, value in given.items() if value is not None and value is not False]
    return f"{name}({', '.join(texts)})"


def order_for(compose: Any) -> Any:
    steps = list(map(describe, compose.transforms))
    return next((order for order in ORDERS if order.steps == steps), None)


def refuse_other_steps(target: Any) -> None:
    """The target may lie anywhere on the path, or hold what does. A transform need not have all of the lists."""
    problems = []
    for order in ORDERS:
        starts = [(one, n) for n in range(len(order.path) + 1) for one in (target, *vars(target).values())]
        found = [steps for one, n in starts if (steps := _steps_at(one, order.path[n:]))]
        if order.steps not in found:
            has = f"has {', '.join(found[0])}" if found else "has no such list"
            problems.append(f"it was checked on {', '.join(order.steps)}, but this {type(target).__name__} {has}")
    if problems and (len(problems) == len(ORDERS) or not callable(target)):
        remedy = "Run `transforms-bench tune` again, or leave the call out for these steps."
        raise ValueError(f"speed_up changed nothing: {problems[0]}. {remedy}")


def _steps_at(holder: Any, path: list[Any]) -> list[str]:
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        for key in path:
            holder = holder[key] if isinstance(holder, (dict, list, tuple)) else getattr(holder, key)
        return list(map(describe, holder.transforms))
    return []


@replaces(transforms.Compose, "__call__")
@replaces(v2.Compose, "forward")
def run_in_better_order(compose: Any, *inputs: Any, **keywords: Any) -> Any:
    """On anything but a photo in colour, such as a mask, the order stays."""
    order = None if keywords else order_for(compose)
    if order is None:
        return NotImplemented
    steps = compose.transforms
    start = next(place for place, moved in enumerate(order.new) if place != moved)
    inputs = run_steps(steps[:start], inputs)
    rest = [steps[place] for place in order.new] if may_reorder(inputs, steps[start], order.least_side) else steps
    inputs = run_steps(rest[start:], inputs)
    return inputs if len(inputs) > 1 else inputs[0]


def run_steps(steps: list[Any], inputs: tuple[Any, ...]) -> Any:
    for step in steps:
        inputs = step(*inputs) if len(inputs) > 1 else (step(*inputs),)
    return inputs


def may_reorder(inputs: tuple[Any, ...], first_step: Any, least_side: int) -> bool:
    image, *others = tree_flatten(inputs)[0]
    # Once ToTensor has made a plain tensor, v2 treats whatever comes with it in another way.
    if any(isinstance(one, (Image.Image, tv_tensors.Image, tv_tensors.Video)) for one in others):
        return False
    if isinstance(image, torch.Tensor):
        is_in_colour = image.dtype == torch.uint8 and image.shape[:-2] == (3,)
    else:
        is_in_colour = is_photo(image) and not (others and "ToTensor" in describe(first_step))
    return is_in_colour and min(v2.functional.get_size(image)) >= least_side
