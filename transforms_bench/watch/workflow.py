"""Watching a command: it runs as it would by itself, with our input, output and signals.

Meanwhile this process passes signals on, saves what is known so far, and looks for the marks by which the command's
processes ask to be ended.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..bench.commands import (
    CommandProcesses,
    cannot_run,
    hooked_environment,
    is_running,
    refuse_options_that_ignore_hook,
)
from ..options.schema import Study
from ..results.schema import Record
from ..results.store import Outcome
from ..runtime.hook.exiting import TEMPORARY_SUFFIX, remove_temporary_folders
from ..runtime.model.messages import Progress
from ..runtime.model.names import SHELLS_SIGNAL_OFFSET, InputError, WatchEnding
from ..runtime.watch.files import FileGuard
from ..runtime.watch.folder import ENDING, LIMIT_SUFFIX, PART_SUFFIX, RISK_SUFFIX, SAVING_SUFFIX, WATCH_VARIABLE
from .gathering import Gathering, open_gathering, read_part

_TICK_S = 0.05
# A shared file system is asked less often.
_MARKS_TICK_S = 0.25
_SAVE_INTERVAL_S = 10
# Saving is followed by at least so many times its own cost without it.
_PAUSE_FACTOR = 500
_FIRST_ANSWER_S = 60
# Once one rank has had its batches, the others get this long. Some launchers have only one of them load.
_OTHER_RANKS_S = 10
_LONGEST_SAVE_S = 60
# A save that takes less is waited for without a word.
_QUIET_SAVE_S = 2


def watch_training(
    study: Study, batches: int | None, command_line: str, progress: Progress, default_output: str
) -> Outcome:
    if os.name != "posix":
        raise InputError("watch needs Linux or macOS. From Python, use: with transforms_bench.watch(): ...")
    words = study.what.command
    refuse_options_that_ignore_hook("watch", words)
    with (
        relayed_signals() as relay,
        open_gathering(study, batches, command_line, progress, default_output) as gathering,
    ):
        environment = hooked_environment({WATCH_VARIABLE: gathering.settings.encode()})
        try:
            # A signal from before the command's start has not reached it, so it is passed on.
            relay.take_witnessed()
            process = subprocess.Popen(words, env=environment, close_fds=False)
        except OSError as error:
            raise cannot_run("watch", words[0], error) from None
        run = _Run(process, relay, gathering, progress)
        ending = run.wait()
        if ending == WatchEnding.EXITED:
            status = SHELLS_SIGNAL_OFFSET - process.returncode if process.returncode < 0 else process.returncode
        else:
            status = 0
            run.end()
        try:
            return gathering.finish(ending, status)
        except Exception as error:
            progress.say(f"error: a fault in transforms_bench lost the result: {error!r}. Please report it.")
            gathering.watched.exit_status = status
            return Outcome(gathering.record, interrupted=False, saved_to=None)


class _Run:
    """The command, while it runs."""

    def __init__(
        self, process: subprocess.Popen[bytes], relay: SignalRelay, gathering: Gathering, progress: Progress
    ) -> None:
        self._process = process
        self._processes = CommandProcesses(process.pid, mark=gathering.folder.name)
        self._relay = relay
        self._gathering = gathering
        self._progress = progress
        self._answer_at = time.monotonic() + _FIRST_ANSWER_S
        self._last_call = math.inf

    def wait(self) -> WatchEnding:
        """Until the command ends, or must be ended."""
        next_save = time.monotonic() + _SAVE_INTERVAL_S
        next_look = 0.0 if self._gathering.settings.batches else math.inf
        while self._process.poll() is None:
            self._tick()
            now = time.monotonic()
            if now >= next_look:
                next_look = now + _MARKS_TICK_S
                if ending := self._asked_ending(now):
                    return ending
            if now >= min(next_save, self._answer_at):
                # A fault of ours must not leave the command alone. The last save tells of it.
                with contextlib.suppress(Exception):
                    self._save_and_answer(now)
                next_save = now + max(_SAVE_INTERVAL_S, _PAUSE_FACTOR * (time.monotonic() - now))
        return WatchEnding.EXITED

    def end(self) -> None:
        self._gathering.settings.mark(ENDING)
        if not self._wait_while(self._files_being_saved, _QUIET_SAVE_S):
            self._progress.say(f"Waiting up to a minute for the save of {', '.join(self._files_being_saved())} ...")
            self._wait_while(self._files_being_saved, _LONGEST_SAVE_S - _QUIET_SAVE_S)
        self._gathering.watched.cut_files = self._files_being_saved()
        # The ranks of other nodes remove their own temporary folders.
        host = self._gathering.settings.host
        self._wait_while(lambda: [one for one in self._marks(TEMPORARY_SUFFIX) if one.stem != host], _OTHER_RANKS_S)
        self._processes.end()
        self._process.wait()
        remove_temporary_folders(self._gathering.settings.folder)

    def _tick(self) -> None:
        time.sleep(_TICK_S)
        self._relay.pass_on(self._process)

    def _wait_while(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether it came to an end."""
        deadline = time.monotonic() + seconds
        while condition():
            if time.monotonic() >= deadline:
                return False
            self._tick()
        return True

    def _marks(self, suffix: str) -> list[Path]:
        return sorted(self._gathering.folder.glob(f"*{suffix}"))

    def _asked_ending(self, now: float) -> WatchEnding | None:
        if at_risk := self._marks(RISK_SUFFIX):
            self._gathering.watched.spared_file = _path_in(at_risk[0])
            return WatchEnding.OLD_FILE
        at_limit = self._marks(LIMIT_SUFFIX)
        if not at_limit:
            return None
        self._last_call = min(self._last_call, now + _OTHER_RANKS_S)
        first = read_part(at_limit[0].with_suffix(PART_SUFFIX))
        has_all = len(at_limit) >= (first.ranks if first else 1)
        return WatchEnding.BATCHES if has_all or now >= self._last_call else None

    def _files_being_saved(self) -> list[str]:
        """A process that saves and then exits leaves its mark."""
        files = []
        for mark in self._marks(SAVING_SUFFIX):
            process_id, _, host = mark.stem.partition("@")
            if host != self._gathering.settings.host or is_running(int(process_id)):
                files.append(_path_in(mark))
        return [file for file in files if file]

    def _save_and_answer(self, now: float) -> None:
        is_due = now >= self._answer_at
        if is_due:
            self._answer_at = now + _SAVE_INTERVAL_S
        self._gathering.save_meanwhile()
        if is_due and any(process.training for process in self._gathering.watched.processes):
            from .answer import answer_so_far
            from .summarise import summarise_watch

            if answer := answer_so_far(summarise_watch(self._gathering.record).watched):
                self._progress.say(f"transforms-bench: {answer}")
                self._answer_at = math.inf


