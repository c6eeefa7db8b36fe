"""From the installed torchvision and the table of cases, to a variant for each transform and input."""

from __future__ import annotations

import fnmatch
import warnings
from typing import Any

import torch
from torchvision.transforms import v2

from ...model.errors import InputError, suggest
from ...model.ids import Group
from ..tasks.kernel_cases import CASES, REASONS, Kernel
from ..tasks.kernel_inputs import INPUTS, MAKERS, Input, is_known
from ..user_files.loading import describe_error
from .variant import Step, Variant

LACKING = "this torchvision lacks it"
NO_CASE = "kernels has no case for it"


def installed_transforms() -> set[str]:
    classes = {name: found for name, found in vars(v2).items() if isinstance(found, type) and name[0] != "_"}
    return {name for name, found in classes.items() if issubclass(found, torch.nn.Module)}


def left_out(patterns: list[str]) -> dict[str, str]:
    """The chosen transforms that this build does not time, each with the reason."""
    installed = installed_transforms()
    reasons = {name: REASONS.get(name, NO_CASE) if name in installed else LACKING for name in _chosen(patterns)}
    return {name: reason for name, reason in reasons.items() if name not in installed & CASES.keys()}


def kernel_variants(patterns: list[str]) -> list[Variant]:
    """By input first, so that the report's columns come in that order."""
    names = sorted({*_chosen(patterns)} - left_out(patterns).keys())
    return [_case(name, one) for one in filter(is_known, INPUTS) for name in names if _accepts(name, one)]


def _chosen(patterns: list[str]) -> list[str]:
    names = sorted(installed_transforms() | CASES.keys())
    chosen = set()
    for pattern in patterns or ["*"]:
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        if not matches:
            raise InputError(f"--only {pattern} matches no transform. {suggest(pattern, names)}")
        chosen.update(matches)
    return sorted(chosen)


def _accepts(name: str, given: Input) -> bool:
    if given.kind not in CASES[name].may_accept:
        return given.kind in CASES[name].accepts
    try:
        _make(name, given)(torch.zeros(3, 8, 8, dtype=getattr(torch, given.kind)))
    except (TypeError, ValueError):
        return False
    return True


def _make(name: str, given: Input) -> Any:
    """One that cannot be made fails when it is called, so that it does not take the others with it."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deprecated")
            return getattr(v2, name)(**CASES[name].arguments(given))
    except Exception as error:
        problem = describe_error(error)

    def refuse(_: Any) -> None:
        raise RuntimeError(f"it refuses the arguments that kernels gives it. {problem}")

    return refuse


def _case(name: str, given: Input) -> Variant:
    kernel = CASES[name]
    group = Group(row=name, column=str(given))
    return Variant(
        str(group),
        {"transform": group.row, "input": group.column},
        [Step(name, _make(name, given))],
        setup=[Step(call.__name__, call) for call in (kernel.first, MAKERS.get(given.kind), kernel.last) if call],
        group=group,
        image_size=(given.side, given.side),
        dtype=_dtype(kernel, given),
        memory_layout=given.layout,
        times_inner_spans=False,
    )


def _dtype(kernel: Kernel, given: Input) -> str | None:
    if given.kind == "video":
        return "float32" if "float32" in kernel.accepts and "uint8" not in kernel.accepts else "uint8"
    return given.kind if given.layout else None
