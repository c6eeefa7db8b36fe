"""Each kind of report as one flat table, its header first."""

from collections.abc import Iterator
from typing import Any

from ..analysis.profile import Profile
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


def epoch_rows(record: Record) -> Rows:
    """The last column is there only where it is ever true."""
    has_configured = any(epoch.as_configured for benchmark in record.benchmarks for epoch in benchmark.epochs)
    columns = None if has_configured else -1
    yield ("task", "variant", "workers", "round", "samples", "seconds", "peak_bytes", "as_configured")[:columns]
    for benchmark in record.benchmarks:
        for epochs in benchmark.epochs_by_cell():
            name = str(benchmark.variants[epochs[0].variant].id)
            peak = max(epoch.peak_bytes for epoch in epochs)
            for number, epoch in enumerate(epochs):
                samples = epoch.samples or (benchmark.loader.samples if benchmark.loader else None)
                row = benchmark.task, name, epoch.workers, number, samples, epoch.seconds, peak, epoch.as_configured
                yield row[:columns]


def change_rows(summary: Summary) -> Rows:
    yield "task", "variant", "step", "old_us", "new_us", "ratio", "low", "high", "verdict"
    for benchmark in summary.benchmarks:
        for changes in benchmark.changes:
            for one in changes.entries:
                yield benchmark.task, one.variant, one.step, one.old_us, one.new_us, *one.fields()


def profile_rows(profile: Profile) -> Rows:
    yield "task", "variant", "step", "kind", "name", "self_us", "calls"
    for variant in profile.variants:
        for step in variant.steps:
            for kind, costs in step.costs().items():
                for cost in costs:
                    yield variant.task, variant.name, step.name, kind, cost.name, cost.self_us, cost.calls
