"""What is known of one option, and the parsers of the forms in which users write values.

A flag gives text, a study gives TOML, and a program gives any object. Each parser takes all three, and gives one plain
value or an error with a remedy.
"""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from ..runtime.model.names import DTYPES, LARGEST_SIDE, MEMORY_LAYOUTS, TARGET_KEYS, InputError, suggest

MOST_SWEEP_POINTS = 256
MOST_SHARDS = 10_000
# An image is kept in each size of a sweep at once.
_MOST_SWEEP_PIXELS = 200_000_000
# Of threads or workers.
_LARGEST_COUNT = 1024
# int() refuses a text of thousands of digits.
_MOST_DIGITS = 9
_INT64_LIMIT = 2**63


class Option(msgspec.Struct, frozen=True):
    """One option's help, limits and parser."""

    # An option without help has no flag.
    help: str = ""
    metavar: str | None = None
    # Where that is not its name with hyphens.
    flag: str = ""
    repeatable: bool = False
    # Its flag takes no value, since that is all which follows --.
    follows_dashes: bool = False
    # From the ways in which users write it to its type. It raises InputError.
    parse: Callable[[Any], Any] | None = None
    choices: tuple[str, ...] = ()
    least: float | None = None
    most: int | None = None
    positive: bool = False
    # In a study, it is relative to that file.
    path: bool = False
    # Two runs that differ in it do not measure the same thing.
    measured: bool = False


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_keys(keys: Iterable[str], valid: Iterable[str], what: str) -> None:
    valid = list(valid)
    for key in keys:
        if key not in valid:
            raise InputError(f"unknown {what} {key!r}. {suggest(key, valid)}")


