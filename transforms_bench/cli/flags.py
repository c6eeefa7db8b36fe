"""From the study's options to flags, and back. A flag that is not given is None, so that a study's value stands."""

import datetime
import os
import shlex
import typing
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import msgspec

from ..model.enums import FORMAT_BY_SUFFIX, Format
from ..model.errors import InputError
from ..study.option import Option, flag
from ..study.schema import FLAT_GROUPS, Scheduler, Study, options_of
from .help import Help


def switch(group: Any, flag: str, help: str) -> None:
    group.add_argument(flag, action="store_true", default=None, help=help)


def add_options(parser: ArgumentParser, command: str, own: Help) -> None:
    for group in (*FLAT_GROUPS, Scheduler):
        section = parser.add_argument_group(group.title)
        for name, default in msgspec.structs.asdict(group()).items():
            option = options_of(group)[name]
            if option.help and command in (option.commands or group.commands).split():
                settings = _settings(option, group.__annotations__[name].__origin__, default)
                settings["help"] = SUPPRESS if name in own.hidden else own.options.get(name, settings["help"])
                section.add_argument(*option.flags or [flag(name)], dest=f"option_{name}", default=None, **settings)


def _settings(option: Option, kind: Any, default: Any) -> dict[str, Any]:
    if (types := typing.get_args(kind) or (kind,)) == (bool,):
        return {"action": "store_true", "help": option.help}
    spelled = ",".join(map(str, default)) if isinstance(default, list) else default
    spelled = f"{spelled:g}" if isinstance(spelled, float) else spelled
    help = option.help + (f" (default {spelled})" if spelled not in (None, "", {}) else "")
    if option.choices:
        return {"help": help, "type": str.lower, "choices": option.choices}
    number = next((kind for kind in (int, float) if kind in types and not option.parse), None)
    kind = percent if option.metavar == "PERCENT" else number
    action = "append" if option.repeatable else "store"
    return {"help": help, "metavar": option.metavar or "VALUE", "type": kind, "action": action}


def given_options(arguments: Namespace) -> dict[str, Any]:
    flags = {key.removeprefix("option_"): value for key, value in vars(arguments).items() if key.startswith("option_")}
    given = {name: value for name, value in flags.items() if value is not None}
    slurm = {name: given.pop(name) for name in options_of(Scheduler) if name in given}
    return given | ({"slurm": slurm} if slurm else {})


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def study_from(arguments: Namespace) -> Study:
    from ..study.file import resolve_study  # Here, so that --help starts at once.

    study = resolve_study(arguments.what, given_options(arguments))
    check_result_name(study.saving.output)
    return study


def check_result_name(output: str | None) -> None:
    if output and (format := FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), Format.JSON)) != Format.JSON:
        raise InputError(f"--output names the result, which is JSON. For a report, use: --format {format} > {output}")


def new_result_path(study: Study) -> str:
    name = study.what.name or Path(study.what.script or study.what.tasks[0]).stem
    plain = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)[:60]
    return os.path.join("results", f"{plain}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}.json")


def repeat_command(arguments: Namespace, study: Study) -> str:
    """The command without the flags that tie it to one file, and with the dataset that COCO_ROOT chose."""
    kept = []
    words = iter(arguments.argv)
    for word in words:
        if word == "--":
            kept += [word, *words]
        elif word in ("--output", "--shard"):
            next(words, None)
        elif word.partition("=")[0] not in ("--output", "--shard", "--resume", "--overwrite"):
            kept.append(word)
    if (coco := study.data.coco) and "coco" not in given_options(arguments) and coco == os.environ.get("COCO_ROOT"):
        kept += ["--coco", coco]
    return shlex.join(["transforms-bench", *kept])
