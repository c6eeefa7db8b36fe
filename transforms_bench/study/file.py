"""Studies in TOML, and how flags override them."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from ..model.errors import InputError, reason
from ..model.spec import is_user_file
from .option import Option, listed, map_paths
from .schema import FLAT_GROUPS, SOURCE_FIELDS, Scheduler, Study, options_of
from .validate import check_what, make_study, parse_values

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
