"""Each command's arguments. Imports nothing heavy, so that --help starts at once."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

from .. import __version__
from ..model.enums import DEFAULT_DECODED_LIMIT_GB, Also, Tolerance
from ..model.tasks import KERNELS
from .flags import add_options, switch
from .help import HELP, examples_of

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
    "run": Command("measuring", _run),
    "watch": Command("watching", _watch),
    "list": Command("data", lambda parser: None),
    "cache": Command("data", _cache),
    "report": Command("saved", _report),
    "compare": Command("saved", _compare),
    "submit": Command("cluster", _submit),
    "status": Command("cluster", _status),
    "merge": Command("saved", _merge),
    "loader": Command("measuring", _what),
    "tune": Command("measuring", _tune),
    "profile": Command("measuring", _profile),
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
