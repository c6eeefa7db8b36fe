"""From a TaskSpec to variants that are ready to run."""

from dataclasses import replace
from typing import Any

from ...model.enums import Kind
from ...model.errors import InputError
from ...model.ids import SETUP_LABEL
from ...model.spec import TaskSpec, expand_target_keys, step
from ...model.tasks import KERNELS, TARGET_STEPS, TASKS, VARIANTS, task_digest, variant_recipes
from ..tasks.v1_detection import ConvertCocoPolysToMask
from ..user_files.loading import load_user_file
from ..user_files.neighbours import digest_with_neighbours
from .device import require_gpu, with_transfer
from .edits import declared_variant, swept
from .kernels import kernel_variants, left_out
from .recipes import as_recipe, make_transform
from .user_steps import user_variants
from .variant import Step, Variant, names_of, transform_of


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