def _path_in(mark: Path) -> str:
    """As a report gives it. Empty if the mark has gone."""
    try:
        path = Path(os.fsdecode(mark.read_bytes()))
    except OSError:
        return ""
    with contextlib.suppress(OSError, ValueError):
        path = path.relative_to(Path.cwd())
    return str(path)


# --- Passing signals on to a command, so that it gets each of them once.
#
# Ctrl-C signals the whole group and a scheduler the whole job, and a second SIGINT from us would cut a script's last
# save short. A handler is not told who else got its signal. So one shell stands in our process group as a witness, and
# another outside it, which only a scheduler's signal reaches.

# These cannot be caught, end no process, or tell of a fault that would come again as soon as a handler returned.
_NOT_PASSED_ON = "KILL STOP CHLD CONT TSTP TTIN TTOU URG WINCH INFO SEGV BUS FPE ILL"
# For a signal to the whole group or job to reach the witness too.
_WITNESS_S = 0.1


class _Witness:
    """A shell that does nothing but tell of its signals."""

    def __init__(self, numbers: list[int], is_in_group: bool) -> None:
        traps = "".join(f"trap 'echo {number}; signalled=1' {number}; " for number in numbers)
        script = f'{traps}echo; while signalled=; read _ || [ "$signalled" ]; do :; done'
        pipe = subprocess.PIPE
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=pipe, stdout=pipe, env={}, start_new_session=not is_in_group
        )
        assert self._shell.stdout
        self._told = self._shell.stdout.fileno()
        os.read(self._told, 1)
        os.set_blocking(self._told, False)

    def take_signals(self) -> set[int]:
        with contextlib.suppress(BlockingIOError):
            return set(map(int, os.read(self._told, 2**16).split()))
        return set()

    def close(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class SignalRelay:
    """It collects the signals that we get."""

    def __init__(self, numbers: list[int]) -> None:
        self.received: list[int] = []
        self._witnesses = _Witness(numbers, is_in_group=True), _Witness(numbers, is_in_group=False)

    def take_witnessed(self) -> list[set[int]]:
        """Those that came to our group, and those that came to the whole job."""
        return [witness.take_signals() for witness in self._witnesses]

    def pass_on(self, command: subprocess.Popen[bytes]) -> None:
        if not self.received:
            return
        count = len(self.received)
        time.sleep(_WITNESS_S)
        of_group, of_job = self.take_witnessed()
        own = [number for number in self.received[:count] if number not in of_group]
        # What has come meanwhile may have been witnessed too, as with `timeout`, which signals us and then the group.
        self.received[:] = [number for number in self.received[count:] if number not in of_group]
        for number in own:
            command.send_signal(number)
        with contextlib.suppress(ProcessLookupError):
            # Started by a shell, a command that makes a group of its own would have had that one signalled.
            if os.getpgid(command.pid) == command.pid:
                for number in of_group - of_job:
                    os.killpg(command.pid, number)

    def close(self) -> None:
        for witness in self._witnesses:
            witness.close()


@contextlib.contextmanager
def relayed_signals() -> Iterator[SignalRelay]:
    """Within the block, none ends this process. One that is ignored, as under nohup, stays so for the command."""
    left_alone = {getattr(signal, f"SIG{name}", None) for name in _NOT_PASSED_ON.split()}
    numbers = [int(one) for one in signal.valid_signals() - left_alone if signal.getsignal(one) is not signal.SIG_IGN]
    relay = SignalRelay(numbers)
    with contextlib.ExitStack() as restore:
        restore.callback(relay.close)
        for number in numbers:
            previous = signal.signal(number, lambda received, _: relay.received.append(received))
            restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield relay


# --- Watching a block of code in this process. Where a command is killed, a block is left by an exception.

_INTERRUPTED_STATUS = 130


class _LeftEarly(BaseException):
    """No Exception, so that the training's own `except Exception` lets it pass."""


@contextlib.contextmanager
def watch_block(
    study: Study, batches: int | None, progress: Progress, on_end: Callable[[Record], None]
) -> Iterator[Record]:
    """It gives the record, which is filled in however the block ends. `on_end` is called then."""
    # It imports torch, which the process that watches a command must do without.
    from ..runtime.watch.watcher import Watcher

    own_thread = threading.get_ident()

    def stop() -> None:
        if threading.get_ident() == own_thread:
            raise _LeftEarly

    def end_before(path: str) -> None:
        gathering.watched.spared_file = path
        watcher.stop_soon()
        # That ends any other thread without a traceback.
        raise _LeftEarly if threading.get_ident() == own_thread else SystemExit

    with open_gathering(study, batches, "", progress) as gathering:
        files = FileGuard(gathering.settings, end_before, saves=None)
        watcher = Watcher(gathering.settings, stop)
        watcher.start()
        if batches:
            files.start()
        ending = WatchEnding.EXITED
        status = 0
        try:
            yield gathering.record
        except _LeftEarly:
            ending = WatchEnding.OLD_FILE if gathering.watched.spared_file else WatchEnding.BATCHES
        except BaseException as error:
            status = _INTERRUPTED_STATUS if isinstance(error, KeyboardInterrupt) else 1
            raise
        finally:
            files.close()
            watcher.close()
            outcome = gathering.finish(ending, status)
            if outcome.saved_to and outcome.saved_to.parent == gathering.folder.parent:
                progress.say(f"Result saved to {outcome.saved_to}")
            on_end(outcome.record)
