"""The variants that a study declares, and its sweeps, as changes to drafts."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from ...model.errors import InputError, suggest
from .recipes import as_recipe
from .variant import Draft, Step, names_of


def declared_draft(declared: dict[str, Any], bases: list[Draft]) -> Draft:
    name = declared.get("name") or declared["base"]
    try:
        setup = [as_recipe(step) for step in declared.get("setup", [])]
        if "steps" in declared:
            return Draft(name, {"variant": name}, [as_recipe(step) for step in declared["steps"]], setup=setup)
        base = bases[_find("base", declared["base"], [base.name for base in bases])]
        draft = replace(base, name=name, labels={**base.labels, "variant": name}, parts=list(base.parts))
        draft.setup = base.setup + setup
        _edit(draft, declared)
    except InputError as error:
        raise InputError(f"the study's variant {name!r}: {error}") from None
    return draft


def _edit(draft: Draft, edits: dict[str, Any]) -> None:
    def position(key: str) -> int:
        return _find("step", edits[key], draft.step_names())

    if "replace" in edits:
        draft.parts[position("replace")] = as_recipe(edits["with"])
    if "insert" in edits:
        place = position("before") if "before" in edits else position("after") + 1
        draft.parts.insert(place, as_recipe(edits["insert"]))
    if "remove" in edits:
        del draft.parts[position("remove")]


def _find(what: str, wanted: Any, names: list[str]) -> int:
    if wanted not in names:
        raise InputError(f"there is no {what} {wanted!r}. {suggest(str(wanted), names)}")
    return names.index(wanted)


def swept(drafts: list[Draft], axes: dict[str, list[Any]]) -> list[Draft]:
    """Each draft at each combination of the values that apply to it."""
    for axis in axes:
        if "." in axis and not any(_swept_step(draft, axis) is not None for draft in drafts):
            names = [name for draft in drafts for name in draft.step_names()]
            transform = axis.rpartition(".")[0]
            fixed = "Your own objects cannot be swept: write a variant for each value."
            remedy = fixed if transform in names else suggest(transform, names)
            if any(transform in names_of(draft.setup) for draft in drafts):
                remedy = "A set-up step cannot be swept: write a variant for each value."
            raise InputError(f"the study's sweep {axis}: no variant has a step {transform!r} that it can set. {remedy}")
    result = []
    for draft in drafts:
        own = [axis for axis in axes if "." not in axis or _swept_step(draft, axis) is not None]
        for values in itertools.product(*(axes[axis] for axis in own)):
            point = dict(zip(own, values))
            parts = list(draft.parts)
            for axis, value in point.items():
                index = _swept_step(draft, axis) if "." in axis else None
                if index is not None:
                    parts[index] = {**parts[index], axis.rpartition(".")[2]: value}
            result.append(replace(draft, parts=parts, point=point))
    return result


def _swept_step(draft: Draft, axis: str) -> int | None:
    for index, name in enumerate(draft.step_names()):
        if name == axis.rpartition(".")[0] and not isinstance(draft.parts[index], Step):
            return index
    return None