def check_number(option: str, value: float, least: float) -> None:
    if not least <= value < _INT64_LIMIT:
        raise InputError(f"{option} {value}: give a finite number of at least {least:g}.")


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def map_paths(value: Any, change: Callable[[str], str]) -> Any:
    """Of one path or a list of them. What is no path stays, for the check of its type to refuse."""
    if isinstance(value, list | tuple):
        return [map_paths(one, change) for one in value]
    return change(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def words(value: Any) -> list[str]:
    found = []
    for item in listed(value):
        found += re.split(r"[,\s]+", str(item))
    return [word for word in found if word]


def some_of(option: str, valid: tuple[str, ...], ordered: bool = True) -> Callable[[Any], list[str]]:
    """In the order of `valid`, or else as given."""

    def parse(value: Any) -> list[str]:
        names = {name.lower(): name for name in valid}
        for word in words(value):
            if word.lower() not in names:
                raise InputError(f"{option}: unknown value {word!r}. Choose from: {', '.join(valid)}.")
        given = list(dict.fromkeys(names[word.lower()] for word in words(value)))
        return sorted(given, key=valid.index) if ordered else given

    return parse


def counts(option: str, least: int) -> Callable[[Any], list[int]]:
    def is_count(word: str) -> bool:
        return word.isdecimal() and least <= int(word[:_MOST_DIGITS]) <= _LARGEST_COUNT

    def parse(value: Any) -> list[int]:
        found = words(value)
        if not found or not all(map(is_count, found)):
            example = f"{least},{least + 1},4"
            raise InputError(
                f"{option} {','.join(found)}: give a count from {least} to {_LARGEST_COUNT}, or several: {example}."
            )
        return list(dict.fromkeys(map(int, found)))

    return parse


def target_key_settings(value: Any) -> list[str]:
    settings = listed(value)
    if settings and all(setting in TARGET_KEYS for setting in settings):
        settings = [settings]
    chosen: dict[frozenset[str], str] = {}
    for setting in settings:
        keys = list(dict.fromkeys(word.lower() for word in words(setting)))
        if keys not in (["default"], ["all"]):
            valid = f"Give default, all, or a list of: {', '.join(TARGET_KEYS)}."
            if unknown := [key for key in keys if key not in TARGET_KEYS]:
                raise InputError(f"--target-keys: unknown key {unknown[0]!r}. {valid}")
            if missing := [key for key in ("boxes", "labels") if key not in keys]:
                raise InputError(f"--target-keys {','.join(keys)}: the steps need {' and '.join(missing)}. {valid}")
        chosen.setdefault(frozenset(keys), ",".join(keys))
    return list(chosen.values())


def texts(value: Any) -> list[str]:
    return [str(item) for item in listed(value)]


def command_words(value: Any) -> list[str]:
    try:
        return shlex.split(value) if isinstance(value, str) else texts(value)
    except ValueError as error:
        raise InputError(f"command {value}: {error}. Give its words as a list.") from None


def worker_counts(value: Any) -> list[int]:
    parse = counts("--workers", least=0)
    return sorted(parse(value))


def setup_steps(value: Any) -> list[Any]:
    if not all(isinstance(step, str | dict) for step in listed(value)):
        raise InputError('setup takes names, as in ["ToImage"]. For your own objects, use transforms_bench.untimed().')
    return listed(value)


def sweep_axes(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    axes: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            # TOML reads an unquoted Resize.size as a table.
            axes |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            axes[key] = value
    for axis, values in axes.items():
        _check_axis(axis, values)
    # From Python they may be tuples, where a file or a worker has lists.
    if "image_size" in axes:
        axes["image_size"] = [list(size) if isinstance(size, tuple) else size for size in axes["image_size"]]
    points = math.prod(map(len, axes.values()))
    if points > MOST_SWEEP_POINTS:
        raise InputError(f"the sweep has {points:,} points, past the limit of {MOST_SWEEP_POINTS}. Give fewer values.")
    if sum(map(_pixels, axes.get("image_size", []))) > _MOST_SWEEP_PIXELS:
        raise InputError(
            f"sweep image_size: together past the limit of {_MOST_SWEEP_PIXELS:,} pixels. Give fewer sizes."
        )
    return axes


def _check_axis(axis: str, values: Any) -> None:
    if "." not in axis:
        check_keys([axis], ("image_size", "dtype", "memory_layout", "threads", "TRANSFORM.ARGUMENT"), "sweep")
    if not isinstance(values, list | tuple) or not values or _has_repeats(values):
        raise InputError(f"sweep {axis}: give a list of values, each once.")
    if axis == "memory_layout":
        check_keys(map(str, values), MEMORY_LAYOUTS, "memory_layout")
    if axis == "dtype":
        check_keys(map(str, values), DTYPES, "dtype")
    if axis == "image_size" and not all(map(_is_size, values)):
        raise InputError(f"sweep image_size: give each as a side or as [height, width], 1 to {LARGEST_SIDE}.")


def _has_repeats(values: Sequence[Any]) -> bool:
    # By repr, since a value may be a list.
    return len(set(map(repr, values))) < len(values)


def _pixels(size: Any) -> int:
    """Of a square's side, or of [height, width]."""
    sides = listed(size)
    return int(sides[0] * sides[-1])


def _is_size(value: Any) -> bool:
    sides = listed(value)
    return len(sides) in (1, 2) and all(type(side) is int and 1 <= side <= LARGEST_SIDE for side in sides)


def interpreters(value: Any) -> dict[str, str]:
    if isinstance(value, dict):
        return {name: str(path) for name, path in value.items()}
    found: dict[str, str] = {}
    for setting in listed(value):
        name, _, path = str(setting).partition("=")
        if not name or not path:
            raise InputError(f"--python {setting}: give NAME=PATH, such as old=envs/old/bin/python.")
        if name in found:
            raise InputError(f"--python: the name {name!r} is used twice. Give each interpreter its own.")
        found[name] = path
    return found


def sbatch_options(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    options: dict[str, str | bool] = {}
    for option in value:
        name, equals, setting = str(option).lstrip("-").partition("=")
        options[name] = setting if equals else True
    return options


def shard(value: Any) -> Any:
    match = re.fullmatch(r"(?P<index>[0-9]{1,9})/(?P<count>[0-9]{1,9})", str(value))
    if not match or int(match["index"]) >= int(match["count"]):
        raise InputError(f"--shard {value}: give I/N with I from 0 to N-1, such as 0/4.")
    if int(match["count"]) > MOST_SHARDS:
        raise InputError(f"--shard {value} is past the limit of {MOST_SHARDS:,} shards. Use fewer.")
    return value
