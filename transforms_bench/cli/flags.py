"""From parsed flags to a study."""

import datetime
import os
import shlex
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..model.errors import InputError
from ..study.file import resolve_study
from ..study.schema import FORMAT_BY_SUFFIX, Scheduler, Study


def study_from(arguments: Namespace, **overrides: Any) -> Study:
    given = {key: value for key, value in (vars(arguments) | overrides).items() if value is not None}
    options = {key: value for key, value in given.items() if key in Study.__struct_fields__}
    scheduler = {key: value for key, value in given.items() if key in Scheduler.__struct_fields__}
    if "python" in options:
        options["python"] = _interpreters(options["python"])
    if "sbatch" in scheduler:
        pairs = [option.lstrip("-").partition("=") for option in scheduler["sbatch"]]
        scheduler["sbatch"] = {name: value if equals else True for name, equals, value in pairs}
    study = resolve_study(arguments.what, {**options, "slurm": scheduler})
    check_result_name(study.output)
    return study


def _interpreters(settings: list[str]) -> dict[str, str]:
    interpreters = {}
    for setting in settings:
        name, _, path = setting.partition("=")
        if not name or not path:
            raise InputError(f"--python {setting}: give NAME=PATH, such as old=envs/old/bin/python.")
        if name in interpreters:
            raise InputError(f"--python: the name {name!r} is used twice. Give each interpreter its own.")
        interpreters[name] = path
    return interpreters


def check_result_name(output: str | None) -> None:
    if output and (format := FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), "json")) != "json":
        raise InputError(f"--output names the result, which is JSON. For a report, use: --format {format} > {output}")


def new_result_path(study: Study) -> str:
    name = study.name or Path(study.tasks[0]).stem
    plain = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)[:60]
    return os.path.join("results", f"{plain}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}.json")


def repeat_command(arguments: Namespace, study: Study) -> str:
    """The command without the flags that tie it to one file, and with the dataset that COCO_ROOT chose."""
    kept, words = [], iter(arguments.argv)
    for word in words:
        if word in ("--output", "--shard"):
            next(words, None)
        elif word.partition("=")[0] not in ("--output", "--shard", "--resume", "--overwrite"):
            kept.append(word)
    if study.coco and not arguments.coco and study.coco == os.environ.get("COCO_ROOT"):
        kept += ["--coco", study.coco]
    return shlex.join(["transforms-bench", *kept])
