"""From a Spec to variants that are ready to run."""

from dataclasses import replace
from typing import Any

from ...model.enums import Kind
from ...model.errors import InputError
from ...model.ids import SETUP_LABEL, VariantId, format_point
from ...model.spec import Spec, expand_target_keys, step
from ...model.tasks import KERNELS, TARGET_STEPS, TASKS, VARIANTS, task_digest, variant_recipes
from ..tasks.v1_detection import ConvertCocoPolysToMask
from ..user_files.loading import load_user_file
from ..user_files.neighbours import digest_of
from .device import require_gpu, with_transfer
from .edits import declared_draft, swept
from .kernels import kernel_drafts, left_out
from .recipes import as_recipe, make_transform
from .user_steps import user_drafts
from .variant import Draft, Step, Variant, names_of, transform_of


def build_variants(spec: Spec, in_memory: Any = None) -> tuple[list[Variant], str]:
    """The variants, and a digest of their code."""
    if spec.device == "cuda":
        require_gpu()
    drafts, digest = _first_drafts(spec, in_memory)
    has_datasets = any(draft.dataset for draft in drafts)
    if has_datasets:
        _refuse_for_datasets(spec)
    if spec.variants:
        drafts = [declared_draft(declared, drafts) for declared in spec.variants]
    setup = [as_recipe(one) for one in spec.setup]
    drafts = [replace(draft, setup=setup + draft.setup) for draft in drafts]
    if spec.kind == Kind.DETECTION and not has_datasets:
        drafts = [keyed for draft in drafts for keyed in _with_targets(draft, spec)]
    axes: dict[str, list[Any]] = dict(spec.sweep)
    if len(spec.threads) > 1:
        axes["threads"] = spec.threads
    if spec.decoders:
        axes["decoder"] = spec.decoders
    return [_finish(draft, spec) for draft in swept(drafts, axes)], digest


def transforms_left_out(spec: Spec) -> dict[str, str]:
    """Those that were asked for but have no variant, each with the reason."""
    return left_out(spec.only) if spec.task == KERNELS else {}


def _first_drafts(spec: Spec, in_memory: Any) -> tuple[list[Draft], str]:
    """As the task gives them, before the study's own variants and sweeps."""
    if spec.script:
        # A command such as `python -c` has no file.
        return user_drafts({spec.name: in_memory}, spec.name), digest_of(spec.task) if spec.task else ""
    if spec.task in TASKS:
        return _task_drafts(spec), task_digest(spec.task)
    if spec.task == KERNELS:
        return kernel_drafts(spec.only), ""
    if spec.task:
        variants, _ = load_user_file(spec.task)
        return user_drafts(variants, spec.task), digest_of(spec.task)
    if spec.variants:
        return [], ""
    return user_drafts(in_memory, spec.name), ""


def _refuse_for_datasets(spec: Spec) -> None:
    asked: dict[str, Any] = {
        "a sweep": spec.sweep,
        "[[variants]]": spec.variants,
        "--device cuda": spec.device != "cpu",
        "setup": spec.setup,
        "--loop": spec.loop,
        "--like-for-like": spec.like_for_like,
        "--target-keys": spec.target_keys != ["default"],
    }
    for option, given in asked.items():
        if given:
            raise InputError(f"{spec.name} has Datasets, which are timed as they are. Leave {option} out.")


def _task_drafts(spec: Spec) -> list[Draft]:
    task = TASKS[spec.task]
    drafts = []
    for input_type, api in VARIANTS:
        if input_type in (spec.input_types or [input_type]) and api in (spec.api_versions or [api]):
            labels = {"input_type": input_type, "api_version": api}
            drafts.append(Draft(f"{input_type}, {api}", labels, variant_recipes(task, input_type, api), api))
    return drafts


def _with_targets(draft: Draft, spec: Spec) -> list[Draft]:
    """The draft with its first step told which targets to build, once for each --target-keys that concerns it."""
    name = TARGET_STEPS[draft.api_version]
    timed = draft.parts
    if draft.setup:
        # The set-up steps need the target too, so the step that builds it is the first of them.
        lead = timed[:1] if draft.step_names()[:1] == [name] else []
        keyed = _with_targets(replace(draft, parts=lead + draft.setup, setup=[]), spec)
        return [replace(one, setup=one.parts, parts=timed[len(lead) :]) for one in keyed]
    first, *rest = timed if draft.step_names()[:1] == [name] else [step(name), *timed]
    if isinstance(first, Step) or "target_keys" in first:
        return [draft]
    if draft.api_version == "v1" and not spec.like_for_like:
        keys = [key for key in ConvertCocoPolysToMask.target_keys if spec.has_masks or key != "masks"]
        return [replace(draft, parts=[{**first, "target_keys": keys}, *rest])]
    return [
        replace(
            draft,
            name=f"{draft.name} [{setting}]" if len(spec.target_keys) > 1 else draft.name,
            labels=draft.labels if spec.target_keys == ["default"] else {**draft.labels, "target_keys": setting},
            parts=[{**first, "target_keys": expand_target_keys(setting)}, *rest],
        )
        for setting in spec.target_keys
    ]


def _finish(draft: Draft, spec: Spec) -> Variant:
    variant_id = VariantId(draft.name, format_point(draft.point))
    try:
        setup = _make_steps(draft.setup, spec.kind, draft.api_version)
        steps = _make_steps(draft.parts, spec.kind, draft.api_version)
        if spec.device != "cpu":
            setup, steps = with_transfer(setup, steps, spec.device)
        if not steps and not draft.dataset:
            raise InputError("no step is left. Keep at least one.")
        untimed = [one.name for one in setup]
        if "dtype" in draft.point:
            untimed.append("the conversion to its dtype")
        if spec.decoders and (untimed or spec.loop):
            raise InputError("--decoders compares whole samples, which setup, dtype and --loop hide. Leave one out.")
    except InputError as error:
        raise InputError(f"{spec.name}, variant {str(variant_id)!r}: {error}") from None
    labels = {**draft.labels, **draft.point}
    if untimed:
        labels[SETUP_LABEL] = ", ".join(untimed)
    return Variant(
        variant_id,
        labels,
        steps,
        spec.kind,
        draft.api_version,
        device=spec.device,
        setup=setup,
        loops=spec.loop,
        dataset=draft.dataset,
        **_fields_at_point(draft, spec),
    )


def _make_steps(parts: list[Any], kind: Kind, api_version: str) -> list[Step]:
    steps = []
    for name, part in zip(names_of(parts), parts):
        call = part.call if isinstance(part, Step) else make_transform(part, kind, api_version)
        steps.append(Step(name, call, transform_of(part)))
    return steps


def _fields_at_point(draft: Draft, spec: Spec) -> dict[str, Any]:
    """The fields of a Variant that a sweep can set. An axis with a dot sets a step's argument instead."""
    fields = {"threads": spec.threads[0], **draft.fixed}
    fields.update({axis: value for axis, value in draft.point.items() if "." not in axis})
    fields["decoder_name"] = fields.pop("decoder", None)
    if size := fields.get("image_size"):
        fields["image_size"] = (size[0], size[-1]) if isinstance(size, list) else (size, size)
    return fields
