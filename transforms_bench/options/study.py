"""From flags, a TOML file or keywords to a checked `Study`, and from that to what a runner builds.

Flags override a file's values. Each value is checked alone, and then all together, before any work begins. `make_specs`
then gives each task's part as plain data, which can go to another interpreter.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ..runtime.model.names import Format, InputError, Kind, distinct_names, reason, suggest
from ..runtime.model.tasks import (
    IN_MEMORY,
    KERNELS,
    LEAST_JUDGED_SAMPLES,
    ROUND_SAMPLES,
    TASKS,
    TaskSpec,
    built_in_tasks,
    expand_target_keys,
    is_user_file,
)
from ..runtime.user_code import read_kind
from .commands import DATASET, check_options
from .parse import Option, check_keys, check_number, flag, listed, map_paths, sweep_axes
from .schema import (
    DEFAULT_NUM_SAMPLES,
    FLAT_GROUPS,
    SOURCE_FIELDS,
    Data,
    Judging,
    Process,
    Scheduler,
    Study,
    What,
    options_of,
)

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def resolve_study(what: list[str], options: dict[str, Any], command: str = "run") -> Study:
    """The study that tasks, .py files or one .toml file give, with `options` on top."""
    options = parse_values(options)
    if not any(item.lower().endswith(".toml") for item in what):
        return make_study({"tasks": what, **options}, command)
    if len(what) > 1:
        raise InputError("a study file runs alone. List several tasks in it, as in tasks = [...].")
    values = read_study(Path(what[0]))
    given = options.keys() & SOURCE_FIELDS
    if given and not _adjusts_dataset(given, values):
        values = {key: value for key, value in values.items() if key not in SOURCE_FIELDS}
    if options.get("resume") or options.get("overwrite"):
        values |= {"resume": False, "overwrite": False}
    slurm = values["slurm"] | options["slurm"]
    return make_study(values | options | {"slurm": slurm}, command)


def _adjusts_dataset(given: set[str], values: dict[str, Any]) -> bool:
    """--split or --images alone adjusts the file's dataset; any other source replaces it."""
    if not given <= {"split", "images"}:
        return False
    return "coco" in values or ("annotations" in values and "split" not in given)


def read_study(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        values = tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"cannot read the study {path}: {reason(error)}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Put text in quotes, and a Windows path in 'single quotes'."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None
    try:
        values = _plain_keys(values)
        if "task" in values:
            if "tasks" in values:
                raise InputError("give task or tasks, not both.")
            values["tasks"] = values.pop("task")
        _anchor_paths(values, path.parent)
        values = parse_values({"name": path.stem, **values})
        what = Study(**values).what
        check_what(what)
        if not what.tasks and not what.variants and not what.runs_script():
            raise InputError('nothing to run. Add task = "detection-ssdlite", or [[variants]].')
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return values


def dump_study(study: Study) -> bytes:
    return msgspec.toml.encode(_present(study.values()))


def _present(values: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    present = {}
    for name, value in values.items():
        if isinstance(value, dict):
            present[name] = _present(value)
        elif value is not None:
            present[name] = value
    return present


def _plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Options may be written as their flags are, with hyphens."""
    plain = {key.replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise InputError("an option is given twice, with hyphens and with underscores. Keep one.")
    if isinstance(plain.get("slurm"), dict):
        plain["slurm"] = _plain_keys(plain["slurm"])
    return plain


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make the paths in `values` relative to the study's folder."""

    def anchor(value: Any) -> Any:
        if isinstance(value, str) and value:
            return os.path.join(folder, os.path.expanduser(value))
        return value

    def anchor_options(table: dict[str, Any], options: dict[str, Option]) -> None:
        for name in table:
            if name in options and options[name].path:
                table[name] = map_paths(table[name], anchor)

    anchor_options(values, options_of(*FLAT_GROUPS))
    if isinstance(values.get("slurm"), dict):
        anchor_options(values["slurm"], options_of(Scheduler))
    tasks = listed(values.get("tasks", []))
    values["tasks"] = [anchor(task) if is_user_file(str(task)) else task for task in tasks]
    if isinstance(values.get("python"), dict):
        for name, path in values["python"].items():
            # A bare name that is not beside the study is a command on PATH.
            if isinstance(path, str) and ("/" in path or os.path.exists(anchor(path))):
                values["python"][name] = anchor(path)


# --- From loose values (flags, a file's keys, keywords) to a checked Study, before any work.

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


# --- The options that name a user's training: --script, or --command.


def check_script_options(what: What) -> None:
    if what.script and what.command:
        raise InputError("--script FILE is short for --command -- python FILE. Give one of them.")
    if what.runs_script() and (what.tasks or what.variants):
        example = f"--script {what.script[0]} -- --epochs 1" if what.script else "--command -- python train.py"
        raise InputError(f"a script is measured alone. Its own arguments go after --, as in: {example}")
    for script in what.script:
        if not os.path.isfile(script):
            raise InputError(f"--script {script} does not exist. Check the path.")
    if what.script_args and not what.script:
        raise InputError("a script's arguments go with --script FILE. Add that, or leave them out.")
    # A Dataset or a task has one loader, so asking for the first is harmless.
    if (what.nth_loader or 1) > 1 and not what.runs_script():
        raise InputError("--nth-loader goes with --script or --command. Add one, or leave it out.")
    if what.apply:
        _check_apply(what, what.apply)


def _check_apply(what: What, file: str) -> None:
    if not what.runs_script() or len(what.script) > 1:
        raise InputError("--apply goes with one --script or --command, which it compares with itself. Give one.")
    if not os.path.isfile(file):
        raise InputError(f"--apply {file} does not exist. Write it with: tune --output {file}")
    if Path(file).suffix != ".py" or "." in Path(file).stem:
        raise InputError(f"--apply {file} cannot be imported. Give it a name such as faster.py.")


def applied_file(what: What) -> str | None:
    """A script may change the working directory."""
    return os.path.abspath(what.apply) if what.apply else None


def script_names(what: What) -> list[str]:
    """The name of each variant."""
    names = _own_names(what)
    return [names[0], f"{names[0]} + {os.path.basename(what.apply)}"] if what.apply else names


def _own_names(what: What) -> list[str]:
    if what.command:
        return [_command_name(what.command)]
    scripts = what.script
    files = [os.path.basename(script) for script in scripts]
    return distinct_names(files if len(set(files)) == len(set(scripts)) else scripts)


def _command_name(command: list[str]) -> str:
    """Its first .py file, or else its last module, or else its program."""
    files = [word for word in command if word.endswith(".py") and not any(map(str.isspace, word))]
    modules = [word for before, word in itertools.pairwise(command) if before == "-m"]
    return os.path.basename(next(iter(files + modules[-1:]), command[0]))


def refuse_file_of_script(what: What, output: str | None, option: str = "--output") -> None:
    """Such as its configuration, which may well be JSON."""
    if not output or not os.path.isfile(output):
        return
    for word in what.script + what.script_args + what.command + [what.apply or ""]:
        path = word.rpartition("=")[2]
        if os.path.isfile(path) and os.path.samefile(path, output):
            raise InputError(
                f"{option} {output} is a source file of the script's, and is never replaced. Name another."
            )


# --- From a study to one TaskSpec for each of its tasks.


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
