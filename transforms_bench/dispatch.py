"""The one place that knows all commands: it picks the one for a study or a result, for the command line and the API.

No command imports another. What `--against` adds to a run, to `loader` and to `profile` is therefore joined here too.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from .bench.compare import compare_runs
from .bench.comparisons import MeasuredPairs
from .bench.report import Layout, run_report
from .bench.run import run_study
from .bench.schedule import stopping_rule
from .bench.summarise import summarise
from .builds.checkout import checked_out
from .kernels.report import KernelsLayout
from .kernels.screening import ScreenedPairs, screening_rule
from .loader import LoaderLayout, summarise_loaders
from .options.schema import Judging, Study
from .report.blocks import Report
from .results.schema import Record
from .results.store import Outcome
from .results.summary import Summary
from .runtime.model.tasks import KERNELS
from .watch.report import compare_watched, watch_report

T = TypeVar("T")


def measure(workflow: Callable[..., T], study: Study, *arguments: Any, **keywords: Any) -> T:
    with checked_out(study) as checkout:
        return workflow(study, *arguments, checkout=checkout, **keywords)


def run_any(study: Study, *arguments: Any, **keywords: Any) -> Outcome:
    """`kernels` is typed as a task of a run."""
    stopping = screening_rule if KERNELS in study.what.tasks else stopping_rule
    return run_study(study, *arguments, stopping=stopping, **keywords)  # type: ignore[misc]


def summary_of(record: Record) -> Summary:
    """Of any but a result of `watch`."""
    if any(benchmark.loader for benchmark in record.benchmarks):
        return summarise_loaders(record)
    return summarise(record, ScreenedPairs if record.benchmarks[0].plan.is_table() else MeasuredPairs)


def report_of(record: Record, replay: bool = False) -> Report:
    if record.watched:
        return watch_report(record)
    summary = summary_of(record)
    return run_report(summary, _layout_of(summary), record, replay)


def comparison_of(old: Record, new: Record, judging: Judging, old_build: str | None, new_build: str | None) -> Report:
    if old.watched or new.watched:
        return compare_watched(old, new)
    summary = compare_runs(old, new, judging, old_build, new_build)
    return run_report(summary, _layout_of(summary))


def _layout_of(summary: Summary) -> Layout:
    if any(benchmark.loader for benchmark in summary.benchmarks):
        return LoaderLayout()
    return KernelsLayout() if summary.benchmarks[0].table else Layout()
