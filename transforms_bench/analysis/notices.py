"""When each warning about a measurement applies."""

from collections.abc import Iterator
from typing import Any

from ..model.enums import Kind, Verdict
from ..model.tasks import TASKS
from ..results.identity import environment_differences
from ..results.schema import Benchmark, Record
from .comparisons import Lineup
from .findings import name_list
from .summary import BenchmarkSummary
from .wording import Notice, NoticeKind

FEW_SAMPLES = 100
BUSY_REMEASURED, BUSY_DISTURBED = 0.2, 0.02


def benchmark_notices(benchmark: Benchmark, summary: BenchmarkSummary, lineup: Lineup, aim: Any) -> Iterator[Notice]:
    """`aim` is --precision."""
    samples, count = summary.dataset.num_samples, summary.measurements
    if 0 < samples < FEW_SAMPLES:
        yield NoticeKind.FEW_SAMPLES.notice(samples, FEW_SAMPLES)
    if summary.remeasured > max(BUSY_REMEASURED * count, 3) or summary.disturbed > max(BUSY_DISTURBED * count, 1):
        yield NoticeKind.BUSY_MACHINE.notice(summary.remeasured, count, summary.disturbed)
    if summary.control and summary.control.verdict in (Verdict.FASTER, Verdict.SLOWER):
        yield NoticeKind.NOISY_CONTROL.notice()
    if aim and benchmark.finished and (widest := lineup.widest_interval() * 100) > aim:
        yield NoticeKind.PRECISION_MISSED.notice(aim, summary.passes, widest)
    verdicts = [entry.verdict for changes in summary.changes for entry in changes.entries]
    if verdicts.count(Verdict.UNCLEAR) > len(verdicts) / 2:
        yield NoticeKind.MOSTLY_UNCLEAR.notice()
    if lineup.pairs and not lineup.builds and (stand_in := lineup.pairs[0].old.info.id) != lineup.baseline:
        yield NoticeKind.BASELINE_FAILED.notice(lineup.baseline, stand_in)
    own_images = benchmark.kind == Kind.CLASSIFICATION and benchmark.task not in TASKS
    if own_images and benchmark.failures and not benchmark.rows:
        yield NoticeKind.KIND.notice()
    opaque = {n: None for audited in benchmark.audit for n, output in audited.outputs.items() if not output.shape}
    if len(benchmark.variants) > 1 and opaque:
        yield NoticeKind.NOT_AUDITED.notice(name_list([benchmark.names()[index] for index in opaque]))
    yield from map(NoticeKind.INCIDENT.notice, benchmark.incidents)


def record_notices(record: Record) -> Iterator[Notice]:
    if missing := record.missing_shards():
        yield NoticeKind.MISSING_SHARDS.notice(", ".join(map(str, missing)), record.shard_count)
    elif not record.is_finished():
        done = ", ".join(f"{len({row.position for row in b.rows}):,} of {b.planned:,}" for b in record.benchmarks)
        merge, resume = "Merge again once the shards have finished", "Continue it with --resume --output FILE"
        yield NoticeKind.PARTIAL.notice(done, merge if record.shard_count else resume)
    if shard := record.study.measuring.shard:
        yield NoticeKind.SHARD.notice(shard)
    differences = [environment_differences(record.environment, node, machine=True) for node in record.other_nodes]
    if fields := list(dict.fromkeys(difference.partition(" ")[0] for found in differences for difference in found)):
        yield NoticeKind.DIFFERENT_NODES.notice(len(record.nodes()), ", ".join(fields))
    workers = record.study.loading.workers if any(benchmark.loader for benchmark in record.benchmarks) else []
    processes, threads, cpus = max([1, *workers]), max(record.study.process.threads), record.environment.get("cpus")
    if isinstance(cpus, int | float) and processes * threads > cpus:
        yield NoticeKind.OVERSUBSCRIBED.notice(f"{processes} workers of " if workers else "", threads, cpus)
