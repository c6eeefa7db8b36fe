"""From loose values (flags, a file's keys, keywords) to a checked Study, before any work."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..model.enums import Format
from ..model.errors import InputError, suggest
from ..model.spec import is_user_file
from ..model.tasks import KERNELS, LEAST_JUDGED_SAMPLES, ROUND_SAMPLES, built_in_tasks
from .commands import DATASET, check_options
from .option import Option, check_keys, check_number, flag, map_paths, sweep_axes
from .schema import FLAT_GROUPS, SOURCE_FIELDS, Data, Judging, Scheduler, Study, What, options_of
from .scripts import check_script_options, refuse_file_of_script, script_names

_VARIANT_KEYS = ("name", "setup", "steps", "base", "remove", "replace", "with", "insert", "before", "after")
_LEAST_KERNEL_ROUNDS = LEAST_JUDGED_SAMPLES // ROUND_SAMPLES
_KERNEL_AUDIT_SAMPLES = 3
_KERNEL_SAMPLES = 24
_KERNEL_SAMPLES_BETWEEN_BUILDS = 96


def parse_values(values: dict[str, Any]) -> dict[str, Any]:
    """Check each value on its own, and give it its plain form."""
    values = dict(values)
    slurm = values.pop("slurm", None) or {}
    if not isinstance(slurm, dict):
        raise InputError("option slurm has the wrong type. Expected a table.")
    values = _parse(values, options_of(*FLAT_GROUPS), "option")
    values["slurm"] = _parse(slurm, options_of(Scheduler), "[slurm] option")
    sweep = values.get("sweep")
    if isinstance(sweep, dict) and "threads" in sweep:
        if "threads" in values:
            raise InputError("threads are given twice. Keep either the option or the sweep.")
        values |= _parse({"threads": sweep.pop("threads")}, options_of(*FLAT_GROUPS), "option")
    try:
        Study(**values)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace(" | null", "").partition(" - at `$.")
        raise InputError(f"option {where.rstrip('`')} has the wrong type. {problem}.") from None
    return values


def _parse(values: dict[str, Any], options: dict[str, Option], what: str) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None}
    check_keys(given, options, what)
    return {name: _parse_one(name, value, options[name]) for name, value in given.items()}


def _parse_one(name: str, value: Any, option: Option) -> Any:
    its_flag = option.flag or flag(name)
    if option.path:
        value = map_paths(value, partial(_expanded, its_flag))
    if option.choices and isinstance(value, str):
        check_keys([value], option.choices, name)
    if option.most and isinstance(value, int) and value > option.most:
        raise InputError(f"{its_flag} {value} is past the limit of {option.most:,}. Give a smaller number.")
    if option.least is not None and isinstance(value, int | float):
        check_number(its_flag, value, option.least)
    if option.positive and isinstance(value, int | float) and not 0 < value < math.inf:
        raise InputError(f"{its_flag} {value:g}: give a finite number above 0.")
    return option.parse(value) if option.parse else value


def _expanded(its_flag: str, path: str) -> str:
    if not path:
        raise InputError(f"{its_flag} is empty. Give a path, or leave the option out.")
    return os.path.expanduser(path)


def make_study(values: dict[str, Any], command: str = "run") -> Study:
    """Check parsed values together, and fill in the defaults that come from the environment."""
    study = Study(**values)
    check_what(study.what)
    check_options(study, command)
    if KERNELS in study.what.tasks:
        study = _kernels_study(study, values)
    elif study.what.only:
        raise InputError("--only chooses among the transforms of `kernels`. Run that, or leave --only out.")
    if study.what.runs_script():
        check_options(study, DATASET, "a script, which is timed as it is,")
        refuse_data_options(study.data, script_names(study.what)[0])
        refuse_file_of_script(study.what, study.saving.output)
    else:
        _check_source(study.data)
    saving = study.saving
    measuring = study.measuring
    sweep_axes(study.what.sweep | {"threads": study.process.threads})
    if saving.resume and not saving.output:
        raise InputError("--resume continues --output. Name that file.")
    if saving.resume and saving.overwrite:
        raise InputError("--resume keeps the output and --overwrite replaces it. Give one.")
    if measuring.shard and measuring.precision:
        raise InputError("--precision needs all samples in one run. With shards, raise --num-samples.")
    if study.process.against is not None and len(study.process.python) > 1:
        raise InputError("--against compares two commits in one environment. Give --python once, or not at all.")
    check_judging(study.judging)
    check_brief(saving.brief, saving.verbose, saving.format)
    if len(study.process.builds()) > 1 and study.judging.baseline:
        raise InputError("between builds, the first one is the baseline. Leave --baseline out.")
    return study


def _kernels_study(study: Study, given: dict[str, Any]) -> Study:
    if len(study.what.tasks) > 1:
        raise InputError("kernels runs alone, on samples of its own. Run the other tasks in a second command.")
    check_options(study, KERNELS)
    if len(study.process.threads) > 1:
        raise InputError("kernels has one time for each transform and input. Give one value for --threads.")
    compares_builds = len(study.process.builds()) > 1
    if study.judging.fail_on_regression and not compares_builds:
        raise InputError(
            "--fail-on-regression: kernels compares builds. Give --against REV, or --python NAME=PATH twice."
        )
    rounds = study.measuring.rounds
    if compares_builds and rounds and rounds < _LEAST_KERNEL_ROUNDS:
        raise InputError(
            f"--rounds {rounds}: kernels screens in 3, and judges in more. Give {_LEAST_KERNEL_ROUNDS} or more."
        )
    defaults = {
        "loop": True,
        "audit_samples": _KERNEL_AUDIT_SAMPLES,
        "num_samples": _KERNEL_SAMPLES_BETWEEN_BUILDS if compares_builds else _KERNEL_SAMPLES,
    }
    return Study(**(defaults | given))


def check_judging(judging: Judging) -> None:
    if judging.strict and not judging.fail_on_regression:
        raise InputError("--strict changes the gate. Add --fail-on-regression, or leave --strict out.")


def check_brief(brief: bool | None, verbose: bool | None, format: Format) -> None:
    if brief and verbose:
        raise InputError("--brief prints less, and --verbose more. Give one.")
    if brief and format in (Format.CSV, Format.JSON):
        raise InputError(f"--brief gives sentences, which {format} has no place for. Use text, markdown or html.")


def check_what(what: What) -> None:
    check_script_options(what)
    _check_tasks(what.tasks)
    _check_variants(what)


def _check_tasks(tasks: list[str]) -> None:
    for task in tasks:
        if is_user_file(task):
            if not os.path.isfile(task):
                raise InputError(f"the pipeline file {task} does not exist. Check the path.")
        elif task not in built_in_tasks():
            raise InputError(f"unknown task {task!r}. {suggest(task, built_in_tasks())} A .py or .toml file works too.")
    files = [Path(task).name for task in tasks]
    if repeated := [name for name in files if files.count(name) > 1]:
        raise InputError(f"{repeated[0]} is named twice. Name each task once, and give files different names.")


def _check_variants(what: What) -> None:
    names = set()
    for number, variant in enumerate(what.variants, 1):
        check_keys(variant, _VARIANT_KEYS, f"key in variant {number}:")
        name = variant.get("name", variant.get("base"))
        if not isinstance(name, str) or not name or name in names:
            raise InputError(f"variant {number} needs a name of its own, as text.")
        names.add(name)
        _check_variant(name, variant)
        if "base" in variant and not what.tasks:
            raise InputError(f'variant {name!r} has a base, so the study needs a task, as in task = "detection-ssd".')


def _check_variant(name: str, variant: dict[str, Any]) -> None:
    edits = variant.keys() - {"name", "base", "setup", "steps"}
    has_steps = "steps" in variant
    has_base = "base" in variant
    if has_steps == has_base or (has_steps and edits):
        raise InputError(f"variant {name!r} needs either steps, or a base to edit.")
    if has_steps and not (isinstance(variant["steps"], list) and variant["steps"]):
        raise InputError(f"variant {name!r}: steps must be a list of one or more transforms.")
    if not isinstance(variant.get("setup", []), list):
        raise InputError(f'variant {name!r}: setup must be a list of transforms, as in ["ToImage"].')
    if ("replace" in edits) != ("with" in edits):
        raise InputError(f"variant {name!r}: replace (a step's name) and with (a transform) go together.")
    places_needed = 1 if "insert" in edits else 0
    if len(edits & {"before", "after"}) != places_needed:
        raise InputError(f"variant {name!r}: insert (a transform) goes with one of before and after (a step).")


def refuse_data_options(data: Data, task: str) -> None:
    for field in (*SOURCE_FIELDS, "keep_mode"):
        is_from_environment = field == "coco" and data.coco == os.environ.get("COCO_ROOT")
        if getattr(data, field) and not is_from_environment:
            raise InputError(f"{task} reads its own data, so {flag(field)} would do nothing. Leave it out.")


def _check_source(data: Data) -> None:
    named = [field for field in SOURCE_FIELDS if field != "split" and getattr(data, field)]
    if not named:
        data.coco = os.environ.get("COCO_ROOT") or None
    if len(named) > 1 and named not in (["coco", "images"], ["annotations", "images"]):
        raise InputError(f"{' and '.join(map(flag, named))} are different sources. Give one.")
    if data.split and not data.coco:
        raise InputError("--split chooses within --coco ROOT. Add that, or leave --split out.")
