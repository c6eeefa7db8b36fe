"""Each command's arguments and its --help.

Most flags are options of a study. They are made from `options/schema.py`, for the commands that the table in
`options/commands.py` names. A command adds only its examples and its own few arguments here. Nothing heavy is imported,
so that --help starts at once.
"""

from __future__ import annotations

import argparse
import datetime
import os
import shlex
import typing
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .. import __version__
from ..options.commands import mark_of
from ..options.parse import Option, flag
from ..options.schema import FLAT_GROUPS, OptionGroup, Scheduler, Study, options_of
from ..runtime.model.names import DEFAULT_DECODED_LIMIT_GB, FORMAT_BY_SUFFIX, Also, Format, InputError, Tolerance
from ..runtime.model.tasks import KERNELS


@dataclass(frozen=True)
class Help:
    """The part of --help that is one command's own."""

    summary: str
    # Each command line, without the program's name, with what it does.
    examples: dict[str, str]
    # An option's help, where the schema's does not fit.
    options: dict[str, str] = field(default_factory=dict)


HELP = {
    "run": Help(
        summary="time pipelines (the default: the word may be left out)",
        examples={
            "detection-ssdlite --coco ~/coco": "torchvision's v1 and v2 transforms side by side",
            "--script train.py -- ~/photos": "your own DataLoader; the script's arguments follow --",
            "--command -- python -m train ~/photos": "the same, for anything that starts Python, such as torchrun",
            "mine.py --images ~/photos": "your own pipelines against each other",
            "mine.py --against HEAD --images ~/photos": "the working tree against a commit",
            "classification-simple --python old=envs/old --python new=envs/new": "one build against another",
        },
    ),
    "watch": Help(
        summary="say how long a real training run waits for data, and why",
        examples={"watch --batches 200 -- python train.py ~/photos": "the first 200 batches of a training"},
        options={"apply": "call this file's speed_up on the training loader, as tune has written it"},
    ),
    KERNELS: Help(
        summary="time each v2 transform alone, on each kind of input",
        examples={
            "kernels --only '*Flip'": "a table of times",
            "kernels --python old=envs/old --python new=envs/new --fail-on-regression": "what became slower",
        },
        options={
            "num_samples": "default 24; up to 96 between builds",
            "rounds": "the most times that each build gets fresh workers (default 24)",
            "audit_samples": "on how many samples the builds' outputs are compared (default 3)",
            "threshold": "the least change that counts (default 5)",
            "threads": "torch's threads (default 1)",
        },
    ),
    "tune": Help(
        summary="measure every fix for a slow loader, and write the faster code",
        examples={
            "tune -- python train.py ~/photos": "a training script's loader",
            "tune detection-ssdlite --coco ~/coco": "a built-in task",
        },
        options={
            "script": "a training script, whose training DataLoader is tuned; its own arguments go last, after --",
            "num_samples": "of a task or a list of steps: how many its loader has (default 400)",
            "target_keys": "what v2 builds for detection: default, all, or a list such as boxes,masks,labels",
            "threads": "torch's threads (default 1)",
        },
    ),
    "loader": Help(
        summary="measure what a real DataLoader delivers",
        examples={
            "loader --script train.py --workers 0,2 --target-rate 2000 -- ~/photos": "how many workers that rate needs"
        },
        options={
            "num_samples": "for the stages, and in an epoch unless the DataLoader is your own (default 256)",
            "python": "run the script in this interpreter, environment or wrapper script",
        },
    ),
    "profile": Help(
        summary="show why each step is slow",
        examples={
            "profile detection-ssdlite --variant 'Tensor, v2' --trace trace.json": "its operators, functions and memory"
        },
        options={
            "num_samples": "default 16",
            "python": "run in this interpreter, environment or wrapper script; repeat it to see builds side by side",
        },
    ),
    "list": Help(summary="show the built-in tasks, with their steps", examples={"list": "every task"}),
    "cache": Help(
        summary="pack a run's images into one sample file; or list or clear the cache",
        examples={
            "cache detection-ssdlite --coco ~/coco --output coco.samples": "one file to take to another machine",
            "cache --list": "what is cached, and where",
        },
        options={"seed": "of the draw (default 0)"},
    ),
    "report": Help(
        summary="render a saved result again",
        examples={"report run.json --output report.html": "one page with charts and pictures"},
    ),
    "compare": Help(
        summary="compare two saved results, of runs or of watch",
        examples={"compare old.json new.json --threshold 10": "the steps that changed by over 10%"},
        options={"threshold": "the least change that counts (default 5)"},
    ),
    "submit": Help(
        summary="split a run's samples into shards, and run those as a Slurm job array",
        examples={"submit detection-ssdlite --coco ~/coco --shards 4 --folder runs/ssdlite --time 30": "in four jobs"},
        options={"output": "with --wait: where to save the merged result (default: result.json in --folder)"},
    ),
    "status": Help(
        summary="show each shard of a submission", examples={"status runs/ssdlite": "pending, running, done or failed"}
    ),
    "merge": Help(
        summary="join shards into one result", examples={"merge runs/ssdlite --output merged.json": "and report it"}
    ),
}


def examples_of(topic: str) -> str:
    examples = HELP[topic].examples.items()
    return "examples:" + "".join(f"\n  # {what}\n  transforms-bench {command}" for command, what in examples)


# --- Each command's arguments.

_EXIT_STATUS = """exit status: 0 done, 1 a regression (with --fail-on-regression), 2 bad input,
  3 incomplete, or a gate that is not sure, 130 interrupted"""

_WHAT = "a built-in task (see list), your own pipelines (.py), or a study: a .toml file of options"

