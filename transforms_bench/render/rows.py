"""Each kind of report as one flat table, its header first."""

from collections.abc import Iterator
from typing import Any

from ..analysis.profile import Profile
from ..analysis.summary import Summary
from ..analysis.tuning import Tuning
from ..results.schema import Record

Rows = Iterator[tuple[Any, ...]]


def time_rows(record: Record) -> Rows:
    yield "task", "variant", "sample_id", "step_index", "step", "time_us"
    for benchmark in record.benchmarks:
        names = benchmark.names()
        for row in benchmark.rows:
            for attempt in sorted(row.attempts, key=lambda attempt: attempt.variant):
                if attempt.used and not (variant := benchmark.variants[attempt.variant]).id.twin:
                    for index, (step, time) in enumerate(zip(variant.steps, attempt.steps_ns, strict=True)):
                        yield benchmark.task, names[attempt.variant], row.sample_id, index, step.name, time / 1000


def epoch_rows(record: Record) -> Rows:
    yield "task", "variant", "workers", "round", "samples", "seconds", "peak_bytes"
    for benchmark in record.benchmarks:
        for (variant, workers), epochs in benchmark.epochs_by_cell().items():
            name = str(benchmark.variants[variant].id)
            peak = max(epoch.peak_bytes for epoch in epochs)
            for number, epoch in enumerate(epochs):
                samples = benchmark.loader and benchmark.loader.samples
                yield benchmark.task, name, workers, number, samples, epoch.seconds, peak


def change_rows(summary: Summary) -> Rows:
    yield "task", "variant", "step", "old_us", "new_us", "ratio", "low", "high", "verdict"
    for benchmark in summary.benchmarks:
        for one in (entry for changes in benchmark.changes for entry in changes.entries):
            yield benchmark.task, one.variant, one.step, one.old_us, one.new_us, *one.fields()


def profile_rows(profile: Profile) -> Rows:
    yield "task", "variant", "step", "kind", "name", "self_us", "calls"
    for variant in profile.variants:
        for step in variant.steps:
            for kind, costs in step.costs().items():
                yield from ((variant.task, variant.name, step.name, kind, c.name, c.self_us, c.calls) for c in costs)


def tuning_rows(tuning: Tuning) -> Rows:
    yield "task", "variant", "kind", "name", "ratio", "text"
    for tuned in tuning.tuned:
        found: list[tuple[Any, ...]] = [("whole", "", tuned.ratio, tuned.outputs)]
        found += [("rewrite", one.name, one.ratio, one.description) for one in tuned.rewrites]
        found += [("rejected", one.name, None, one.reason) for one in tuned.rejected]
        found += [("idea", one.name, one.end_to_end and one.end_to_end.ratio, one.description) for one in tuned.ideas]
        yield from ((tuned.task, tuned.variant, *row) for row in found)
