"""The command `watch`. It imports little before the user's command has started."""

import contextlib
import os
import shlex
import traceback
from argparse import Namespace
from pathlib import Path

from ..model.enums import Format
from ..render.progress import LogProgress
from ..results.schema import Record
from ..study.file import resolve_study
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
    try:
        _say_report(outcome.record, study.saving.brief)
    except Exception:
        say(f"{traceback.format_exc()}error: the report failed, by a fault in transforms_bench. Please report it.")
    with contextlib.suppress(Exception):
        _say_where_saved(outcome.saved_to)
    return outcome.record.watched.exit_status


def _say_report(record: Record, brief: bool) -> None:
    from ..render.export import export
    from ..watching.report import watch_report

    report = watch_report(record)
    report.brief = brief
    say("\n" + "".join(export(report, Format.TEXT)))


def _say_where_saved(saved_to: Path | None) -> None:
    if saved_to is None:
        say("error: the result could not be saved.")
        return
    path = os.path.relpath(saved_to) if saved_to.is_relative_to(Path.cwd()) else saved_to
    page = shlex.join(["transforms-bench", "report", str(path), "--output", "watch.html"])
    say(f"Result saved to {path}\nFor a page that draws the waiting over time: {page}")
