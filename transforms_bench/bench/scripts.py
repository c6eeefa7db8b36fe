"""A user's script as a worker: it runs as it would without us, until the hook stops it at a DataLoader.

The stopped process connects to our socket, and from then on answers the same calls as any other worker. Under a
launcher several ranks arrive. All of them load, as in training, and the first is timed. The other side is
`runtime/hook/`.
"""

from __future__ import annotations

import math
import os
import selectors
import subprocess
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..options.schema import Study
from ..options.study import script_names
from ..runtime.hook.exiting import remove_temporary_folders
from ..runtime.hook.settings import CALLS, ENDING_SUFFIX, LIFELINE, MEASURING, HookSettings, ProcessExit
from ..runtime.model.messages import Progress, ScriptLoaders, WorkerLost
from ..runtime.model.names import InputError
from ..runtime.model.tasks import TaskSpec
from .commands import CommandProcesses, TrainingCommand, cannot_run
from .workers import START_LIMIT_S, TICK_S, Method, RemoteRunner, describe_status

_STDERR_DESCRIPTOR = 2
# Once one process has reached its loader, the others get this long. Some launchers have only one of them load.
_OTHER_RANKS_S = 30
_FIRST_REMINDER_S = 5
_LONGEST_SILENCE_S = 60
# All ranks load at once, as they would in training. Only the first is timed.
_FOR_ALL_RANKS = ("select", "warm_up_loader", "time_epoch", "close_loader")
# These may rightly take any time. Their parts have time limits of their own.
_UNLIMITED = ("warm_up_loader", "time_epoch")


@dataclass
class _Arrival:
    """A process that has stopped at its loader."""

    connection: Connection
    loaders: ScriptLoaders
    main_file: str | None


class ScriptRunner(RemoteRunner):
    """Starts a user's command, and passes each call on to the process that has the training DataLoader."""

    def __init__(self, command: TrainingCommand, study: Study, progress: Progress) -> None:
        super().__init__(command.build, command.title, study.process.time_limit, command.side)
        self._command = command
        self._nth_loader = study.what.nth_loader
        is_compared = len(script_names(study.what)) > 1 or len(study.process.builds()) > 1
        self._seed = study.data.seed % 2**32 if is_compared else None
        self._progress = progress
        self._processes: CommandProcesses | None = None
        # By rank.
        self._arrivals: list[_Arrival] = []
        self._is_hooked = False

    def launch(self) -> None:
        """Scripts start one after the other, in `connect`: two may want the same port, folder or download."""
        self.stop()

    def connect(self) -> None:
        launched = time.monotonic()
        again = " again" if self.script_loaders else ""
        name = f"{self._command.name} in '{self.build}'" if self.side else self._command.name
        self._progress.say(f"Waiting for {name} to reach its DataLoader{again} ...")
        try:
            self._start_command()
            self._wait_for_arrivals(launched)
        except BaseException:
            self.stop()
            raise
        Path(self._folder, MEASURING).touch()
        first = self._arrivals[0]
        self.connection = first.connection
        self.script_loaders = replace(first.loaders, script=self._command.name, processes=len(self._arrivals))
        self.start_up_s = time.monotonic() - launched

    def wait_ready(self) -> None:
        try:
            if self.spec:
                self.select(self.spec)
        except WorkerLost as lost:
            raise InputError(f"{self.title}: {lost}") from None

    def stop(self) -> None:
        # Before the sockets close, or its processes would end one by one, and could react to each other.
        if self._processes:
            self._processes.end()
            self.process.wait()
            remove_temporary_folders(self._folder)
        self._processes = None
        super().stop()

    def select(self, spec: TaskSpec) -> Any:
        main_file = self._arrivals[0].main_file
        task = main_file if main_file and os.path.isfile(main_file) else ""
        return super().select(replace(spec, task=task, name=self._command.name))

    def call(self, method: Method, *arguments: Any) -> Any:
        if method not in _FOR_ALL_RANKS or not self._processes:
            return super().call(method, *arguments)
        connections = [arrival.connection for arrival in self._arrivals]
        for connection in connections:
            self.send(connection, method, *arguments)
        replies = [self.receive(connection, self.limit_of(method)) for connection in connections]
        # This raises any rank's error, once all have answered.
        values = [self.value_of(reply) for reply in replies]
        return values[0]

    def limit_of(self, method: Method) -> float:
        is_whole_workflow = callable(method)
        return math.inf if method in _UNLIMITED or is_whole_workflow else super().limit_of(method)

    def describe_death(self) -> str:
        status = self.wait_for_status()
        return "its process ended" if status is None else f"it {describe_status(status)}"

    def _start_command(self) -> None:
        command = self._command
        self._folder = self.new_folder()
        self._servers = self.resources.enter_context(selectors.DefaultSelector())
        for name in (LIFELINE, CALLS):
            self._servers.register(self.listen(self._folder, name), selectors.EVENT_READ, name)
        self._arrivals = []
        self._is_hooked = False
        settings = HookSettings(self._folder, os.getpid(), command.script, self._nth_loader, self.limit_s, self._seed)
        settings.apply = command.apply
        try:
            # In a session of its own, a Ctrl-C does not reach it, which would run its `finally` blocks.
            self.process = subprocess.Popen(
                command.words,
                env=command.environment(settings),
                stdout=_STDERR_DESCRIPTOR,
                start_new_session=True,
                cwd=command.side.working_folder() if command.side else None,
            )
        except OSError as error:
            raise cannot_run(self.title, command.words[0], error) from None
        self._processes = CommandProcesses(self.process.pid, mark=os.path.basename(self._folder))

    def _wait_for_arrivals(self, launched: float) -> None:
        """Without a limit: the set-up may rightly take hours."""
        reminder_s: float = _FIRST_REMINDER_S
        last_call = math.inf
        while not self._have_all_arrived() and time.monotonic() < last_call:
            self._accept(TICK_S)
            if self._arrivals:
                last_call = min(last_call, time.monotonic() + _OTHER_RANKS_S)
            self._check_it_goes_on()
            waited_s = time.monotonic() - launched
            if waited_s >= reminder_s and not self._have_all_arrived():
                self._progress.say(f"Still waiting for {self._command.name}, after {waited_s:.0f} s. Ctrl-C ends it.")
                reminder_s = waited_s + min(2 * waited_s, _LONGEST_SILENCE_S)
        self._arrivals.sort(key=lambda arrival: arrival.loaders.rank)

    def _have_all_arrived(self) -> bool:
        return bool(self._arrivals) and len(self._arrivals) >= self._arrivals[0].loaders.processes

    def _accept(self, timeout_s: float) -> None:
        assert self._processes
        for key, _ in self._servers.select(timeout_s):
            server: Any = key.fileobj
            connection = self.accept(server)
            self._is_hooked = True
            if key.data == CALLS:
                loaders, main_file, process_id = self.receive(connection, START_LIMIT_S)
                self._processes.add(process_id)
                self._arrivals.append(_Arrival(connection, loaders, main_file))

    def _check_it_goes_on(self) -> None:
        assert self._processes
        has_ended = self.process.poll() is not None
        endings = read_endings(self._folder)
        final = [ending for ending in endings if ending.is_final]
        if has_ended or final:
            was_stopped = any(ending.began_to_train or ending.refusal for ending in final)
            status = None if was_stopped else self.wait_for_status()
            raise InputError(why_no_loader(self._command, endings, status))
        if not self._is_hooked and self._processes.with_torch():
            # The hook connects before torch is loaded, so any that there is has done so by now.
            self._accept(0)
            if not self._is_hooked:
                raise InputError(why_no_hook(self._command))


