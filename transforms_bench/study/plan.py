"""From a study to one Spec for each of its tasks."""

import os

from ..model.errors import InputError
from ..model.spec import IN_MEMORY, Spec, expand_target_keys
from ..model.tasks import TASKS
from ..runtime.pipelines.user_file import read_kind
from .schema import Study
from .validate import flag


def plan(study: Study) -> list[Spec]:
    specs = [
        Spec(
            task=os.path.abspath(task) if task.lower().endswith(".py") else task,
            name=os.path.basename(task) or study.name or "variants",
            kind=_kind(task, study),
            input_types=study.input_types,
            api_versions=study.api_versions,
            target_keys=study.target_keys or ["default"],
            like_for_like=study.like_for_like,
            variants=study.variants,
            sweep=study.sweep,
            threads=study.threads,
            device=study.device,
            cold_heap=study.cold_heap,
        )
        for task in study.tasks or [IN_MEMORY]
    ]
    if study.target_keys and all(spec.kind != "detection" for spec in specs):
        raise InputError("--target-keys applies to detection only. Leave it out.")
    for field in ("input_types", "api_versions"):
        if getattr(study, field) and (study.variants or not any(spec.task in TASKS for spec in specs)):
            raise InputError(f"{flag(field)} chooses among a built-in task's own variants. Leave it out here.")
    if study.input_types == ["Datapoint"] and study.api_versions == ["v1"]:
        raise InputError("no variant is left: Datapoint exists only in v2. Widen --input-types or --api-versions.")
    if study.target_keys and study.api_versions == ["v1"] and not study.like_for_like:
        raise InputError("--target-keys changes only v2 variants. Add v2 to --api-versions, or add --like-for-like.")
    return specs


def _kind(task: str, study: Study) -> str:
    if task == IN_MEMORY:
        return study.kind or "classification"
    kind = TASKS[task].kind if task in TASKS else read_kind(task)
    if study.kind not in (None, kind):
        raise InputError(f"kind is {study.kind!r}, but {task} is {kind!r}. Leave kind out.")
    return kind


def fit_to_data(spec: Spec, has_masks: bool) -> None:
    spec.has_masks = has_masks
    if has_masks or spec.kind == "classification":
        return
    if spec.kind == "segmentation":
        raise InputError(f"{spec.name} needs masks, but the samples have no segmentation. Use a detection task.")
    for setting in spec.target_keys:
        if {"masks", "segmentation"} & set(expand_target_keys(setting)):
            raise InputError(
                f"--target-keys {setting} asks for masks, but the samples have no segmentation. Use boxes,labels."
            )
