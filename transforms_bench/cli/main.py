"""The entry point: parse, then import and call the one command that was asked for.

Bad input ends here as one line and status 2. A fault of ours ends as status 3, since Python's own 1 would read as a
regression in a gate.
"""

import importlib
import sys
import traceback
from argparse import ArgumentParser, Namespace

from ..runtime.model.names import InputError
from ..runtime.model.tasks import KERNELS
from .parsers import COMMANDS, make_parser

_MEASURING_COMMANDS = ("run", "loader", "profile", "submit", "tune")


def main(argv: list[str] | None = None) -> int:
    is_own_process = argv is None
    if argv is None:
        argv = sys.argv[1:]
    command, rest = _split_command(argv)
    parser = make_parser(command, for_kernels=command == "run" and rest[:1] == [KERNELS])
    if not argv:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if command == "tune" and "--" in rest and not _names_script(rest[: rest.index("--")]):
        rest.insert(rest.index("--"), "--command")
        argv = [command, *rest]
    arguments = _parse(parser, command, rest)
    vars(arguments).setdefault("argv", argv)
    # Only now, so that --help starts at once.
    from ..runtime.process import claim_process, importing_libraries
    from .output import Status, prepare_streams, say

    if is_own_process:
        claim_process()
    prepare_streams()
    try:
        with importing_libraries():
            module = importlib.import_module(f".{COMMANDS[command].module}", __package__)
        run_command = getattr(module, f"{command}_command")
        return int(run_command(arguments))
    except InputError as error:
        say(f"error: {error}")
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        return Status.INTERRUPTED
    except Exception:
        # Python's own status would be 1, which a gate reads as a regression.
        say(f"{traceback.format_exc()}error: this is a fault in transforms_bench. Please report it.")
        return Status.INCOMPLETE


def _parse(parser: ArgumentParser, command: str, words: list[str]) -> Namespace:
    """What follows -- belongs to --script or --command."""
    if command == "watch":
        return _parse_watch(parser, words)
    runs_script = _names_script(words)
    cut = words.index("--") if runs_script and "--" in words else len(words)
    own = words[:cut]
    passed_on = words[cut + 1 :]
    if "--command" in own and not passed_on:
        parser.error("--command takes the command after --, as in: --command -- python -m train")
    arguments = parser.parse_intermixed_args(own)
    if getattr(arguments, "option_command", None):
        arguments.option_command = passed_on
    else:
        arguments.option_script_args = passed_on or None
    if command in _MEASURING_COMMANDS and not arguments.what and not runs_script:
        parser.error("name what to measure: a task, a .py or .toml file, --script FILE, or --command -- COMMAND")
    return arguments


def _names_script(words: list[str]) -> bool:
    return any(word.partition("=")[0] in ("--script", "--command") for word in words)


def _parse_watch(parser: ArgumentParser, words: list[str]) -> Namespace:
    """As with `time`, the command begins at the first word that is no option of ours."""
    arguments = parser.parse_args(words)
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        parser.error("give the command that trains, as in: watch -- python train.py")
    arguments.option_command = command
    arguments.argv = ["watch", *words[: len(words) - len(arguments.words)], "--", *command]
    return arguments


def _split_command(argv: list[str]) -> tuple[str, list[str]]:
    """The command and its arguments. The word `run` may be left out."""
    if argv and argv[0] in COMMANDS:
        return argv[0], argv[1:]
    return "run", argv
