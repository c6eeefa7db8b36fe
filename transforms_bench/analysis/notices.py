"""When each warning about a measurement applies."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ..model.enums import ChoiceReason, DataKind, EndedBy, Kind, RemarkKind, Verdict
from ..model.tasks import built_in_tasks
from ..results.identity import differing_fields
from ..results.plan import in_groups
from ..results.schema import AuditedSample, Benchmark, DataInfo, Record
from ..study.schema import Study
from .comparisons import MeasuredPairs
from .findings import name_list
from .summary import BenchmarkSummary
from .times import shown
from .wording import Notice, NoticeKind

FEW_SAMPLES = 100
# What Python and torchvision say when a step lacks its target, or gets one that it does not take.
_LACKS_TARGET = re.compile(r"missing 1 required positional argument|BoundingBoxes|bounding box|labels")
_HAS_TARGET = re.compile(r"takes (\d) positional arguments? but (?!\1)\d were given")
BUSY_REMEASURED = 0.2
BUSY_DISTURBED = 0.02
# A first sample is costly where it takes both this share of all the time, and this many times its due.
_COSTLY_SHARE = 0.1
_COSTLY_FACTOR = 10
_DOUBTS = {
    ChoiceReason.MANY_BATCHES: "it is iterated with gradients off, and for more batches than a check before training",
    ChoiceReason.SCRIPT_ENDED: "it was iterated with gradients off, and then the script ended",
    ChoiceReason.BACKWARD_PASS: "a training step began before any was iterated with gradients on",
}


def benchmark_notices(
    benchmark: Benchmark, summary: BenchmarkSummary, measured: MeasuredPairs, study: Study
) -> Iterator[Notice]:
    spent_budget = summary.ended_by == EndedBy.BUDGET
    if summary.table and summary.table.cut_short:
        yield NoticeKind.CUT_SHORT.notice(len(measured.open_pairs))
    if not summary.table and 0 < summary.dataset.num_samples < FEW_SAMPLES:
        yield _few_samples(benchmark, summary, study)
    yield from _on_attempts(benchmark) if summary.table else _on_samples(summary)
    if summary.control and summary.control.verdict in (Verdict.FASTER, Verdict.SLOWER):
        yield NoticeKind.NOISY_CONTROL.notice()
    aim = study.measuring.precision
    if aim and benchmark.finished and measured.widest_interval() * 100 > aim:
        more_images = "Further passes cannot stand in for more images: raise --num-samples, or --max-passes."
        remedy = "Raise --budget." if spent_budget else more_images
        yield NoticeKind.PRECISION_MISSED.notice(aim, summary.passes, measured.widest_interval() * 100, remedy)
    if drift := measured.largest_drift():
        yield NoticeKind.DRIFT.notice(drift.variant, drift.least, drift.largest)
    verdicts = [entry.verdict for changes in summary.changes for entry in changes.entries]
    if verdicts.count(Verdict.UNCLEAR) > len(verdicts) / 2:
        yield NoticeKind.MOSTLY_UNCLEAR.notice("--budget" if spent_budget else "--num-samples and --rounds")
    if measured.pairs and not measured.is_between_builds:
        stand_in = measured.pairs[0].old.info.id
        if stand_in != measured.baseline:
            yield NoticeKind.BASELINE_FAILED.notice(measured.baseline, stand_in)
    if study.judging.fail_on_regression and all(one.low is None for one in summary.comparisons):
        yield NoticeKind.UNJUDGED.notice(benchmark.task)
    yield from notices_on_loaders(benchmark.dataset)
    yield from _on_own_data(benchmark, summary, measured)
    yield from _hints(benchmark)
    yield from _on_outputs(benchmark)
    yield from _on_remarks(benchmark)
    yield from map(NoticeKind.INCIDENT.notice, dict.fromkeys(benchmark.incidents))


def _few_samples(benchmark: Benchmark, summary: BenchmarkSummary, study: Study) -> Notice:
    samples = summary.dataset.num_samples
    is_of_all_data = not study.measuring.shard and not study.data.samples
    if summary.ended_by == EndedBy.BUDGET and benchmark.planned >= FEW_SAMPLES:
        remedy = "Raise --budget."
    elif is_of_all_data and benchmark.planned <= samples < (study.data.num_samples or FEW_SAMPLES):
        remedy = f"The data has no more, so give it {FEW_SAMPLES} or more."
    else:
        remedy = f"Use {FEW_SAMPLES} or more (--num-samples)."
    return NoticeKind.FEW_SAMPLES.notice("1 sample" if samples == 1 else f"{samples} samples", remedy)


def _on_samples(summary: BenchmarkSummary) -> Iterator[Notice]:
    count = summary.measurements
    if summary.remeasured > max(BUSY_REMEASURED * count, 3) or summary.disturbed > max(BUSY_DISTURBED * count, 1):
        yield NoticeKind.BUSY_MACHINE.notice(max(summary.remeasured, summary.disturbed), count, summary.disturbed)


def _on_attempts(benchmark: Benchmark) -> Iterator[Notice]:
    """Among the hundreds of cells of a table, some are disturbed on every sample."""
    disturbed = [attempt.is_disturbed() for row in benchmark.rows for attempt in row.attempts if attempt.used]
    if sum(disturbed) > max(BUSY_DISTURBED * len(disturbed), 1):
        yield NoticeKind.BUSY_KERNELS.notice(sum(disturbed), len(disturbed))


def notices_on_loaders(data: DataInfo) -> list[Notice]:
    doubtful = [loaders for loaders in data.loaders if loaders.reason in _DOUBTS]
    return [NoticeKind.NOT_TRAINING.notice(loaders.script, _DOUBTS[loaders.reason]) for loaders in doubtful]


def _on_own_data(benchmark: Benchmark, summary: BenchmarkSummary, measured: MeasuredPairs) -> Iterator[Notice]:
    workers = [loaders.taken.workers for loaders in benchmark.dataset.loaders]
    if len(set(workers)) > 1 and not benchmark.loader:
        yield NoticeKind.OTHER_LOADING.notice(" against ".join(map(str, workers)))
    if benchmark.dataset.kind != DataKind.DATASET:
        return
    for series in shown(measured.series):
        if series.stages_us is not None:
            times_us = series.total_us + series.stages_us[:, :2].sum(axis=1)
            share = times_us[series.images == 0].sum() / max(times_us.sum(), 1e-6)
            if share > max(_COSTLY_SHARE, _COSTLY_FACTOR / len(set(series.images))):
                yield NoticeKind.COSTLY_START.notice(series.info.id, share, summary.dataset.num_samples)


def _hints(benchmark: Benchmark) -> Iterator[Notice]:
    errors = " ".join(failure.message.partition("\n")[0] for failure in benchmark.failures)
    if benchmark.task not in built_in_tasks() and benchmark.dataset.kind != DataKind.DATASET:
        if benchmark.kind == Kind.CLASSIFICATION and _LACKS_TARGET.search(errors) and "KeyError" not in errors:
            yield NoticeKind.KIND.notice()
        elif benchmark.kind != Kind.CLASSIFICATION and _HAS_TARGET.search(errors):
            yield NoticeKind.ONE_INPUT.notice()
        elif errors:
            yield from hints_on_data(benchmark.dataset)


def hints_on_data(data: DataInfo) -> list[Notice]:
    """What may have made a user's steps fail. COCO too has a few grey images, which explain nothing."""
    return [NoticeKind.CONVERTED.notice()] if data.converted_share > 0.5 else []


