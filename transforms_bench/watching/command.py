"""Watching a command: it runs as it would by itself, with our input, output and signals.

Meanwhile this process passes signals on, saves what is known so far, and looks for the marks by which the command's
processes ask to be ended.
"""

import contextlib
import math
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from ..model.enums import WatchEnding
from ..model.errors import SHELLS_SIGNAL_OFFSET, InputError
from ..model.interfaces import Progress
from ..results.watching import read_part
from ..runtime.attach.temporary import TEMPORARY_SUFFIX, remove_temporary_folders
from ..runtime.attach.watching.folder import (
    ENDING,
    LIMIT_SUFFIX,
    PART_SUFFIX,
    RISK_SUFFIX,
    SAVING_SUFFIX,
    WATCH_VARIABLE,
)
from ..study.schema import Study
from ..workflows.outcome import Outcome
from ..workflows.scripts.command import cannot_run, hooked_environment, refuse_options_that_ignore_hook
from ..workflows.scripts.processes import CommandProcesses, is_running
from .gathering import Gathering, open_gathering
from .signals import SignalRelay, relayed_signals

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
