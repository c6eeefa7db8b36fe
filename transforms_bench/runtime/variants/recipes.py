"""Making a transform from its name and plain arguments, as tasks and studies write them."""

from __future__ import annotations

import enum
import inspect
from typing import Any

import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ...model.enums import LARGEST_SIDE, Kind
from ...model.errors import InputError, suggest
from ...model.spec import Recipe
from ..tasks import v1_classification, v1_detection, v1_segmentation, v2_steps

_V1_STEPS = {Kind.CLASSIFICATION: v1_classification, Kind.DETECTION: v1_detection, Kind.SEGMENTATION: v1_segmentation}
_ENUMS = {"interpolation": transforms.InterpolationMode, "policy": transforms.AutoAugmentPolicy}
_SIZES = {"size", "min_size", "max_size", "target_size", "kernel_size", "padding"}
_INPUT_CLASSES = {"image": tv_tensors.Image, "tensor": torch.Tensor, "mask": tv_tensors.Mask, "others": "others"}


def as_recipe(value: Any) -> Recipe:
    recipe = {"transform": value} if isinstance(value, str) else value
    if not isinstance(recipe, dict) or not isinstance(recipe.get("transform"), str):
        raise InputError(f'{value!r} is no step. Write "ToImage" or {{ transform = "Resize", size = 256 }}.')
    return recipe


def _classes(kind: Kind, api_version: str) -> dict[str, type]:
    own = v2_steps if api_version == "v2" else _V1_STEPS[kind]
    if api_version == "v2":
        shipped = vars(v2)
    else:
        shipped = vars(transforms) if kind == Kind.CLASSIFICATION else {}
    ours = {name: found for name, found in vars(own).items() if getattr(found, "__module__", "") == own.__name__}
    classes = {name: found for name, found in (shipped | ours).items() if isinstance(found, type) and name[0] != "_"}
    return {name: found for name, found in classes.items() if not issubclass(found, enum.Enum)}


def make_transform(recipe: Recipe, kind: Kind, api_version: str) -> Any:
    arguments = dict(recipe)
    name = arguments.pop("transform")
    classes = _classes(kind, api_version)
    if name not in classes:
        raise InputError(f"unknown {api_version} transform {name!r}. {suggest(name, classes)}")
    parameters = [key for key in inspect.signature(classes[name]).parameters if key not in ("args", "kwargs")]
    for key in arguments:
        if key not in parameters:
            remedy = suggest(key, parameters) if parameters else "Omit it."
            raise InputError(f"{name} has no argument {key!r}. {remedy}")
    if isinstance(arguments.get("transforms"), list):
        arguments["transforms"] = [make_transform(as_recipe(one), kind, api_version) for one in arguments["transforms"]]
    arguments = {key: _argument(key, value) for key, value in arguments.items()}
    for key in arguments.keys() & _SIZES:
        sides = arguments[key] if isinstance(arguments[key], (list, tuple)) else [arguments[key]]
        if any(isinstance(side, (int, float)) and side > LARGEST_SIDE for side in sides):
            raise InputError(f"{name}'s {key} is past the limit of {LARGEST_SIDE:,} pixels. Give a smaller one.")
    try:
        return classes[name](**arguments)
    except Exception as error:
        raise InputError(f"{name} refuses its arguments: {error}") from None


def _argument(key: str, value: Any) -> Any:
    if isinstance(value, dict) and key in ("fill", "dtype"):
        return {_pick(f"{key} key", name, _INPUT_CLASSES): _argument(key, inner) for name, inner in value.items()}
    if key == "fill" and isinstance(value, list):
        return tuple(value)
    if not isinstance(value, str):
        return value
    if value.lower() == "none":  # TOML has no null.
        return None
    if key == "dtype":
        dtypes = {name: found for name, found in vars(torch).items() if isinstance(found, torch.dtype)}
        return _pick(key, value.removeprefix("torch."), dtypes)
    if key in _ENUMS:
        return _pick(key, value.rpartition(".")[2].replace("_", "-"), {one.value: one for one in _ENUMS[key]})
    return value


def _pick(what: str, name: str, choices: dict[str, Any]) -> Any:
    if name.lower() not in choices:
        raise InputError(f"unknown {what} {name!r}. {suggest(name, choices)}")
    return choices[name.lower()]
