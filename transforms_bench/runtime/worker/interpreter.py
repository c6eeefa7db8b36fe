"""A worker in the interpreter that --python names, or on one side of --against."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ...model.errors import InputError, reason
from ...model.interfaces import WorkerLost
from ...model.spec import TaskSpec, is_user_file
from .remote import START_LIMIT_S, TICK_S, RemoteRunner, build_title, describe_status, ticks
from .side import Side

_LOG_TAIL_BYTES = 500


def find_interpreter(name: str, path: str) -> str:
    """Links are not followed: a virtual environment's python is one."""
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        candidates = [os.path.join(path, inner) for inner in ("bin/python", "bin/python3", "python")]
    else:
        candidates = [path, shutil.which(path) or path]
    for candidate in filter(os.path.isfile, candidates):
        if not os.access(candidate, os.X_OK):
            raise InputError(f"--python {name}: {candidate} is not executable. Run chmod +x on it.")
        return os.path.abspath(candidate)
    raise InputError(f"--python {name}: no interpreter at {path}. Give a python, an environment's folder or a script.")


class InterpreterRunner(RemoteRunner):
    """Has another interpreter run `serve.py`."""

    def __init__(
        self, build: str, path: str, limit_s: float, side: Side | None, variables: dict[str, str] | None
    ) -> None:
        """`variables` are all of its environment, where that is not ours."""
        if sys.platform == "win32":
            raise InputError(
                "--python does not work on Windows. Use WSL, or run each build alone and `compare` the two results."
            )
        super().__init__(build, build_title(build, side), limit_s, side)
        self._executable = find_interpreter(build, path)
        self._variables = variables

    def select(self, spec: TaskSpec) -> Any:
        if self.side and is_user_file(spec.task):
            spec = replace(spec, task=self.side.moved(spec.task))
        return super().select(spec)

    def launch(self) -> None:
        """Returns at once, so that several workers import torch side by side."""
        self.stop()
        self._launched = time.monotonic()
        self._folder = self.new_folder()
        self._server = self.listen(self._folder, "socket")
        self._log = self.resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        program = str(Path(__file__).with_name("serve.py"))
        command = [self._executable, program, self._server.getsockname(), str(self.limit_s)]
        try:
            # In a session of its own, a Ctrl-C does not reach it, and a wrapper's children can be ended with it.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
                cwd=self.side.working_folder() if self.side else None,
                env=self._variables,
            )
        except OSError as error:
            raise InputError(
                f"{self.title}: cannot run {self._executable}: {reason(error)}. A script needs a #! line."
            ) from None
        self.resources.callback(self._kill)

    def connect(self) -> None:
        """Leaves the task for the worker to find once it has imported torch."""
        with self._starting():
            self.connection = self._accept()
            self._accept()  # The lifeline: the worker ends when it closes.
            shutil.rmtree(self._folder, ignore_errors=True)
            if self.spec:
                self.send(self.connection, "select", self.spec, True)

    def wait_ready(self) -> None:
        with self._starting():
            # One reply says that it has started; the next answers the task that `connect` left.
            self.reply(self.connection, START_LIMIT_S)
            if self.spec:
                self.reply(self.connection, START_LIMIT_S)
        self.start_up_s = time.monotonic() - self._launched

    def describe_death(self) -> str:
        status = self.wait_for_status()
        message = "the worker ended" if status is None else f"the worker {describe_status(status)}"
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - _LOG_TAIL_BYTES))
        if lines := self._log.read().decode(errors="replace").strip().splitlines():
            message += f"; its last output: {lines[-1]}"
        return message

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except WorkerLost as lost:
            remedy = 'If PATH is a script, it must run Python with the arguments it is given, as in: exec python "$@"'
            remedy = "Check that its imports work." if self.side else remedy
            raise InputError(f"{self.title}: {self._executable} did not start: {lost}\n{remedy}") from None

    def _accept(self) -> Connection:
        self._server.settimeout(TICK_S)
        for _ in ticks(START_LIMIT_S):
            ended = self.process.poll() is not None
            with contextlib.suppress(TimeoutError):
                return self.accept(self._server)
            if ended:
                raise self.died()
        raise self.lost(f"it did not connect within {START_LIMIT_S:g} s")

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
