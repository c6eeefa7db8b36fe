"""Opening a user's pipelines into named steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...model.errors import InputError
from ...model.spec import Untimed
from ..tree.libraries import is_sequence, parts_of, step_name, takes_keywords
from .keywords import KeywordStep
from .user_dataset import UserDataset, is_dataset
from .variant import Step, Variant


def user_variants(given: Any, where: str) -> list[Variant]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f"{where}: variants must be a dict from a name to a Compose, a list of callables or a Dataset."
        )
    variants = []
    for name, pipeline in given.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{where}: the variant name {name!r} is not text. Use a name such as 'before'.")
        if is_dataset(pipeline):
            variants.append(Variant(name, {"variant": name}, [], dataset=UserDataset(pipeline)))
        else:
            variants.append(_variant_of_steps(name, pipeline, where))
    if len({variant.dataset is None for variant in variants}) > 1:
        raise InputError(
            f"{where}: a Dataset has its own samples, so it compares only with Datasets. Make every variant one."
        )
    return variants


def _variant_of_steps(name: str, pipeline: Any, file: str) -> Variant:
    where = f"{file}, variant {name!r}"
    steps = _open(pipeline, where)
    setup: list[Step] = []
    while steps and isinstance(steps[0].call, Untimed):
        setup += _open(steps[0].call.steps, where)
        del steps[0]
    if any(isinstance(step.call, Untimed) for step in setup + steps):
        raise InputError(f"{where}: untimed() goes before all timed steps. Move it to the start.")
    if not steps:
        raise InputError(f"{file}: variant {name!r} has no steps to time. Give it at least one.")
    return Variant(name, {"variant": name}, steps, setup=setup)


def _open(pipeline: Any, where: str) -> list[Step]:
    if is_sequence(pipeline):
        pipeline = parts_of(pipeline)
    if isinstance(pipeline, (list, tuple)):
        return [step for part in pipeline for step in _open(part, where)]
    if isinstance(pipeline, type):
        raise InputError(f"{where}: {pipeline.__name__} is a class. Make one, as in {pipeline.__name__}(...).")
    if not callable(pipeline):
        raise InputError(f"{where}: {pipeline!r} is not callable. A step is a transform or a function.")
    call = KeywordStep(pipeline) if takes_keywords(pipeline) else pipeline
    return [Step(step_name(pipeline), call)]
