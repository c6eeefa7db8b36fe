"""Watching a command: it runs as it would by itself, with our input, output and signals."""

import math
import os
import subprocess
import time

from ...model.enums import WatchEnding
from ...model.errors import SHELLS_SIGNAL_OFFSET, InputError
from ...model.interfaces import Progress
from ...runtime.attach.watching.hook import VARIABLE
from ...study.schema import Study
from ..outcome import Outcome
from ..scripts.command import cannot_run, hooked_environment, refuse_options_that_ignore_hook
from ..scripts.processes import CommandProcesses
from .gathering import Gathering, open_gathering
from .signals import SignalRelay, relayed_signals

_TICK_S = 0.05
# A shared file system is asked less often.
_LIMIT_TICK_S = 0.25
_SAVE_INTERVAL_S = 10
# Saving is followed by at least so many times its own cost without it.
_PAUSE_FACTOR = 500
# Once one rank has had its batches, the others get this long. Some launchers have only one of them load.
_OTHER_RANKS_S = 10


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
        settings = gathering.settings
        try:
            process = subprocess.Popen(words, env=hooked_environment({VARIABLE: settings.encode()}), close_fds=False)
        except OSError as error:
            raise cannot_run("watch", words[0], error) from None
        # Only now, so that a signal from before the command's start is passed on.
        relay.place_witness()
        processes = CommandProcesses(process.pid, mark=os.path.basename(settings.folder))
        status = _wait(process, relay, gathering)
        if status is None:
            processes.end()
            process.wait()
            return gathering.finish(WatchEnding.BATCHES, 0)
        return gathering.finish(WatchEnding.EXITED, SHELLS_SIGNAL_OFFSET - status if status < 0 else status)


def _wait(process: subprocess.Popen[bytes], relay: SignalRelay, gathering: Gathering) -> int | None:
    """Until the command ends, with its status; or until it has had its batches."""
    next_save = time.monotonic() + _SAVE_INTERVAL_S
    next_look = 0.0 if gathering.settings.batches else math.inf
    last_call = math.inf
    while process.poll() is None:
        time.sleep(_TICK_S)
        relay.pass_on(process)
        now = time.monotonic()
        if now >= next_look:
            next_look = now + _LIMIT_TICK_S
            arrived, ranks = gathering.ranks_at_limit()
            if arrived:
                last_call = min(last_call, now + _OTHER_RANKS_S)
            if arrived >= ranks or now >= last_call:
                return None
        if now >= next_save:
            gathering.save_meanwhile()
            next_save = now + max(_SAVE_INTERVAL_S, _PAUSE_FACTOR * (time.monotonic() - now))
    return process.returncode
