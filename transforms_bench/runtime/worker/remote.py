"""The engine's end of a worker's socket: a LocalRunner in another process, behind the same methods."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Union

from ...model.errors import SHELLS_SIGNAL_OFFSET, InputError
from ...model.interfaces import WorkerLost
from ...model.loaders import ScriptLoaders
from ...model.spec import TaskSpec
from . import wire
from .cores import core_for
from .side import Side

TICK_S = 0.5
START_LIMIT_S = 600.0
# The worker's own alarm names the step; this much later the main process gives up on native code.
_GRACE_S = 3.0
# It stands for no limit.
_LONGEST_WAIT_S = 1e8
_EXIT_WAIT_S = 2
# A socket's path has room for about 100 bytes.
_LONGEST_TEMPORARY_FOLDER = 60


# The name of a LocalRunner's method, or a function that takes one first.
Method = Union[str, Callable[..., Any]]


class RemoteRunner(ABC):
    """Passes each call on to a worker. A subclass starts that, in the three stages of `start`."""

    start_up_s = 0.0
    script_loaders: ScriptLoaders | None = None
    process: subprocess.Popen[bytes]
    connection: Connection

    def __init__(self, build: str | None, title: str, limit_s: float, side: Side | None) -> None:
        self.build = build
        self.side = side
        # The option that names it, for messages.
        self.title = title
        self.limit_s = limit_s
        # What `stop` ends and removes.
        self.resources = contextlib.ExitStack()
        # The task that a fresh worker is to take up.
        self.spec: TaskSpec | None = None

    @abstractmethod
    def launch(self) -> None: ...

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def wait_ready(self) -> None: ...

    @abstractmethod
    def describe_death(self) -> str: ...

    def stop(self) -> None:
        self.resources.close()

    def select(self, spec: TaskSpec) -> Any:
        self.spec = spec
        return self.call("select", spec)

    def __getattr__(self, method: str) -> Any:
        """The LocalRunner's other methods."""
        return partial(self.call, method)

    def call(self, method: Method, *arguments: Any) -> Any:
        if self.connection.closed:
            raise WorkerLost(self.title, "the worker was given up")
        self.send(self.connection, method, *arguments)
        return self.reply(self.connection, self.limit_of(method))

    def limit_of(self, method: Method) -> float:
        if method in ("time", "snapshot"):
            return self.limit_s + _GRACE_S
        return self.limit_s + START_LIMIT_S

    def send(self, connection: Connection, method: Method, *arguments: Any) -> None:
        core = None
        if method == "time":
            sample_seed = arguments[1]
            core = core_for(sample_seed)
        # If the worker has gone, the missing reply says so.
        with contextlib.suppress(OSError):
            wire.send(connection, [method, arguments, core])

    def receive(self, connection: Connection, limit_s: float) -> Any:
        try:
            if any(connection.poll(TICK_S) for _ in ticks(limit_s)):
                return connection.recv()
        except (EOFError, OSError):
            raise self.died() from None
        raise self.lost(f"the worker did not answer within {self.limit_s:g} s (--time-limit)")

    def reply(self, connection: Connection, limit_s: float) -> Any:
        return self.value_of(self.receive(connection, limit_s))

    def value_of(self, reply: Any) -> Any:
        if isinstance(reply, InputError) and self.build:
            raise InputError(f"{build_title(self.build, self.side)}: {reply}")
        if isinstance(reply, Exception):
            raise reply
        return reply

    def new_folder(self) -> str:
        """For sockets."""
        parent = None if len(tempfile.gettempdir()) < _LONGEST_TEMPORARY_FOLDER else "/tmp"
        return self.resources.enter_context(tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True))

    def listen(self, folder: str, name: str) -> socket.socket:
        server = self.resources.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(os.path.join(folder, name))
        server.listen()
        return server

    def accept(self, server: socket.socket) -> Connection:
        """A Listener could not be asked whether anyone is there."""
        accepted, _ = server.accept()
        accepted.setblocking(True)
        return self.resources.enter_context(Connection(accepted.detach()))

    def wait_for_status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)
        return self.process.returncode

    def died(self) -> WorkerLost:
        return self.lost(self.describe_death())

    def lost(self, message: str) -> WorkerLost:
        self.stop()
        return WorkerLost(self.title, message)


def build_title(build: str, side: Side | None) -> str:
    """For messages."""
    if side:
        return "the commit of --against" if side.is_old else "the working tree"
    return f"--python {build}"


def describe_status(status: int, ended_with: str = "ended with status") -> str:
    """How a process ended, as the rest of a sentence about it."""
    if status < 0:
        return f"was killed by {_signal_name(-status)}"
    if status - SHELLS_SIGNAL_OFFSET in list(signal.Signals):
        return f"{ended_with} {status}, as a shell does after {_signal_name(status - SHELLS_SIGNAL_OFFSET)}"
    return f"{ended_with} {status}"


def _signal_name(number: int) -> str:
    name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
    return f"{name} ({signal.strsignal(number)})"


def ticks(limit_s: float) -> range:
    """Waits are counted, not timed, so that hours for which a scheduler suspends the job count as one tick."""
    return range(math.ceil(min(limit_s, _LONGEST_WAIT_S) / TICK_S))


def start(workers: list[Any]) -> None:
    """Side by side, at every stage."""
    for stage in ("launch", "connect", "wait_ready"):
        for worker in workers:
            getattr(worker, stage)()