# --- What to say of a script that has given no DataLoader.


def read_endings(folder: str) -> list[ProcessExit]:
    """The earliest first."""
    files = sorted(Path(folder).glob(f"*{ENDING_SUFFIX}"), key=lambda file: file.stat().st_mtime_ns)
    return [ProcessExit.read(file.read_bytes()) for file in files]


def why_no_loader(command: TrainingCommand, endings: list[ProcessExit], status: int | None) -> str:
    """`status` is None where the command is still running."""
    title = command.title
    for ending in endings:
        if ending.refusal:
            return f"{title} reached its DataLoader, but {ending.refusal}"
    if any(ending.began_to_train for ending in endings):
        return _without_loader(f"{title} began to train, and was stopped,", endings)
    if status and status < 0:
        return f"{title} {describe_status(status)} before it reached the DataLoader. Check that it runs by itself."
    # Under a launcher, the first process that failed tells the cause. One that a command outlived tells nothing.
    errors = [ending.error for ending in endings if ending.error and (status or ending.is_final)]
    if errors:
        hint = " Its own arguments go after --." if command.lacks_arguments() else ""
        return f"{title} failed before it reached the DataLoader.{hint}\n{errors[0]}"
    if status:
        return (
            f"{title} {describe_status(status, 'exited with')} before it reached the DataLoader. "
            "Give it the arguments with which it trains, after --."
        )
    message = _without_loader(f"{title} {'ended' if endings else 'exited'}", endings)
    if any(ending.left_work_running for ending in endings):
        message += " If it trains in a thread or a process that it starts, have it wait for that with join()."
    return message


def _without_loader(what_happened: str, endings: list[ProcessExit]) -> str:
    if iterated := max((ending.iterated for ending in endings), default=0):
        return f"{what_happened} after it had iterated {iterated} DataLoader(s). Give a smaller --nth-loader."
    return f"{what_happened} without iterating a DataLoader. Give it the arguments with which it trains, after --."


def why_no_hook(command: TrainingCommand) -> str:
    return (
        f"{command.title} started a Python that the hook cannot reach, and was stopped. It must be 3.9 or newer, and "
        "must not ignore the environment (-I, -E, -S). Where the command sets PYTHONPATH, it must keep what is there: "
        'PYTHONPATH=mine:"$PYTHONPATH"'
    )
