"""`compare`: two saved results."""

from argparse import Namespace
from pathlib import Path

from ..analysis.comparisons import GATE_THRESHOLD
from ..analysis.runs import compare_runs
from ..results.store import read_record
from ..study.validate import check_number
from ..workflows.reports import summary_report
from .reporting import deliver, exit_status, report_format, warn_beside_csv


def execute(arguments: Namespace) -> int:
    format = report_format(arguments)
    threshold = GATE_THRESHOLD if arguments.threshold is None else arguments.threshold
    check_number("threshold", threshold, 0)
    old, new = read_record(Path(arguments.old)), read_record(Path(arguments.new))
    summary = compare_runs(old, new, threshold, bool(arguments.fail_on_regression))
    deliver(summary_report(summary, format), format, arguments.report_file)
    warn_beside_csv(summary, format)
    return exit_status(summary)
