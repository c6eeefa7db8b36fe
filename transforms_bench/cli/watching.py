"""The command `watch`. It imports little before the user's command has started."""

import contextlib
import os
import shlex
import sys
import traceback
from argparse import Namespace
from pathlib import Path

from ..model.enums import Format
from ..render.progress import LogProgress
from ..results.schema import Record
from ..study.file import resolve_study
from ..study.schema import Saving
from ..watching.command import watch_training
from .flags import check_result_name, given_options, new_result_path, repeat_command
from .output import say


def watch_command(arguments: Namespace) -> int:
    study = resolve_study([], given_options(arguments))
    check_result_name(study.saving.output)
    command_line = repeat_command(arguments, study)
    outcome = watch_training(study, arguments.batches, command_line, LogProgress(), new_result_path(study))
    assert outcome.record.watched and outcome.record.watched.exit_status is not None
    # Whoever started us asks about the command, whatever becomes of the report.
    with contextlib.suppress(Exception):
        _say_where_saved(outcome.saved_to)
    try:
        _say_report(outcome.record, study.saving)
    except Exception:
        say(f"{traceback.format_exc()}error: the report failed, by a fault in transforms_bench. Please report it.")
    return outcome.record.watched.exit_status


def _say_report(record: Record, form: Saving) -> None:
    from ..render.export import export
    from ..watching.report import watch_report

    (text,) = export(watch_report(record).shown(form.brief, form.verbose), Format.TEXT, sys.stderr)
    with contextlib.suppress(OSError):
        print(f"\n{text}", end="", file=sys.stderr, flush=True)


def _say_where_saved(saved_to: Path | None) -> None:
    if saved_to is None:
        say("error: the result could not be saved.")
        return
    path = os.path.relpath(saved_to) if saved_to.is_relative_to(Path.cwd()) else saved_to
    more = shlex.join(["transforms-bench", "report", str(path), "--verbose"])
    say(f"Result saved to {path}\nFor more: {more}, or with --output watch.html")
