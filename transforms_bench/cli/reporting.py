"""Where a report goes, and the exit status that it gives."""

from argparse import Namespace
from pathlib import Path

from ..analysis.summarise import summarise
from ..analysis.summary import Summary
from ..model.errors import InputError
from ..model.files import atomic_write
from ..render.context import problem_blocks
from ..render.text import blocks_as_text
from ..results.schema import Record
from ..results.store import is_result_file
from ..study.schema import FORMAT_BY_SUFFIX
from ..workflows.reports import Report, result_report
from .output import DONE, INCOMPLETE, REGRESSION, prints_to_stderr, say, show


def show_result(record: Record, format: str, file: str | None = None) -> int:
    summary = summarise(record)
    with prints_to_stderr():
        report = result_report(record, summary, format)
    deliver(report, format, file)
    warn_beside_csv(summary, format)
    return exit_status(summary)


def warn_beside_csv(summary: Summary, format: str) -> None:
    """CSV has no place for them."""
    if format == "csv":
        failures = [failure for benchmark in summary.benchmarks for failure in benchmark.failures]
        warnings = [warning for benchmark in summary.benchmarks for warning in benchmark.warnings]
        if blocks := problem_blocks(failures, warnings + summary.warnings):
            say(blocks_as_text(blocks).rstrip())


def exit_status(summary: Summary) -> int:
    if summary.is_incomplete():
        return INCOMPLETE
    return REGRESSION if summary.gated and any(benchmark.regressions() for benchmark in summary.benchmarks) else DONE


def report_format(arguments: Namespace) -> str:
    """Also refuses, before any work, a report file that would replace a result."""
    if (file := arguments.report_file) and is_result_file(Path(file)):
        raise InputError(f"--output {file} holds a result, which the report would replace. Name another file.")
    suffix = Path(file or "").suffix.lower()
    if suffix and suffix not in FORMAT_BY_SUFFIX and not arguments.format:
        raise InputError(f"--output {file}: no format has this ending. Use {', '.join(FORMAT_BY_SUFFIX)}, or --format.")
    return str(arguments.format or FORMAT_BY_SUFFIX.get(suffix, "text"))


def deliver(report: Report, format: str, file: str | None) -> None:
    if not file or file == "-":
        return show(report, format)
    with atomic_write(Path(file)) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in report)
    say(f"Report written to {file}")
