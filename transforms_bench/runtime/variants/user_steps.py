"""Opening a user's pipelines into named steps."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from ...model.errors import InputError
from ...model.spec import Untimed
from .keywords import KeywordStep
from .user_dataset import UserDataset, is_dataset
from .variant import Draft, Step

_CONTAINERS = (v2.Compose, transforms.Compose, torch.nn.Sequential)


def user_drafts(variants: Any, where: str) -> list[Draft]:
    if not isinstance(variants, Mapping) or not variants:
        raise InputError(
            f"{where}: variants must be a dict from a name to a Compose, a list of callables or a Dataset."
        )
    drafts = []
    for name, pipeline in variants.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{where}: the variant name {name!r} is not text. Use a name such as 'before'.")
        if is_dataset(pipeline):
            drafts.append(Draft(name, {"variant": name}, [], feed=UserDataset(pipeline)))
            continue
        steps = _open(pipeline, f"{where}, variant {name!r}")
        setup: list[Step] = []
        while steps and isinstance(marker := steps[0].call, Untimed):
            del steps[0]
            setup += _open(marker.steps, f"{where}, variant {name!r}")
        if any(isinstance(step.call, Untimed) for step in setup + steps):
            raise InputError(f"{where}, variant {name!r}: untimed() goes before all timed steps. Move it to the start.")
        if not steps:
            raise InputError(f"{where}: variant {name!r} has no steps to time. Give it at least one.")
        drafts.append(Draft(name, {"variant": name}, steps, setup=setup))
    if len({draft.feed is None for draft in drafts}) > 1:
        raise InputError(
            f"{where}: a Dataset has its own samples, so it compares only with Datasets. Make every variant one."
        )
    return drafts


def _open(pipeline: Any, where: str) -> list[Step]:
    if (parts := _parts(pipeline)) is not None:
        return [step for part in parts for step in _open(part, where)]
    if isinstance(pipeline, type):
        raise InputError(f"{where}: {pipeline.__name__} is a class. Make one, as in {pipeline.__name__}(...).")
    if not callable(pipeline):
        raise InputError(f"{where}: {pipeline!r} is not callable. A step is a transform or a function.")
    return [Step(step_name(pipeline), KeywordStep(pipeline) if is_albumentations(pipeline) else pipeline)]


def _parts(pipeline: Any) -> list[Any] | None:
    if isinstance(pipeline, (list, tuple)):
        return list(pipeline)
    for container in _CONTAINERS:
        if isinstance(pipeline, container) and runs_plainly(pipeline, container):
            return list(pipeline if isinstance(pipeline, torch.nn.Sequential) else pipeline.transforms)
    return None


def runs_plainly(step: Any, kind: type) -> bool:
    """False if it is compiled, has hooks or is called in its own way: then only the whole does what the user's does."""
    if any(
        getattr(type(step), name, None) != getattr(kind, name, None) for name in ("__call__", "_call_impl", "forward")
    ):
        return False
    own = vars(step)
    if isinstance(step, torch.nn.Module):
        hooks = vars(torch.nn.modules.module)
        if hooks.get("_global_forward_hooks") or hooks.get("_global_forward_pre_hooks"):
            return False
    return not any(own.get(name) for name in ("forward", "_compiled_call_impl", "_forward_hooks", "_forward_pre_hooks"))


def is_albumentations(value: Any) -> bool:
    return any(kind.__module__.startswith("albumentations") for kind in type(value).__mro__) and callable(value)


def step_name(call: Any) -> str:
    if isinstance(call, functools.partial):
        return step_name(call.func)
    if isinstance(call, (v2.Lambda, transforms.Lambda)):
        return step_name(call.lambd)
    name = getattr(call, "__name__", None)
    if name == "<lambda>":
        return f"lambda (line {call.__code__.co_firstlineno})" if hasattr(call, "__code__") else "lambda"
    # timm's operations are all of one class.
    name = call.name if type(call).__name__ == "AugmentOp" else name
    return name if isinstance(name, str) else type(call).__name__
