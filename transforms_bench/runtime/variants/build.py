"""From a `TaskSpec` to variants that are ready to run.

A task, a file or a script gives the first variants. A study's own variants, set-up steps and sweeps then edit them,
while built-in steps are still recipes. At last each recipe becomes a transform.
"""

from __future__ import annotations

import enum
import inspect
import itertools
from dataclasses import replace
from typing import Any

import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ..model.names import LARGEST_SIDE, SETUP_LABEL, InputError, Kind, suggest
from ..model.tasks import (
    KERNELS,
    TARGET_STEPS,
    TASKS,
    VARIANTS,
    Recipe,
    TaskSpec,
    expand_target_keys,
    step,
    task_digest,
    variant_recipes,
)
from ..tasks import v1_classification, v1_detection, v1_segmentation, v2_steps
from ..tasks.v1_detection import ConvertCocoPolysToMask
from ..user_code import digest_with_neighbours, load_user_file
from .kernels import kernel_variants, left_out
from .variant import Step, Variant, names_of, require_gpu, transform_of, user_variants, with_transfer


def build_variants(spec: TaskSpec, in_memory: Any = None) -> tuple[list[Variant], str]:
    """The variants, and a digest of their code."""
    variants, digest = _as_given(spec, in_memory)
    axes: dict[str, list[Any]] = {}
    # Datasets are timed as they are. The engine refuses options that would change them, once it knows of them.
    if not any(variant.dataset for variant in variants):
        variants = _edited(variants, spec)
        axes |= spec.sweep
    if len(spec.threads) > 1:
        axes["threads"] = spec.threads
    if spec.decoders:
        axes["decoder"] = spec.decoders
    return [_finish(variant, spec) for variant in swept(variants, axes)], digest


def _edited(variants: list[Variant], spec: TaskSpec) -> list[Variant]:
    if spec.device == "cuda":
        require_gpu()
    if spec.variants:
        variants = [declared_variant(declared, variants) for declared in spec.variants]
    setup = [as_recipe(one) for one in spec.setup]
    variants = [replace(variant, setup=setup + variant.setup) for variant in variants]
    if spec.kind == Kind.DETECTION:
        variants = [keyed for variant in variants for keyed in _with_targets(variant, spec)]
    return variants


def transforms_left_out(spec: TaskSpec) -> dict[str, str]:
    """Those that were asked for but have no variant, each with the reason."""
    return left_out(spec.only) if spec.task == KERNELS else {}


def _as_given(spec: TaskSpec, in_memory: Any) -> tuple[list[Variant], str]:
    """As the task gives them, before the study's own variants and sweeps."""
    if spec.script:
        # A command such as `python -c` has no file.
        return user_variants({spec.name: in_memory}, spec.name), digest_with_neighbours(spec.task) if spec.task else ""
    if spec.task in TASKS:
        return _task_variants(spec), task_digest(spec.task)
    if spec.task == KERNELS:
        return kernel_variants(spec.only), ""
    if spec.task:
        variants, _ = load_user_file(spec.task)
        return user_variants(variants, spec.task), digest_with_neighbours(spec.task)
    if spec.variants:
        return [], ""
    return user_variants(in_memory, spec.name), ""


def _task_variants(spec: TaskSpec) -> list[Variant]:
    task = TASKS[spec.task]
    variants = []
    for input_type, api in VARIANTS:
        if input_type in (spec.input_types or [input_type]) and api in (spec.api_versions or [api]):
            labels = {"input_type": input_type, "api_version": api}
            variants.append(Variant(f"{input_type}, {api}", labels, variant_recipes(task, input_type, api), api))
    return variants


def _with_targets(variant: Variant, spec: TaskSpec) -> list[Variant]:
    """The variant with its first step told which targets to build, once for each --target-keys that concerns it."""
    name = TARGET_STEPS[variant.api_version]
    timed = variant.steps
    if variant.setup:
        # The set-up steps need the target too, so the step that builds it is the first of them.
        lead = timed[:1] if variant.step_names()[:1] == [name] else []
        keyed = _with_targets(replace(variant, steps=lead + variant.setup, setup=[]), spec)
        return [replace(one, setup=one.steps, steps=timed[len(lead) :]) for one in keyed]
    first, *rest = timed if variant.step_names()[:1] == [name] else [step(name), *timed]
    if isinstance(first, Step) or "target_keys" in first:
        return [variant]
    if variant.api_version == "v1" and not spec.like_for_like:
        keys = [key for key in ConvertCocoPolysToMask.target_keys if spec.has_masks or key != "masks"]
        return [replace(variant, steps=[{**first, "target_keys": keys}, *rest])]
    return [
        replace(
            variant,
            name=f"{variant.name} [{setting}]" if len(spec.target_keys) > 1 else variant.name,
            labels=variant.labels if spec.target_keys == ["default"] else {**variant.labels, "target_keys": setting},
            steps=[{**first, "target_keys": expand_target_keys(setting)}, *rest],
        )
        for setting in spec.target_keys
    ]


def _finish(variant: Variant, spec: TaskSpec) -> Variant:
    """With its steps made, and with what the options and its point of a sweep set."""
    try:
        setup = _make_steps(variant.setup, spec.kind, variant.api_version)
        steps = _make_steps(variant.steps, spec.kind, variant.api_version)
        if spec.device != "cpu" and not variant.dataset:
            setup, steps = with_transfer(setup, steps, spec.device)
        if not steps and not variant.dataset:
            raise InputError("no step is left. Keep at least one.")
        untimed = [one.name for one in setup]
        if "dtype" in variant.point:
            untimed.append("the conversion to its dtype")
        if spec.decoders and (untimed or spec.loop):
            raise InputError("--decoders compares whole samples, which setup, dtype and --loop hide. Leave one out.")
    except InputError as error:
        raise InputError(f"{spec.name}, variant {str(variant.id)!r}: {error}") from None
    labels = variant.labels | variant.point
    if untimed:
        labels[SETUP_LABEL] = ", ".join(untimed)
    # An axis with a dot has set a step's argument instead.
    fields: dict[str, Any] = {"threads": spec.threads[0]} | {
        axis: value for axis, value in variant.point.items() if "." not in axis
    }
    if size := fields.get("image_size"):
        fields["image_size"] = (size[0], size[-1]) if isinstance(size, list) else (size, size)
    fields |= {"kind": spec.kind, "device": spec.device, "loops": spec.loop}
    return replace(variant, labels=labels, steps=steps, setup=setup, **fields)


def _make_steps(parts: list[Any], kind: Kind, api_version: str) -> list[Step]:
    steps = []
    for name, part in zip(names_of(parts), parts):
        call = part.call if isinstance(part, Step) else make_transform(part, kind, api_version)
        steps.append(Step(name, call, transform_of(part)))
    return steps


# --- The variants that a study declares, and its sweeps, as changes to variants.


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


# --- Making a transform from its name and plain arguments, as tasks and studies write them.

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
