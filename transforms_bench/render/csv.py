"""CSV: raw rows, for a spreadsheet or a data frame."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..results.schema import Record

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def times_csv(record: Record) -> Iterator[str]:
    rows = (
        (benchmark.task, variant.name, row.sample_id, index, variant.steps[index], nanoseconds / 1000)
        for benchmark in record.benchmarks
        for row in benchmark.rows
        for variant, times in zip(benchmark.variants, row.times_ns, strict=True)
        if times and not variant.control
        for index, nanoseconds in enumerate(times)
    )
    return _csv("task,variant,sample_id,step_index,step,time_us", rows)


def loader_csv(record: Record) -> Iterator[str]:
    rows = (
        (benchmark.task, cell.variant, cell.workers, number, run.samples, seconds, cell.peak_bytes)
        for benchmark in record.benchmarks
        if (run := benchmark.loader)
        for cell in run.cells
        for number, seconds in enumerate(cell.seconds)
    )
    return _csv("task,variant,workers,round,samples,seconds,peak_bytes", rows)


def changes_csv(summary: Summary) -> Iterator[str]:
    rows = (
        (benchmark.task, one.variant, one.step, one.old_us, one.new_us, one.ratio, one.low, one.high, one.verdict)
        for benchmark in summary.benchmarks
        for changes in benchmark.changes
        for one in changes.entries
    )
    return _csv("task,variant,step,old_us,new_us,ratio,low,high,verdict", rows)


def profile_csv(profile: Profile) -> Iterator[str]:
    rows = (
        (variant.task, variant.name, step.name, kind, cost.name, cost.self_us, cost.calls)
        for variant in profile.variants
        for step in variant.steps
        for kind, costs in (("operator", step.operators), ("function", step.functions))
        for cost in costs
    )
    return _csv("task,variant,step,kind,name,self_us,calls", rows)


def _csv(header: str, rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """In pieces, since a merged result may have millions of rows."""
    yield header + "\n"
    rows = iter(rows)
    while batch := list(itertools.islice(rows, 10_000)):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in batch)
        yield text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name such as =A1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
