"""Where a report goes, and the exit status that it gives."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ..analysis.summarise import summarise
from ..analysis.summary import Summary
from ..model.enums import FORMAT_BY_SUFFIX, Format
from ..model.errors import InputError
from ..model.files import atomic_write, refuse_source
from ..render.context import problem_blocks
from ..render.export import Report, export
from ..render.formats.text import blocks_as_text
from ..results.schema import Record
from ..results.store import is_result_file
from ..study.schema import Saving
from ..workflows.reports import result_report
from .output import Status, prints_to_stderr, say, show


def show_result(record: Record, form: Saving, file: str | None = None, replay: bool = False) -> Status:
    summary = summarise(record)
    return show_summary(summary, result_report(record, summary, replay), form, file)


def show_summary(summary: Summary, report: Report, form: Saving, file: str | None) -> Status:
    """Of `form`, only the format and --brief count."""
    deliver(replace(report, brief=form.brief), form.format, file)
    if form.format == Format.CSV:
        # CSV has no place for these.
        _say_problems(summary)
    if summary.is_incomplete() or summary.gate_is_blind() or summary.strict_gate_is_unsure():
        return Status.INCOMPLETE
    regressed = summary.gated and any(benchmark.regressions() for benchmark in summary.benchmarks)
    return Status.REGRESSION if regressed else Status.DONE


def _say_problems(summary: Summary) -> None:
    failures = [failure for benchmark in summary.benchmarks for failure in benchmark.failures]
    warnings = [warning for benchmark in summary.benchmarks for warning in benchmark.warnings]
    if blocks := problem_blocks(failures, warnings + summary.warnings):
        say(blocks_as_text(blocks).rstrip())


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


def deliver(report: Report, format: Format, file: str | None) -> None:
    with prints_to_stderr():
        pieces = export(report, format)
    if not file or file == "-":
        show(pieces, format)
        return
    with atomic_write(Path(file)) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)
    say(f"Report written to {file}")
