"""The command that starts a user's training, and the processes that it leaves.

Our code reaches each Python of the command through a folder on PYTHONPATH, whose sitecustomize installs the hook. So
any launcher works, and the script needs no change. `--script`, `--command` and `watch` all start and end their commands
with these parts.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from ..options.schema import Study
from ..options.study import applied_file, script_names
from ..runtime.against import Side
from ..runtime.hook.settings import HOOK_VARIABLE, STARTUP_FOLDER, HookSettings
from ..runtime.model.files import glimpse
from ..runtime.model.names import InputError, reason
from .workers import build_title, find_interpreter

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

    def on(self, side: Side) -> TrainingCommand:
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


# --- The processes of a user's command, however far they have moved from it.

_LONGEST_DYING_S = 5
_DYING_TICK_S = 0.01


class CommandProcesses:
    """The command, its descendants, and whatever has its mark in the environment, as a daemon does."""

    def __init__(self, command_id: int, mark: str) -> None:
        self._mark = mark
        self._roots: list[psutil.Process] = []
        self._groups = {command_id}
        self.add(command_id)

    def add(self, process_id: int) -> None:
        """With its descendants, and with its group if it leads one. A launcher gives each rank a group of its own."""
        with contextlib.suppress(psutil.Error, OSError):
            self._roots.append(psutil.Process(process_id))
            if os.getpgid(process_id) == process_id:
                self._groups.add(process_id)

    def with_torch(self) -> psutil.Process | None:
        """One that has loaded torch, where the system tells that."""
        for process in _with_descendants(self._roots):
            with contextlib.suppress(OSError), open(f"/proc/{process.pid}/maps", "rb") as maps:
                if b"/libtorch_python." in maps.read():
                    return process
        return None

    def end(self) -> None:
        """All are frozen first, so that none sees another die, and runs a handler or a `finally` block on that."""
        found: set[psutil.Process] = set()
        frozen: set[psutil.Process] = set()
        try:
            while new := _with_descendants([*self._roots, *self._strays()]) - found:
                found |= new
                running = {process for process in new if not _cleans_up(process)}
                frozen |= running
                _send(running, signal.SIGSTOP)
        finally:
            _send(frozen, signal.SIGKILL)
        deadline = time.monotonic() + _LONGEST_DYING_S
        while any(map(_is_alive, found)) and time.monotonic() < deadline:
            time.sleep(_DYING_TICK_S)
        _send(found - frozen, signal.SIGKILL)

    def _strays(self) -> list[psutil.Process]:
        """Those whose parent has ended are nobody's descendants."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) in self._groups or self._mark in "".join(process.environ().values()):
                    found.append(process)
        return found


def _with_descendants(roots: list[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for root in roots:
        if root not in found:
            with contextlib.suppress(psutil.Error):
                found |= {root, *root.children(recursive=True)}
    return found


def _cleans_up(process: psutil.Process) -> bool:
    """Such a helper acts once the others are gone, and then ends by itself.

    Python's and torch's free shared memory. The one that srun forks ends the job step on all nodes.
    """
    with contextlib.suppress(psutil.Error):
        parent = process.parent()
        if parent and process.name() == parent.name() == "srun":
            return True
        command = " ".join(process.cmdline())
        return "from multiprocessing.resource_tracker import main" in command or "torch_shm_manager" in command
    return False


def _send(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def is_running(process_id: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return _is_alive(psutil.Process(process_id))
    return False


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
