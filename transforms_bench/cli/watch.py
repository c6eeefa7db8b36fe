"""What `watch` does with its parsed arguments.

It stands apart from the other commands, so that little is imported before the user's training starts. That has standard
output, so the report goes to standard error.
"""

import contextlib
import os
import shlex
import sys
import traceback
from argparse import Namespace
from pathlib import Path

from ..options.schema import Saving
from ..options.study import resolve_study
from ..report.progress import LogProgress
from ..results.schema import Record
from ..runtime.model.names import Format
from ..watch.workflow import watch_training
from .output import say
from .parsers import check_result_name, given_options, new_result_path, repeat_command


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
    from ..report.formats import export
    from ..watch.report import watch_report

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
