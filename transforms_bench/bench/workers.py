"""The engine's end of runners in other processes, and the pool that looks after all runners.

A `RemoteRunner` has the methods of `runtime/runner.py`, and passes each call over the channel. A worker may crash or
hang in native code, so every wait has a limit. The `RunnerPool` then starts a fresh one, and gives up only the variant
that did it twice.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from ..results.schema import Failure
from ..runtime.against import Side
from ..runtime.channel import send
from ..runtime.model.messages import Item, Runner, ScriptLoaders, StepFailed, WorkerLost
from ..runtime.model.names import SHELLS_SIGNAL_OFFSET, InputError, reason
from ..runtime.model.tasks import TaskSpec, is_user_file
from ..runtime.process import core_for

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
Method = str | Callable[..., Any]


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
        try:
            send(connection, [method, arguments, core])
        except BlockingIOError:
            raise self.hung() from None
        except OSError:
            pass  # The worker has gone, and the missing reply says how.

    def receive(self, connection: Connection, limit_s: float) -> Any:
        try:
            if any(connection.poll(TICK_S) for _ in ticks(limit_s)):
                return connection.recv()
        except BlockingIOError:
            pass
        except (EOFError, OSError):
            raise self.died() from None
        raise self.hung()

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
        # For a worker that stops in the middle of a message. A Connection has no time limit of its own.
        limit = struct.pack("ll", math.ceil(min(self.limit_s + _GRACE_S, _LONGEST_WAIT_S)), 0)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            accepted.setsockopt(socket.SOL_SOCKET, option, limit)
        return self.resources.enter_context(Connection(accepted.detach()))

    def wait_for_status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_WAIT_S)
        return self.process.returncode

    def died(self) -> WorkerLost:
        return self.lost(self.describe_death())

    def hung(self) -> WorkerLost:
        return self.lost(f"the worker did not answer within {self.limit_s:g} s (--time-limit)")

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


# --- A worker in the interpreter that --python names, or on one side of --against.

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
        program = str(Path(__file__).parents[1] / "runtime" / "serve.py")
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


# --- The care of workers: calling them, replacing those that are lost, and giving up the variants that fail.

T = TypeVar("T")

# A worker that is lost this often is given up.
MAX_LOSSES = 8


@dataclass(frozen=True)
class Placement:
    """Where a variant runs: the runner, and its index there."""

    runner: Runner
    index: int


class _StartOver(Exception):
    """A worker was replaced, so the sample at hand must begin again."""


@dataclass
class RunnerPool:
    """The runners of one task, with the variants that still run in them."""

    # By the variant's place in the benchmark. One that leaves or fails is removed.
    placements: dict[int, Placement]
    # Gives runners fresh processes, side by side. It raises InputError.
    restart: Callable[[list[Runner]], None]
    failures: list[Failure] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)
    # Until the loop has warmed the processes up.
    cold: bool = True
    _losses: Counter[object] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        for failure in self.failures:
            self.placements.pop(failure.variant, None)

    def retrying(self, work: Callable[[], T]) -> T:
        """Does `work` again from its start whenever a worker had to be replaced."""
        while True:
            with contextlib.suppress(_StartOver):
                return work()

    def keep_only(self, variants: Collection[int]) -> None:
        self.placements = {index: placement for index, placement in self.placements.items() if index in variants}

    def load(self, item: Item) -> None:
        self._item = item
        for runner in self._runners():
            try:
                runner.load(item)
            except WorkerLost as lost:
                self._replace(runner, lost)

    def each(self, variants: Iterable[int], method: str, seed: int, *more: object) -> dict[int, T]:
        """What a method of the runners gives for each variant on the loaded sample, unless it fails or has left."""
        values = {}
        for variant in variants:
            if placement := self.placements.get(variant):
                try:
                    values[variant] = getattr(placement.runner, method)(placement.index, seed, *more)
                except StepFailed as failure:
                    self._give_up(Failure(variant, failure.message, failure.step, self._item.id, seed))
                except WorkerLost as lost:
                    # One death or silence may come from outside; a second on the same variant is that variant's doing.
                    self._losses[variant] += 1
                    if self._losses[variant] > 1:
                        self._give_up(Failure(variant, str(lost), None, self._item.id, seed))
                    self._replace(placement.runner, lost)
        return values

    def renew(self, runners: list[Runner] | None = None) -> None:
        self.cold = True
        runners = runners or self._runners()
        try:
            self.restart(runners)
        except InputError:
            for runner in runners:
                try:
                    self.restart([runner])
                except InputError as error:
                    self._give_up_runner(runner, str(error))

    def _runners(self) -> list[Runner]:
        return list(dict.fromkeys(placement.runner for placement in self.placements.values()))

    def _replace(self, runner: Runner, lost: WorkerLost) -> None:
        self.incidents.append(f"{lost.title}, sample {self._item.id}: {lost}")
        self._losses[runner] += 1
        if self._losses[runner] >= MAX_LOSSES:
            self._give_up_runner(runner, f"its worker was lost {MAX_LOSSES} times; last, {lost}")
        elif runner in self._runners():
            self.renew([runner])
        raise _StartOver

    def _give_up_runner(self, runner: Runner, message: str) -> None:
        for variant in [variant for variant, placement in self.placements.items() if placement.runner is runner]:
            self._give_up(Failure(variant, message))

    def _give_up(self, failure: Failure) -> None:
        del self.placements[failure.variant]
        self.failures.append(failure)