Parser = argparse.ArgumentParser


def _what(parser: Parser) -> None:
    parser.add_argument("what", nargs="*", metavar="WHAT", help=_WHAT)


def _report_file(parser: Parser) -> None:
    parser.add_argument("--output", metavar="FILE", help="write the report here; its ending sets the format")


def _run(parser: Parser) -> None:
    parser.add_argument("--version", action="version", version=f"transforms_bench {__version__}")
    _what(parser)


def _cache(parser: Parser) -> None:
    _what(parser)
    parser.add_argument("--output", metavar="FILE", help="also copy the sample file here, for --samples")
    actions = parser.add_mutually_exclusive_group()
    switch(actions, "--list", "show the cached files and their sizes")
    switch(actions, "--clear", "delete the cached files")


def _report(parser: Parser) -> None:
    parser.add_argument("result", metavar="RESULT", help="the .json file that a run saved")
    switch(parser, "--replay", "run the code that the result names, to make new pictures for the HTML report")
    _report_file(parser)


def _compare(parser: Parser) -> None:
    parser.add_argument("old", metavar="OLD", help="a saved result")
    parser.add_argument("new", metavar="NEW", help="a later one of the same study")
    for side in ("old", "new"):
        parser.add_argument(f"--{side}-build", metavar="NAME", help=f"use only this --python of {side.upper()}")
    _report_file(parser)


def _submit(parser: Parser) -> None:
    _what(parser)
    switch(parser, "--wait", "show progress, then merge and report")
    switch(parser, "--dry-run", "print the batch script, and submit nothing")


def _status(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --folder of a submission")


def _merge(parser: Parser) -> None:
    parser.add_argument("results", nargs="+", metavar="RESULT", help="the shards' results, or their folder")
    parser.add_argument("--output", metavar="FILE", required=True, help="where to save the merged result")


def _profile(parser: Parser) -> None:
    _what(parser)
    parser.add_argument("--variant", metavar="NAME", help="a variant's name or letter (default: all)")
    parser.add_argument("--sample", metavar="ID", help="replay this sample (default: 16 samples, or --num-samples)")
    parser.add_argument(
        "--pass",
        dest="pass_number",
        type=int,
        default=1,
        metavar="N",
        help="with --sample: the random draws of this pass over the samples",
    )
    parser.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens; one for each --python")
    _report_file(parser)


def _tune(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND...\n       %(prog)s WHAT... [options]"
    _what(parser)
    parser.add_argument(
        "--variant", metavar="NAME", help="a variant's name or letter (default: 'Tensor, v2' of a task; else all)"
    )
    tolerance = (
        "for --output: exact gives the same bits (the default); close allows each pixel 2 levels of 255 at the end; "
        "step allows 4 in each replaced step"
    )
    parser.add_argument("--tolerance", choices=tuple(Tolerance), default=Tolerance.EXACT, help=tolerance)
    also = f"for --output, change how images are read too: {','.join(Also)}"
    parser.add_argument("--also", metavar="LIST", action="append", help=also)
    parser.add_argument("--decoded-dir", metavar="DIR", help="for keep-decoded (default: decoded in --cache-dir)")
    limit = f"the most that keep-decoded keeps (default {DEFAULT_DECODED_LIMIT_GB})"
    parser.add_argument("--decoded-limit", metavar="GB", type=float, help=limit)
    parser.add_argument(
        "--output", metavar="FILE.py", help="also write here the file that --tolerance and --also select"
    )


def _watch(parser: Parser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.epilog = "exit status: the command's own, or 0 where --batches ended it"
    parser.add_argument(
        "--batches",
        type=int,
        metavar="N",
        help="end the run after N training batches, or before it would replace an older file",
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="anything that starts Python")


class Command(NamedTuple):
    """Where a command's code lies, and what adds its arguments that are no options of a study."""

    module: str
    add_arguments: Callable[[Parser], None]


COMMANDS = {
    "run": Command("commands", _run),
    "watch": Command("watch", _watch),
    "list": Command("commands", lambda parser: None),
    "cache": Command("commands", _cache),
    "report": Command("commands", _report),
    "compare": Command("commands", _compare),
    "submit": Command("commands", _submit),
    "status": Command("commands", _status),
    "merge": Command("commands", _merge),
    "loader": Command("commands", _what),
    "tune": Command("commands", _tune),
    "profile": Command("commands", _profile),
}


def make_parser(command: str, for_kernels: bool = False) -> Parser:
    """`kernels` is a task of `run`, but takes so few of its options that it has a help of its own."""
    topic = KERNELS if for_kernels else command
    parser = Parser(
        f"transforms-bench {topic}",
        description=f"{HELP[topic].summary}\n\n{examples_of(topic)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if topic == "run":
        commands = "".join(f"\n  {name:9}{one.summary}" for name, one in HELP.items())
        parser.prog = "transforms-bench"
        parser.usage = "%(prog)s WHAT... [options]\n       %(prog)s COMMAND ... (each has its own --help)"
        parser.description = (
            f"Time image pipelines, and find faster ones.\n\ncommands:{commands}\n\n{examples_of(topic)}"
        )
    if command == "run":
        parser.epilog = _EXIT_STATUS
    if for_kernels:
        parser.add_argument("what", nargs="*", help=argparse.SUPPRESS)
    else:
        COMMANDS[command].add_arguments(parser)
    add_options(parser, topic, HELP[topic])
    return parser


# --- From the study's options to flags, and back. A flag that is not given is None, so that a study's value stands.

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
    from ..options.study import resolve_study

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
    from ..options.study import script_names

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
