"""`compare`: two saved results."""

from argparse import Namespace
from pathlib import Path

from ..analysis.runs import compare_runs
from ..results.store import read_record
from ..study.schema import Study
from ..workflows.reports import changes_report
from .flags import flags_over
from .reporting import report_format, show_summary


def execute(arguments: Namespace) -> int:
    format, judging = report_format(arguments), flags_over(Study(), arguments).judging
    summary = compare_runs(read_record(Path(arguments.old)), read_record(Path(arguments.new)), judging)
    return show_summary(summary, changes_report(summary), format, arguments.output)
