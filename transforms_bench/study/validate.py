"""From loose values (flags, a file's keys, keywords) to a checked Study, before any work."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import InputError, suggest
from ..model.spec import API_VERSIONS, INPUT_TYPES, KINDS, MEMORY_LAYOUTS, TARGET_KEYS
from ..model.tasks import TASKS
from .schema import DEVICES, FORMATS, PATH_FIELDS, SOURCE_FIELDS, Scheduler, Study

_VARIANT_KEYS = ("name", "steps", "base", "remove", "replace", "with", "insert", "before", "after")
_LEAST = {"num_samples": 1, "seed": 0, "max_passes": 1, "rounds": 2, "audit_samples": 0, "threshold": 0}
_LARGEST_SIDE = 8192


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def check_keys(keys: Iterable[str], valid: Iterable[str], what: str) -> None:
    valid = list(valid)
    for key in keys:
        if key not in valid:
            raise InputError(f"unknown {what} {key!r}. {suggest(key, valid)}")


def parse_study(values: dict[str, Any]) -> Study:
    """Check each value on its own."""
    values = {key: value for key, value in values.items() if value is not None}
    check_keys(values, Study.__struct_fields__, "option")
    if isinstance(slurm := values.get("slurm"), dict):
        check_keys(slurm, Scheduler.__struct_fields__, "[slurm] option")
        slurm = {key: str(value) if key in ("time", "mem") else value for key, value in slurm.items()}
        values["slurm"] = {**slurm, "setup": _listed(slurm.get("setup", []))}
    for field in PATH_FIELDS:
        if isinstance(values.get(field), str | os.PathLike):
            if not os.fspath(values[field]):
                raise InputError(f"{flag(field)} is empty. Give a path, or leave the option out.")
            values[field] = os.path.expanduser(values[field])
    if isinstance(python := values.get("python"), dict):
        values["python"] = {name: os.path.expanduser(str(path)) for name, path in python.items()}
    values["tasks"] = [str(task) for task in _listed(values.get("tasks", []))]
    values["input_types"] = _choose(values, "input_types", INPUT_TYPES, {"tvtensor": "Datapoint"})
    values["api_versions"] = _choose(values, "api_versions", API_VERSIONS, {})
    values["target_keys"] = _target_keys(_listed(values.get("target_keys", [])))
    if isinstance(sweep := values.get("sweep"), dict):
        values["sweep"] = _sweep(sweep)
        if "threads" in sweep:
            if "threads" in values:
                raise InputError("threads are given twice. Keep either the option or the sweep.")
            values["threads"] = values["sweep"].pop("threads")
    values["threads"] = _threads(values.get("threads", 1))
    try:
        study = msgspec.convert(values, Study)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace(" | null", "").partition(" - at `$.")
        raise InputError(f"option {where.rstrip('`')} has the wrong type. {problem}.") from None
    _check_values(study)
    _check_variants(study)
    return study


def make_study(values: dict[str, Any]) -> Study:
    """Check the values together too, and fill in the defaults that come from the environment."""
    study = parse_study(values)
    _check_source(study)
    _check_combinations(study)
    return study


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _words(value: Any) -> list[str]:
    return [word for item in _listed(value) for word in re.split(r"[,\s]+", str(item)) if word]


def _choose(values: dict[str, Any], field: str, valid: tuple[str, ...], aliases: dict[str, str]) -> list[str]:
    names = {name.lower(): name for name in valid} | aliases
    words = _words(values.get(field, []))
    for word in words:
        if word.lower() not in names:
            raise InputError(f"{flag(field)}: unknown value {word!r}. {suggest(word, valid)}")
    return [name for name in valid if name in {names[word.lower()] for word in words}]


def _target_keys(settings: list[Any]) -> list[str]:
    if settings and all(setting in TARGET_KEYS for setting in settings):
        settings = [settings]
    chosen: dict[frozenset[str], str] = {}
    for setting in settings:
        keys = list(dict.fromkeys(word.lower() for word in _words(setting)))
        if keys not in (["default"], ["all"]):
            valid = f"Give default, all, or a list of: {', '.join(TARGET_KEYS)}."
            if unknown := [key for key in keys if key not in TARGET_KEYS]:
                raise InputError(f"--target-keys: unknown key {unknown[0]!r}. {valid}")
            if missing := [key for key in ("boxes", "labels") if key not in keys]:
                raise InputError(f"--target-keys {','.join(keys)}: the steps need {' and '.join(missing)}. {valid}")
        chosen.setdefault(frozenset(keys), ",".join(keys))
    return list(chosen.values())


def _threads(value: Any) -> list[int]:
    words = _words(value)
    if not words or not all(word.isdecimal() and 1 <= int(word) <= 1024 for word in words):
        raise InputError(f"--threads {','.join(words)}: give a count from 1 to 1024, or several, such as 1,2,4.")
    return list(dict.fromkeys(map(int, words)))


def _sweep(table: dict[str, Any]) -> dict[str, list[Any]]:
    axes: dict[str, Any] = {}
    for key, value in table.items():
        # TOML reads an unquoted Resize.size as a table.
        axes |= {f"{key}.{name}": inner for name, inner in value.items()} if isinstance(value, dict) else {key: value}
    for axis, values in axes.items():
        if "." not in axis:
            check_keys([axis], ("image_size", "memory_layout", "threads", "TRANSFORM.ARGUMENT"), "sweep")
        if not isinstance(values, list | tuple) or not values or len(set(map(repr, values))) < len(values):
            raise InputError(f"sweep {axis}: give a list of values, each once.")
        if axis == "memory_layout":
            check_keys(map(str, values), MEMORY_LAYOUTS, "memory_layout")
        if axis == "image_size" and not all(map(_is_size, values)):
            raise InputError(f"sweep image_size: give each as a side or as [height, width], 1 to {_LARGEST_SIDE}.")
    return axes


def _is_size(value: Any) -> bool:
    sides = _listed(value)
    return len(sides) in (1, 2) and all(type(side) is int and 1 <= side <= _LARGEST_SIDE for side in sides)


def check_number(field: str, value: float | None, least: float) -> None:
    if value is not None and not least <= value < 2**63:
        raise InputError(f"{flag(field)} {value:g}: give a finite number of at least {least:g}.")


def refuse_options(study: Study, command: str, fields: Iterable[str]) -> None:
    for field in fields:
        if getattr(study, field) != getattr(Study(), field):
            raise InputError(f"{command} cannot use {flag(field)}. Leave it out of the flags and the study.")


def _check_values(study: Study) -> None:
    for field, least in _LEAST.items():
        check_number(field, getattr(study, field), least)
    for field in ("precision", "time_limit"):
        if (value := getattr(study, field)) is not None and not (value > 0 and math.isfinite(value)):
            raise InputError(f"{flag(field)} {value:g}: give a finite number above 0.")
    check_keys([study.format], FORMATS, "format")
    check_keys([study.device], DEVICES, "device")
    check_keys([study.kind] if study.kind else [], KINDS, "kind")
    if study.shard is not None and not (
        re.fullmatch(r"[0-9]{1,9}/[0-9]{1,9}", study.shard) and study.shard_numbers()[0] < study.shard_numbers()[1]
    ):
        raise InputError(f"--shard {study.shard}: give I/N with I from 0 to N-1, such as 0/4.")
    for task in study.tasks:
        if task.lower().endswith(".py"):
            if not os.path.isfile(task):
                raise InputError(f"the pipeline file {task} does not exist. Check the path.")
        elif task not in TASKS:
            raise InputError(f"unknown task {task!r}. {suggest(task, TASKS)} A .py or .toml file works too.")
    names = [Path(task).name for task in study.tasks]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]} is named twice. Name each task once, and give files different names.")


def _check_variants(study: Study) -> None:
    names = set()
    for number, variant in enumerate(study.variants, 1):
        check_keys(variant, _VARIANT_KEYS, f"key in variant {number}:")
        name = variant.get("name", variant.get("base"))
        if not isinstance(name, str) or not name or name in names:
            raise InputError(f"variant {number} needs a name of its own, as text.")
        names.add(name)
        edits = variant.keys() - {"name", "base", "steps"}
        if ("steps" in variant) == ("base" in variant) or ("steps" in variant and edits):
            raise InputError(f"variant {name!r} needs either steps, or a base to edit.")
        if "steps" in variant and not (isinstance(variant["steps"], list) and variant["steps"]):
            raise InputError(f"variant {name!r}: steps must be a list of one or more transforms.")
        if ("replace" in edits) != ("with" in edits):
            raise InputError(f"variant {name!r}: replace (a step's name) and with (a transform) go together.")
        if ("insert" in edits) != len(edits & {"before", "after"}):
            raise InputError(f"variant {name!r}: insert (a transform) goes with one of before and after (a step).")
        if "base" in variant and not study.tasks:
            raise InputError(f'variant {name!r} has a base, so the study needs a task, as in task = "detection-ssd".')


def _check_source(study: Study) -> None:
    named = [field for field in SOURCE_FIELDS if field != "split" and getattr(study, field)]
    if not named:
        study.coco = os.environ.get("COCO_ROOT") or None
    if len(named) > 1 and named not in (["coco", "images"], ["annotations", "images"]):
        raise InputError(f"{' and '.join(map(flag, named))} are different sources. Give one.")
    if study.split and not study.coco:
        raise InputError("--split chooses within --coco ROOT. Add that, or leave --split out.")


def _check_combinations(study: Study) -> None:
    conflicts = (
        (study.resume and not study.output, "--resume continues --output. Name that file."),
        (study.resume and study.overwrite, "--resume keeps the output and --overwrite replaces it. Give one."),
        (
            study.shard and study.precision,
            "--precision needs all samples in one run. With shards, raise --num-samples.",
        ),
        (
            len(study.python) > 1 and study.baseline,
            "with --python, the first one is the baseline. Leave --baseline out.",
        ),
    )
    for conflict, message in conflicts:
        if conflict:
            raise InputError(message)
