"""Each kind of report as one flat table, its header first."""

from collections.abc import Iterator
from typing import Any

from ..analysis.summary import Summary
from ..results.schema import Record

Rows = Iterator[tuple[Any, ...]]


def time_rows(record: Record) -> Rows:
    yield "task", "variant", "sample_id", "step_index", "step", "time_us"
    for benchmark in record.benchmarks:
        names = benchmark.names()
        for row in benchmark.rows:
            for attempt in sorted(row.attempts, key=lambda attempt: attempt.variant):
                variant = benchmark.variants[attempt.variant]
                if attempt.used and not variant.id.twin:
                    for index, (step, time) in enumerate(zip(variant.steps, attempt.steps_ns, strict=True)):
                        yield benchmark.task, names[attempt.variant], row.sample_id, index, step.name, time / 1000


def change_rows(summary: Summary) -> Rows:
    yield "task", "variant", "step", "old_us", "new_us", "ratio", "low", "high", "verdict"
    for benchmark in summary.benchmarks:
        for changes in benchmark.changes:
            for one in changes.entries:
                yield benchmark.task, one.variant, one.step, one.old_us, one.new_us, *one.fields()
