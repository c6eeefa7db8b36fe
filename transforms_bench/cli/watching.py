"""The command `watch`. It imports little before the user's command has started."""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from ..model.enums import Format
from ..render.progress import LogProgress
from ..study.file import resolve_study
from ..workflows.watch.command import watch_training
from .flags import check_result_name, given_options, new_result_path, repeat_command
from .output import say


def watch_command(arguments: Namespace) -> int:
    study = resolve_study([], given_options(arguments))
    check_result_name(study.saving.output)
    command_line = repeat_command(arguments, study)
    outcome = watch_training(study, arguments.batches, command_line, LogProgress(), new_result_path(study))
    from ..render.export import export
    from ..workflows.reports import watch_report

    report = watch_report(outcome.record)
    report.brief = study.saving.brief
    say("\n" + "".join(export(report, Format.TEXT)))
    if outcome.saved_to:
        path = os.path.relpath(outcome.saved_to) if outcome.saved_to.is_relative_to(Path.cwd()) else outcome.saved_to
        page = shlex.join(["transforms-bench", "report", str(path), "--output", "watch.html"])
        say(f"Result saved to {path}\nFor a page that draws the waiting over time: {page}")
    else:
        say("error: the result could not be saved.")
    assert outcome.record.watched and outcome.record.watched.exit_status is not None
    return outcome.record.watched.exit_status