def _on_outputs(benchmark: Benchmark) -> Iterator[Notice]:
    names = benchmark.names()
    opaque: dict[int, list[str]] = {}
    for audited in benchmark.audit:
        for index, output in audited.outputs.items():
            if output.opaque:
                opaque.setdefault(index, output.opaque)
    if len(names) > 1 and opaque:
        places = ", ".join(dict.fromkeys(place for listed in opaque.values() for place in listed))
        yield NoticeKind.NOT_AUDITED.notice(name_list([names[index] for index in opaque]), places)
    if len(names) > 1 and benchmark.audit and benchmark.dataset.flat_share > 0.5:
        yield NoticeKind.FLAT_IMAGES.notice()
    of_each_sample = [_mixed_layouts(benchmark, audited) for audited in benchmark.audit]
    if mixed := [layouts for layouts in of_each_sample if layouts]:
        first = "; ".join(f"{layout} from {name_list(some)}" for layout, some in mixed[0].items())
        yield NoticeKind.LAYOUTS.notice(first, len(mixed), len(benchmark.audit))


def _mixed_layouts(benchmark: Benchmark, audited: AuditedSample) -> dict[str, list[str]] | None:
    """By layout, the variants of the first group that returned several, unless a sweep asked for those."""
    compared = sorted({index for pairs in audited.pairs.values() for pair in pairs for index in pair})
    for group in in_groups(benchmark.variants, compared):
        by_layout: dict[str, list[str]] = {}
        for index in group:
            variant = benchmark.variants[index]
            output = audited.outputs.get(index)
            if output and output.layout and "memory_layout" not in variant.labels:
                by_layout.setdefault(output.layout, []).append(str(variant.id))
        if len(by_layout) > 1:
            return by_layout
    return None


def _on_remarks(benchmark: Benchmark) -> Iterator[Notice]:
    """Variants of which the same was noticed share a warning."""
    names_by_remark: dict[tuple[str, str, str | None, str | None], list[str]] = {}
    for remark in benchmark.remarks:
        if remark.kind == RemarkKind.SLOW_LINE:
            continue
        variant = replace(benchmark.variants[remark.variant].id, twin=False)
        build = variant.build if remark.kind == RemarkKind.SHADOW else None
        names_by_remark.setdefault((remark.kind, remark.detail, remark.step, build), []).append(str(variant))
    for (kind, detail, step, build), names in names_by_remark.items():
        variants = name_list(list(dict.fromkeys(names)))
        yield NoticeKind(kind).notice(variants=variants, step=step or "a step", detail=detail, build=build)


def record_notices(record: Record) -> Iterator[Notice]:
    if missing := record.missing_shards():
        yield NoticeKind.MISSING_SHARDS.notice(", ".join(map(str, missing)), record.shard_count)
    elif not record.is_finished():
        done = ", ".join(f"{len({row.position for row in b.rows}):,} of {b.planned:,}" for b in record.benchmarks)
        merge = "Merge again once the shards have finished"
        resume = "Continue it with --resume --output FILE"
        yield NoticeKind.PARTIAL.notice(done, merge if record.shard_count else resume)
    if shard := record.study.measuring.shard:
        yield NoticeKind.SHARD.notice(shard)
    differences = [differing_fields(record.environment, node, machine=True) for node in record.other_nodes]
    if fields := list(dict.fromkeys(field for found in differences for field in found)):
        yield NoticeKind.DIFFERENT_NODES.notice(len(record.nodes()), ", ".join(fields))
    workers = record.study.loading.workers if any(benchmark.loader for benchmark in record.benchmarks) else []
    processes = max([1, *workers, *(epoch.workers for benchmark in record.benchmarks for epoch in benchmark.epochs)])
    threads = max(record.study.process.threads)
    cpus = record.environment.get("cpus")
    if isinstance(cpus, int | float) and processes * threads > cpus:
        yield NoticeKind.OVERSUBSCRIBED.notice(f"{processes} workers of " if workers else "", threads, cpus)
