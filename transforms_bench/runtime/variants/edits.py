"""The variants that a study declares, and its sweeps, as changes to variants."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from ...model.errors import InputError, suggest
from .recipes import as_recipe
from .variant import Step, Variant, names_of


def declared_variant(declared: dict[str, Any], bases: list[Variant]) -> Variant:
    name = declared.get("name") or declared["base"]
    try:
        setup = [as_recipe(step) for step in declared.get("setup", [])]
        if "steps" in declared:
            return Variant(name, {"variant": name}, [as_recipe(step) for step in declared["steps"]], setup=setup)
        base = bases[_find("base", declared["base"], [base.name for base in bases])]
        variant = replace(base, name=name, labels={**base.labels, "variant": name}, steps=list(base.steps))
        variant.setup = base.setup + setup
        _edit(variant, declared)
    except InputError as error:
        raise InputError(f"the study's variant {name!r}: {error}") from None
    return variant


def _edit(variant: Variant, edits: dict[str, Any]) -> None:
    def position(key: str) -> int:
        return _find("step", edits[key], variant.step_names())

    if "replace" in edits:
        variant.steps[position("replace")] = as_recipe(edits["with"])
    if "insert" in edits:
        place = position("before") if "before" in edits else position("after") + 1
        variant.steps.insert(place, as_recipe(edits["insert"]))
    if "remove" in edits:
        del variant.steps[position("remove")]


def _find(what: str, wanted: Any, names: list[str]) -> int:
    if wanted not in names:
        raise InputError(f"there is no {what} {wanted!r}. {suggest(str(wanted), names)}")
    return names.index(wanted)


def swept(variants: list[Variant], axes: dict[str, list[Any]]) -> list[Variant]:
    """Each variant at each combination of the values that apply to it."""
    for axis in axes:
        if "." in axis and not any(_swept_step(variant, axis) is not None for variant in variants):
            names = [name for variant in variants for name in variant.step_names()]
            transform = axis.rpartition(".")[0]
            fixed = "Your own objects cannot be swept: write a variant for each value."
            remedy = fixed if transform in names else suggest(transform, names)
            if any(transform in names_of(variant.setup) for variant in variants):
                remedy = "A set-up step cannot be swept: write a variant for each value."
            raise InputError(f"the study's sweep {axis}: no variant has a step {transform!r} that it can set. {remedy}")
    result = []
    for variant in variants:
        own = [axis for axis in axes if "." not in axis or _swept_step(variant, axis) is not None]
        for values in itertools.product(*(axes[axis] for axis in own)):
            point = dict(zip(own, values))
            parts = list(variant.steps)
            for axis, value in point.items():
                index = _swept_step(variant, axis) if "." in axis else None
                if index is not None:
                    parts[index] = {**parts[index], axis.rpartition(".")[2]: value}
            result.append(replace(variant, steps=parts, point=point))
    return result


def _swept_step(variant: Variant, axis: str) -> int | None:
    for index, name in enumerate(variant.step_names()):
        if name == axis.rpartition(".")[0] and not isinstance(variant.steps[index], Step):
            return index
    return None
