"""Warnings about a measurement. Each has a kind, and says what to do."""

from collections.abc import Iterator

from ..model.enums import Kind, NoticeKind, Verdict
from ..model.tasks import TASKS
from ..results.identity import environment_differences
from ..results.schema import Benchmark, Record
from .comparisons import Lineup
from .findings import name_list
from .summary import BenchmarkSummary, Notice

FEW_SAMPLES = 100
BUSY_REMEASURED, BUSY_DISTURBED = 0.2, 0.02


def benchmark_notices(
    benchmark: Benchmark, summary: BenchmarkSummary, lineup: Lineup, precision: float | None
) -> Iterator[Notice]:
    samples, count = summary.dataset.num_samples, summary.measurements
    if 0 < samples < FEW_SAMPLES:
        yield Notice(
            NoticeKind.FEW_SAMPLES,
            f"Only {samples} samples: rare slow ones may be missing, which makes the intervals too narrow. "
            f"Use {FEW_SAMPLES} or more (--num-samples).",
        )
    if summary.remeasured > max(BUSY_REMEASURED * count, 3) or summary.disturbed > max(BUSY_DISTURBED * count, 1):
        yield Notice(
            NoticeKind.BUSY_MACHINE,
            f"The machine was busy: {summary.remeasured:,} of {count:,} samples were disturbed, and "
            f"{summary.disturbed:,} stayed so. Close other programs, or ask for a node of your own (--exclusive).",
        )
    if summary.control and summary.control.verdict in (Verdict.FASTER, Verdict.SLOWER):
        yield Notice(
            NoticeKind.NOISY_CONTROL,
            "The baseline differs from its own twin, so differences of that size mean nothing here. "
            "Run again on a quieter machine, and check that no step keeps state between calls.",
        )
    if precision and benchmark.finished and (widest := lineup.widest_interval() * 100) > precision:
        yield Notice(
            NoticeKind.PRECISION_MISSED,
            f"--precision {precision:g} was not reached in {summary.passes} passes; the widest interval is "
            f"+/-{widest:.2g}%. Further passes cannot stand in for more images: raise --num-samples, or --max-passes.",
        )
    verdicts = [entry.verdict for changes in summary.changes for entry in changes.entries]
    if verdicts.count(Verdict.UNCLEAR) > len(verdicts) / 2:
        yield Notice(
            NoticeKind.MOSTLY_UNCLEAR,
            "Most changes are unclear, so a regression could hide among them. Raise --num-samples and --rounds.",
        )
    baseline = str(lineup.baseline)
    if summary.comparisons and lineup.baseline.build is None and summary.comparisons[0].baseline != baseline:
        stand_in = summary.comparisons[0].baseline
        yield Notice(NoticeKind.BASELINE_FAILED, f"The baseline '{baseline}' failed, so '{stand_in}' stands in for it.")
    if (
        benchmark.failures
        and not benchmark.rows
        and benchmark.kind == Kind.CLASSIFICATION
        and benchmark.task not in TASKS
    ):
        yield Notice(
            NoticeKind.KIND, 'The steps were given an image alone. If they need targets, set kind = "detection".'
        )
    outputs = [item for audited in benchmark.audit for item in audited.outputs.items()]
    if len(benchmark.variants) > 1 and (
        opaque := list({str(benchmark.variants[n].id): 0 for n, one in outputs if not one.shape})
    ):
        yield Notice(
            NoticeKind.NOT_AUDITED,
            f"The audit cannot compare the output of {name_list(opaque)}. Return a tensor, an array or a PIL image.",
        )
    for incident in benchmark.incidents:
        yield Notice(NoticeKind.INCIDENT, incident)


def record_notices(record: Record) -> Iterator[Notice]:
    if missing := record.missing_shards():
        yield Notice(
            NoticeKind.MISSING_SHARDS,
            f"Partial result: shards {', '.join(map(str, missing))} of {record.shard_count} are missing. "
            "Run them, and merge again.",
        )
    elif not record.is_finished():
        done = ", ".join(f"{len({row.position for row in b.rows}):,} of {b.planned:,}" for b in record.benchmarks)
        remedy = (
            "Merge again once the shards have finished"
            if record.shard_count
            else "Continue it with --resume --output FILE"
        )
        yield Notice(NoticeKind.PARTIAL, f"Partial result: the run stopped after {done} samples. {remedy}.")
    if record.study.measuring.shard:
        yield Notice(
            NoticeKind.SHARD, f"This is shard {record.study.measuring.shard} alone. Join the shards with `merge`."
        )
    differences = [environment_differences(record.environment, node, machine=True) for node in record.other_nodes]
    if fields := list(dict.fromkeys(difference.partition(" ")[0] for found in differences for difference in found)):
        yield Notice(
            NoticeKind.DIFFERENT_NODES,
            f"The samples ran on {len(record.nodes())} nodes that differ in {', '.join(fields)}. Each ratio is paired "
            "on one node, but the times in the tables mix them. --constraint keeps to one kind of node.",
        )
    workers = record.study.loading.workers if any(benchmark.loader for benchmark in record.benchmarks) else []
    processes, threads, cpus = max([1, *workers]), max(record.study.process.threads), record.environment.get("cpus")
    if isinstance(cpus, int | float) and processes * threads > cpus:
        yield Notice(
            NoticeKind.OVERSUBSCRIBED,
            (f"{processes} workers of " if workers else "")
            + f"{threads} thread(s) exceed the {cpus:g} processors that this job may use, so they take turns. "
            "Use fewer, or ask for more processors.",
        )
