"""The command that starts a user's training, and the environment that brings the hook into it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ...model.errors import InputError, reason
from ...model.files import glimpse
from ...runtime.attach.channel import HOOK_VARIABLE, STARTUP_FOLDER, HookSettings
from ...runtime.worker.interpreter import find_interpreter
from ...runtime.worker.remote import build_title
from ...runtime.worker.side import Side
from ...study.schema import Study
from ...study.scripts import applied_file, script_names

_PYTHON = re.compile(r"python[\d.]*t?")
# With -I and -E, Python ignores PYTHONPATH. With -S, it imports no sitecustomize.
_IGNORES_HOOK = re.compile(r"-[bBdiOPqsuvx]*([IES])")


@dataclass
class TrainingCommand:
    """One script or command, in one environment."""

    # Of its variant.
    name: str
    words: list[str]
    # The file of --script; None for --command.
    script: str | None
    # The name of its --python, and that environment's programs.
    build: str | None = None
    programs_folder: str | None = None
    # The file whose speed_up is called on its loader.
    apply: str | None = None
    side: Side | None = None

    @property
    def title(self) -> str:
        option = f"--script {self.script}" if self.script else f"--command ({self.name})"
        if self.apply and self.script:
            option += f" with --apply {os.path.basename(self.apply)}"
        return f"{option} with {build_title(self.build, self.side)}" if self.build else option

    def lacks_arguments(self) -> bool:
        return self.script is not None and self.words[-1] == self.script

    def environment(self, settings: HookSettings) -> dict[str, str]:
        of_side = self.side.variables() if self.side else {}
        return hooked_environment({HOOK_VARIABLE: settings.encode(), **of_side}, self.programs_folder)

    def on(self, side: Side) -> "TrainingCommand":
        """A relative path needs no change, since each side has its own working folder."""

        def moved(word: str) -> str:
            option, equals, path = word.rpartition("=")
            return option + equals + side.moved(path) if os.path.isabs(path) and os.path.exists(path) else word

        return replace(self, words=list(map(moved, self.words)), script=self.script and moved(self.script), side=side)


def hooked_environment(settings: dict[str, str], programs_folder: str | None = None) -> dict[str, str]:
    environment = {**os.environ, **settings}
    for name, first in (("PYTHONPATH", STARTUP_FOLDER), ("PATH", programs_folder)):
        if first:
            environment[name] = os.pathsep.join(filter(None, [first, environment.get(name)]))
    return environment


def cannot_run(title: str, program: str, error: OSError) -> InputError:
    return InputError(
        f"{title}: cannot run {program}: {reason(error)}. Give the command as in a shell, but without its quotes, "
        "variables and redirections."
    )


def commands_of(study: Study, sides: dict[str, Side]) -> list[TrainingCommand]:
    if os.name != "posix":
        raise InputError("--script and --command need Linux or macOS. Pass your DataLoader to run() from Python.")
    what = study.what
    # Without --python, a command finds its programs as it would in a shell.
    is_named = bool(study.process.python)
    builds = study.process.builds()
    pythons = {build: find_interpreter(build, path) if is_named else None for build, path in builds.items()}
    commands = []
    for build, python in pythons.items() or [(None, None)]:
        folder = os.path.dirname(python) if python else None
        names = script_names(what)
        if what.command:
            commands.append(TrainingCommand(names[0], _words_in(what.command, python), None, build, folder))
        for name, script in zip(names, what.script, strict=False):
            words = [python or sys.executable, script, *what.script_args]
            commands.append(TrainingCommand(name, words, script, build, folder))
        if what.apply:
            commands.append(replace(commands[-1], name=names[-1], apply=applied_file(what)))
    for command in commands:
        refuse_options_that_ignore_hook(command.title, command.words)
    return [command.on(sides[str(command.build)]) for command in commands] if sides else commands


def _is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def _words_in(command: list[str], python: str | None) -> list[str]:
    """The command as it runs in the environment of --python."""
    program, *arguments = command
    if python is None:
        return command
    if _is_python(program):
        return [python, *arguments]
    if not _is_python(python):
        raise InputError(f"--python names a wrapper, which can only stand in for python. Have {program} call it.")
    if own := shutil.which(os.path.basename(program), path=os.path.dirname(python)):
        return [own, *arguments]
    first_line, _, _ = glimpse(Path(shutil.which(program) or program)).partition(b"\n")
    if first_line.startswith(b"#!") and b"python" in first_line and b"/env " not in first_line:
        raise InputError(f"--python: {program} is not installed beside {python}. Install it there.")
    return command


def refuse_options_that_ignore_hook(title: str, command: list[str]) -> None:
    program, *arguments = command
    words = iter(arguments if _is_python(program) else [])
    for word in words:
        if not word.startswith("-") or word[:2] in ("-c", "-m"):
            return
        if word in ("-W", "-X"):
            next(words, None)  # Its value.
        elif found := _IGNORES_HOOK.match(word):
            raise InputError(
                f"{title}: with -{found[1]}, Python ignores the environment, through which the hook reaches "
                f"it. Leave -{found[1]} out."
            )
