"""From the study's options to flags, and back. A flag that is not given is None, so that a study's value stands."""

import datetime
import os
import shlex
import typing
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from ..model.enums import FORMAT_BY_SUFFIX, Format
from ..model.errors import InputError
from ..study.commands import mark_of
from ..study.option import Option, flag
from ..study.schema import FLAT_GROUPS, OptionGroup, Scheduler, Study, options_of
from ..study.scripts import script_names
from .help import Help

# In the parsed arguments, this sets a study's options apart from a command's own.
_PREFIX = "option_"
_LONGEST_RESULT_NAME = 60
_FIRST_FOR_SUBMIT = ("shards", "folder", "partition", "time")


def switch(group: Any, flag: str, help: str) -> None:
    group.add_argument(flag, action="store_true", default=None, help=help)


def add_options(parser: ArgumentParser, topic: str, own: Help) -> None:
    """A refused option has a hidden flag, so that the refusal can say why."""
    first = parser.add_argument_group("most often needed")
    groups: list[type[OptionGroup]] = [*FLAT_GROUPS, Scheduler] if topic == "submit" else [*FLAT_GROUPS]
    for group in groups:
        section = parser.add_argument_group(group.title)
        for name, default in msgspec.structs.asdict(group()).items():
            option = options_of(group)[name]
            mark = ("F" if name in _FIRST_FOR_SUBMIT else "f") if group is Scheduler else mark_of(name, topic)
            if not option.help or mark == ".":
                continue
            settings = _settings(option, group.__annotations__[name].__origin__, default)
            settings["help"] = SUPPRESS if mark == "x" else own.options.get(name, settings["help"])
            place = first if mark == "F" else section
            place.add_argument(option.flag or flag(name), dest=_PREFIX + name, default=None, **settings)


def _settings(option: Option, annotation: Any, default: Any) -> dict[str, Any]:
    """The keywords for add_argument."""
    types = typing.get_args(annotation) or (annotation,)
    if types == (bool,) or option.follows_dashes:
        return {"action": "store_true", "help": option.help}
    help = option.help
    if default_text := _default_as_text(default):
        help += f" (default {default_text})"
    if option.choices:
        return {"help": help, "type": str.lower, "choices": option.choices}
    return {
        "help": help,
        "metavar": option.metavar or "VALUE",
        "type": _converter(option, types),
        "action": "append" if option.repeatable else "store",
    }


def _default_as_text(default: Any) -> str:
    if default is None or default == {}:
        return ""
    if isinstance(default, list):
        return ",".join(map(str, default))
    if isinstance(default, float):
        return f"{default:g}"
    return str(default)


def _converter(option: Option, types: tuple[Any, ...]) -> Callable[[str], Any] | None:
    """None leaves the text as it is."""
    if option.metavar == "PERCENT":
        return percent
    if option.parse:
        return None
    for number in (int, float):
        if number in types:
            return number
    return None


def given_options(arguments: Namespace) -> dict[str, Any]:
    given = {}
    for key, value in vars(arguments).items():
        if key.startswith(_PREFIX) and value is not None:
            given[key.removeprefix(_PREFIX)] = value
    slurm = {name: given.pop(name) for name in options_of(Scheduler) if name in given}
    if slurm:
        given["slurm"] = slurm
    return given


def percent(text: str) -> float:
    return float(text.removesuffix("%"))


def study_from(arguments: Namespace, command: str = "run") -> Study:
    from ..study.file import resolve_study  # Here, so that --help starts at once.

    study = resolve_study(arguments.what, given_options(arguments), command)
    check_result_name(study.saving.output)
    return study


def check_result_name(output: str | None) -> None:
    if not output:
        return
    format = FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), Format.JSON)
    if format != Format.JSON:
        raise InputError(f"--output names the result, which is JSON. For a report, use: --format {format} > {output}")


def new_result_path(study: Study) -> str:
    name = study.what.name or Path((study.what.tasks or script_names(study.what))[0]).stem
    plain = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)
    now = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    unique = os.urandom(2).hex()
    return os.path.join("results", f"{plain[:_LONGEST_RESULT_NAME]}-{now}-{unique}.json")


def repeat_command(arguments: Namespace, study: Study) -> str:
    """The command without the flags that tie it to one file, and with the dataset that COCO_ROOT chose."""
    kept = []
    words = iter(arguments.argv)
    for word in words:
        if word == "--":
            kept += [word, *words]
        elif word in ("--output", "--shard"):
            next(words, None)  # Its value.
        elif word.partition("=")[0] not in ("--output", "--shard", "--resume", "--overwrite"):
            kept.append(word)
    coco = study.data.coco
    if coco and "coco" not in given_options(arguments) and coco == os.environ.get("COCO_ROOT"):
        kept += ["--coco", coco]
    return shlex.join(["transforms-bench", *kept])
