"""A LocalRunner in another interpreter, behind the same methods."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ...model.errors import InputError, reason
from ...model.interfaces import StepFailed, WorkerLost
from ...model.spec import Spec
from . import wire
from .cores import core_for

_TICK_S = 0.5
_START_LIMIT_S = 600.0
# The worker's own alarm names the step; this much later the main process gives up on native code.
_GRACE_S = 3.0
# A socket refuses a far longer timeout.
_LONGEST_WAIT_S = 1e8
_EXIT_WAIT_S = 2
_LOG_TAIL_BYTES = 500
# A socket's path has room for about 100 bytes.
_LONGEST_TEMPORARY_FOLDER = 60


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


class RemoteRunner:
    """Starts a worker in another interpreter, and passes each call on to the LocalRunner there."""

    def __init__(self, name: str, path: str, limit_s: float) -> None:
        self.name = name
        self._executable = find_interpreter(name, path)
        self._limit_s = limit_s
        self._resources = contextlib.ExitStack()
        self._spec: Spec | None = None

    def launch(self) -> None:
        """Returns at once, so that several workers import torch side by side. See `start`."""
        self.stop()
        self._launched = time.monotonic()
        parent = None if len(tempfile.gettempdir()) < _LONGEST_TEMPORARY_FOLDER else "/tmp"
        self._folder = self._resources.enter_context(tempfile.TemporaryDirectory(dir=parent))
        address = os.path.join(self._folder, "socket")
        self._server = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        self._server.bind(address)
        self._server.listen()
        self._log = self._resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        command = [self._executable, str(Path(__file__).with_name("serve.py")), address, str(self._limit_s)]
        try:
            # In a session of its own, a Ctrl-C does not reach it, and a wrapper's children can be ended with it.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log, start_new_session=True
            )
        except OSError as error:
            raise InputError(
                f"--python {self.name}: cannot run {self._executable}: {reason(error)}. A script needs a #! line."
            ) from None
        self._resources.callback(self._kill)

    def connect(self) -> None:
        """Leaves the task for the worker to find once it has imported torch."""
        with self._starting():
            self._connection = self._accept()
            self._accept()  # The lifeline: the worker ends when it closes.
            shutil.rmtree(self._folder, ignore_errors=True)
            if self._spec:
                self._send("select", self._spec, True)

    def wait_ready(self) -> None:
        with self._starting():
            # One reply says that it has started; the next answers the task that `connect` left.
            self._reply(_START_LIMIT_S)
            if self._spec:
                self._reply(_START_LIMIT_S)
        self.start_up_s = time.monotonic() - self._launched

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except WorkerLost as lost:
            remedy = 'If PATH is a script, it must run Python with the arguments it is given, as in: exec python "$@"'
            raise InputError(f"--python {self.name}: {self._executable} did not start: {lost}\n{remedy}") from None

    def stop(self) -> None:
        self._resources.close()

    def select(self, spec: Spec) -> Any:
        self._spec = spec
        return self._call("select", spec)

    def __getattr__(self, method: str) -> Any:
        """The LocalRunner's other methods."""
        return partial(self._call, method)

    def _accept(self) -> socket.socket:
        self._server.settimeout(_TICK_S)
        for _ in _ticks(_START_LIMIT_S):
            ended = self._process.poll() is not None
            with contextlib.suppress(TimeoutError):
                connection, _ = self._server.accept()
                return self._resources.enter_context(connection)
            if ended:
                raise self._died()
        raise self._lost(f"it did not connect within {_START_LIMIT_S:g} s")

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._process.returncode is not None:
            raise WorkerLost(self.name, "the worker was given up")
        self._send(method, *arguments)
        extra_s = _GRACE_S if method in ("time", "snapshot") else _START_LIMIT_S
        return self._reply(self._limit_s + extra_s)

    def _send(self, method: str, *arguments: Any) -> None:
        core = None
        if method == "time":
            sample_seed = arguments[1]
            core = core_for(sample_seed)
        # If the worker has gone, the missing reply says so.
        with contextlib.suppress(OSError):
            wire.send(self._connection, [method, arguments, core])

    def _reply(self, limit_s: float) -> Any:
        try:
            if not any(_is_readable(self._connection) for _ in _ticks(limit_s)):
                raise TimeoutError
            self._connection.settimeout(min(limit_s, _LONGEST_WAIT_S))
            reply = wire.receive(self._connection)
        except TimeoutError:
            message = f"the worker did not answer within {self._limit_s:g} s (--time-limit)"
            raise self._lost(message) from None
        except (EOFError, OSError):
            raise self._died() from None
        if "refused" in reply:
            raise InputError(f"--python {self.name}: {reply['refused']}")
        if "failed" in reply:
            step, message = reply["failed"]
            raise StepFailed(step, message)
        return reply["value"]

    def _died(self) -> WorkerLost:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        code = self._process.returncode
        if code and code < 0:
            message = f"the worker was killed ({signal.strsignal(-code)})"
        else:
            message = f"the worker ended with status {code}"
        if lines := self._last_output():
            message += f"; its last output: {lines[-1]}"
        return self._lost(message)

    def _last_output(self) -> list[str]:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, size - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace").strip().splitlines()

    def _lost(self, message: str) -> WorkerLost:
        self.stop()
        return WorkerLost(self.name, message)

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _ticks(limit_s: float) -> range:
    """Waits are counted, not timed, so that hours for which a scheduler suspends the job count as one tick."""
    return range(math.ceil(min(limit_s, _LONGEST_WAIT_S) / _TICK_S))


def _is_readable(connection: socket.socket) -> bool:
    connection.settimeout(_TICK_S)
    try:
        connection.recv(1, socket.MSG_PEEK)
    except socket.timeout:
        return False
    return True


def start(workers: list[Any]) -> None:
    """Side by side, at every stage."""
    for stage in (RemoteRunner.launch, RemoteRunner.connect, RemoteRunner.wait_ready):
        for worker in workers:
            stage(worker)
