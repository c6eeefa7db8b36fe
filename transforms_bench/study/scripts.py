"""The options that name a user's training: --script, or --command."""

import itertools
import os
from pathlib import Path

from ..model.errors import InputError
from ..model.ids import distinct_names
from .schema import What


def check_script_options(what: What) -> None:
    if what.script and what.command:
        raise InputError("--script FILE is short for --command -- python FILE. Give one of them.")
    if what.runs_script() and (what.tasks or what.variants):
        example = f"--script {what.script[0]} -- --epochs 1" if what.script else "--command -- python train.py"
        raise InputError(f"a script is measured alone. Its own arguments go after --, as in: {example}")
    for script in what.script:
        if not os.path.isfile(script):
            raise InputError(f"--script {script} does not exist. Check the path.")
    if what.script_args and not what.script:
        raise InputError("a script's arguments go with --script FILE. Add that, or leave them out.")
    # A Dataset or a task has one loader, so asking for the first is harmless.
    if (what.nth_loader or 1) > 1 and not what.runs_script():
        raise InputError("--nth-loader goes with --script or --command. Add one, or leave it out.")
    if what.apply:
        _check_apply(what, what.apply)


def _check_apply(what: What, file: str) -> None:
    if not what.runs_script() or len(what.script) > 1:
        raise InputError("--apply goes with one --script or --command, which it compares with itself. Give one.")
    if not os.path.isfile(file):
        raise InputError(f"--apply {file} does not exist. Write it with: tune --output {file}")
    if Path(file).suffix != ".py" or "." in Path(file).stem:
        raise InputError(f"--apply {file} cannot be imported. Give it a name such as faster.py.")


def applied_file(what: What) -> str | None:
    """A script may change the working directory."""
    return os.path.abspath(what.apply) if what.apply else None


def script_names(what: What) -> list[str]:
    """The name of each variant."""
    names = _own_names(what)
    return [names[0], f"{names[0]} + {os.path.basename(what.apply)}"] if what.apply else names


def _own_names(what: What) -> list[str]:
    if what.command:
        return [_command_name(what.command)]
    scripts = what.script
    files = [os.path.basename(script) for script in scripts]
    return distinct_names(files if len(set(files)) == len(set(scripts)) else scripts)


def _command_name(command: list[str]) -> str:
    """Its first .py file, or else its last module, or else its program."""
    files = [word for word in command if word.endswith(".py") and not any(map(str.isspace, word))]
    modules = [word for before, word in itertools.pairwise(command) if before == "-m"]
    return os.path.basename(next(iter(files + modules[-1:]), command[0]))


def refuse_file_of_script(what: What, output: str | None, option: str = "--output") -> None:
    """Such as its configuration, which may well be JSON."""
    if not output or not os.path.isfile(output):
        return
    for word in what.script + what.script_args + what.command + [what.apply or ""]:
        path = word.rpartition("=")[2]
        if os.path.isfile(path) and os.path.samefile(path, output):
            raise InputError(
                f"{option} {output} is a source file of the script's, and is never replaced. Name another."
            )
