"""From the study's options to flags, and back. A flag that is not given is None, so that a study's value stands."""

import argparse
import typing
from typing import Any

import msgspec

from ..study.option import Option, flag
from ..study.schema import FLAT_GROUPS, Scheduler, options_of


def switch(group: Any, flag: str, help: str) -> None:
    group.add_argument(flag, action="store_true", default=None, help=help)


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    for group in (*FLAT_GROUPS, Scheduler):
        section, types = parser.add_argument_group(group.title), typing.get_type_hints(group)
        for name, default in msgspec.structs.asdict(group()).items():
            option = options_of(group)[name]
            if option.help and command in (option.commands or group.commands).split():
                settings = _settings(option, typing.get_args(types[name]) or (types[name],), default)
                section.add_argument(*option.flags or [flag(name)], dest=f"option_{name}", default=None, **settings)


def _settings(option: Option, types: tuple[Any, ...], default: Any) -> dict[str, Any]:
    if types == (bool,):
        return {"action": "store_true", "help": option.help}
    spelled = ",".join(map(str, default)) if isinstance(default, list) else default
    help = option.help + (f" (default {spelled})" if spelled not in (None, "", {}) else "")
    if option.choices:
        return {"help": help, "type": str.lower, "choices": option.choices}
    number = next((kind for kind in (int, float) if kind in types and not option.parse), None)
    return {
        "help": help,
        "metavar": option.metavar or "VALUE",
        "type": percent if option.metavar == "PERCENT" else number,
        "action": "append" if option.repeatable else "store",
    }


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {key.removeprefix("option_"): value for key, value in vars(arguments).items() if key.startswith("option_")}
    given = {name: value for name, value in flags.items() if value is not None}
    slurm = {name: given.pop(name) for name in options_of(Scheduler) if name in given}
    return given | ({"slurm": slurm} if slurm else {})


def percent(text: str) -> float:
    return float(text.removesuffix("%"))
