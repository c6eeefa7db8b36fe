"""From parsed flags to a study."""

import datetime
import os
import shlex
import uuid
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..model.enums import FORMAT_BY_SUFFIX, Format
from ..model.errors import InputError
from ..study.file import resolve_study
from ..study.schema import Study
from ..study.validate import parse_values
from .options import given_options


def study_from(arguments: Namespace, **overrides: Any) -> Study:
    study = resolve_study(arguments.what, given_options(arguments) | overrides)
    check_result_name(study.saving.output)
    return study


def flags_over(study: Study, arguments: Namespace) -> Study:
    """For a command that reads no study file."""
    return study.replace(**parse_values(given_options(arguments)))


def check_result_name(output: str | None) -> None:
    if output and (format := FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), Format.JSON)) != Format.JSON:
        raise InputError(f"--output names the result, which is JSON. For a report, use: --format {format} > {output}")


def new_result_path(study: Study) -> str:
    name = study.what.name or Path(study.what.tasks[0]).stem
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
    if (coco := study.data.coco) and "coco" not in given_options(arguments) and coco == os.environ.get("COCO_ROOT"):
        kept += ["--coco", coco]
    return shlex.join(["transforms-bench", *kept])
