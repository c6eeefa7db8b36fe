"""Where a report goes, and the exit status that it gives."""

import contextlib
import sys
from argparse import Namespace
from pathlib import Path

from ..analysis.summary import Summary
from ..model.enums import FORMAT_BY_SUFFIX, Format
from ..model.errors import InputError
from ..model.files import atomic_write, refuse_source
from ..render.export import Report, export
from ..render.formats.text import as_text
from ..results.store import is_result_file
from ..study.schema import Saving
from ..study.validate import check_brief
from .output import Status, prints_to_stderr, say, show


def show_result(report: Report, form: Saving, file: str | None = None) -> Status:
    deliver(report, form, file)
    summary = report.content
    if not isinstance(summary, Summary):
        return Status.DONE
    if summary.is_incomplete():
        return Status.INCOMPLETE
    if not summary.gated:
        return Status.DONE
    if summary.regressions():
        return Status.REGRESSION
    is_unsure = summary.gate_is_blind() or summary.likely_regressions() or summary.gate_is_unsure()
    return Status.INCOMPLETE if is_unsure else Status.DONE


def report_format(arguments: Namespace) -> Format:
    """Also refuses, before any work, a report file that would replace a result or a source file."""
    file = arguments.output
    if file and is_result_file(Path(file)):
        raise InputError(f"--output {file} holds a result, which the report would replace. Name another file.")
    if file:
        refuse_source(Path(file))
    suffix = Path(file or "").suffix.lower()
    if suffix and suffix not in FORMAT_BY_SUFFIX and not arguments.option_format:
        raise InputError(f"--output {file}: no format has this ending. Use {', '.join(FORMAT_BY_SUFFIX)}, or --format.")
    return Format(arguments.option_format or FORMAT_BY_SUFFIX.get(suffix, Format.TEXT))


def report_form(arguments: Namespace, format: Format) -> Saving:
    check_brief(arguments.option_brief, arguments.option_verbose, format)
    return Saving(format=format, brief=bool(arguments.option_brief), verbose=bool(arguments.option_verbose))


def deliver(report: Report, form: Saving, file: str | None = None) -> None:
    """Of `form`, only the format, --brief and --verbose count."""
    report = report.shown(form.brief, form.verbose)
    to_stdout = not file or file == "-"
    # For a page, --replay runs the user's code. Text must see whether standard output is a terminal.
    with prints_to_stderr() if form.format == Format.HTML else contextlib.nullcontext():
        pieces = export(report, form.format, sys.stdout if to_stdout else None)
    if form.format == Format.CSV:
        # It has no place for the answer, nor for what speaks against its rows.
        say(as_text(report.shown(brief=True, verbose=False).blocks(Format.TEXT)).rstrip())
    if to_stdout:
        show(pieces, form.format)
        return
    with atomic_write(Path(file or "")) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)
    say(f"Report written to {file}")
