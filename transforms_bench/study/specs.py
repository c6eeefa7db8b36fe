"""From a study to one TaskSpec for each of its tasks."""

import os

import msgspec

from ..model.enums import Kind
from ..model.errors import InputError
from ..model.spec import IN_MEMORY, TaskSpec, expand_target_keys, is_user_file
from ..model.tasks import KERNELS, TASKS
from ..runtime.user_files.loading import read_kind
from .option import flag
from .schema import DEFAULT_NUM_SAMPLES, Data, Process, What
from .scripts import script_names


def make_specs(what: What, process: Process, data: Data) -> list[TaskSpec]:
    options = msgspec.structs.asdict(what) | msgspec.structs.asdict(process)
    options["target_keys"] = what.target_keys or ["default"]
    options["seed"] = data.seed
    options["num_samples"] = data.num_samples or DEFAULT_NUM_SAMPLES
    options["script"] = what.runs_script()
    if what.runs_script():
        # The file of a command is known only once that runs.
        task = os.path.abspath(what.script[0]) if what.script else IN_MEMORY
        own = {"task": task, "name": " and ".join(script_names(what)), "kind": Kind.CLASSIFICATION}
        return [msgspec.convert(options | own, TaskSpec)]
    specs = []
    for task in what.tasks or [IN_MEMORY]:
        path = os.path.abspath(task) if is_user_file(task) else task
        name = os.path.basename(task) or what.name or "variants"
        own = {"task": path, "name": name, "kind": _kind(task, what.kind)}
        specs.append(msgspec.convert(options | own, TaskSpec))
    _check_choice_of_variants(what, specs)
    return specs


def _check_choice_of_variants(what: What, specs: list[TaskSpec]) -> None:
    if what.target_keys and all(spec.kind != Kind.DETECTION for spec in specs):
        raise InputError("--target-keys applies to detection only. Leave it out.")
    has_built_in_variants = not what.variants and any(spec.task in TASKS for spec in specs)
    for field in ("input_types", "api_versions"):
        if getattr(what, field) and not has_built_in_variants:
            raise InputError(f"{flag(field)} chooses among a built-in task's own variants. Leave it out here.")
    if what.input_types == ["Datapoint"] and what.api_versions == ["v1"]:
        raise InputError("no variant is left: Datapoint exists only in v2. Widen --input-types or --api-versions.")
    if what.target_keys and what.api_versions == ["v1"] and not what.like_for_like:
        raise InputError("--target-keys changes only v2 variants. Add v2 to --api-versions, or add --like-for-like.")


def _kind(task: str, chosen: Kind | None) -> Kind:
    if task in (IN_MEMORY, KERNELS):
        return chosen or Kind.CLASSIFICATION
    kind = TASKS[task].kind if task in TASKS else read_kind(task)
    if chosen not in (None, kind):
        raise InputError(f"kind is {chosen!r}, but {task} is {kind!r}. Leave kind out.")
    return kind


def fit_to_data(spec: TaskSpec, has_masks: bool) -> None:
    spec.has_masks = has_masks
    if has_masks or spec.kind == Kind.CLASSIFICATION:
        return
    if spec.kind == Kind.SEGMENTATION:
        raise InputError(f"{spec.name} needs masks, but the samples have no segmentation. Use a detection task.")
    for setting in spec.target_keys:
        if {"masks", "segmentation"} & set(expand_target_keys(setting)):
            raise InputError(
                f"--target-keys {setting} asks for masks, but the samples have no segmentation. Use boxes,labels."
            )
