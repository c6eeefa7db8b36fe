"""From a result to its summary, with the warnings that apply.

A result holds only raw times and observations. All figures are worked out here each time that it is opened, so a report
may choose another baseline or threshold. The summary's shape and the warnings' words are in `results/summary.py`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from ..options.schema import Study
from ..report.words import name_list
from ..results.merge import differing_fields
from ..results.schema import AuditedSample, Benchmark, DataInfo, Failure, Record, in_groups
from ..results.summary import (
    BenchmarkSummary,
    DatasetSummary,
    FailureSummary,
    NodeSummary,
    Notice,
    NoticeKind,
    SlowSample,
    Summary,
    TableSummary,
)
from ..runtime.model.names import ChoiceReason, DataKind, DecidedBy, EndedBy, Kind, RemarkKind, Verdict, letter
from ..runtime.model.tasks import LEAST_JUDGED_SAMPLES, built_in_tasks
from .comparisons import MeasuredPairs, list_sweeps
from .findings import list_findings, overall_agreement
from .stages import leaf_differences, slowest_leaf, steps_on_sample, summarise_variant
from .statistics import Pair, Series, divide, read_series, shown, threshold_of

_SLOWEST_SAMPLES = 3


def summarise(record: Record, pairs: type[MeasuredPairs] = MeasuredPairs) -> Summary:
    study = record.study
    return Summary(
        benchmarks=[summarise_benchmark(benchmark, record, pairs) for benchmark in record.benchmarks],
        environment=record.environment,
        interpreters=record.interpreters,
        against=record.against or msgspec.UNSET,
        full_environment=record.full_environment if study.saving.full_env else None,
        partial=not record.is_finished(),
        threshold=threshold_of(study.judging, len(study.process.builds()) > 1),
        gated=study.judging.fail_on_regression,
        strict=study.judging.strict,
        warnings=list(record_notices(record)),
        command=record.command,
        created=record.created,
    )


def summarise_benchmark(
    benchmark: Benchmark, record: Record, pairs: type[MeasuredPairs] = MeasuredPairs
) -> BenchmarkSummary:
    study = record.study
    rows = benchmark.rows
    data = benchmark.dataset
    measured = pairs(benchmark, read_series(benchmark), study.judging, len(record.benchmarks))
    series = shown(measured.series)
    plan = benchmark.plan
    # The cells of a table do different jobs, so that no matrix or ranking of them means anything.
    peers = [] if plan.is_table() else series
    first_pass = [row for row in rows if not row.pass_index]
    samples = sum(row.samples for row in first_pass)
    annotations = sum(row.annotations for row in first_pass)
    # A failed variant keeps its letter, so that --baseline means the same before and after the run.
    letters = {variant.id: letter(index) for index, variant in enumerate(benchmark.variants)}
    variants = [summarise_variant(one, letters[one.info.id], benchmark) for one in series]
    summary = BenchmarkSummary(
        task=benchmark.task,
        dataset=DatasetSummary(data.kind, data.source, samples, annotations, data.notes, data.loaders),
        passes=len({row.pass_index for row in rows}),
        measurements=len(rows),
        remeasured=sum(row.repeats > 0 for row in rows),
        disturbed=sum(row.disturbed for row in rows),
        rechecked=sum(row.rechecks > 0 for row in rows) or msgspec.UNSET,
        rounds=len({row.round for row in rows}) if measured.is_between_builds or plan.has_several_scripts else None,
        ended_by=benchmark.ended_by,
        variants=variants,
        ids={str(variant.id): variant.id for variant in benchmark.variants},
        slowdown=[[_slowdown(Pair(row, column)) for column in peers] for row in peers],
        confidence=measured.rule.confidence,
        comparisons=measured.comparisons(),
        control=measured.control(),
        changes=measured.changes(),
        sweeps=list_sweeps(series, measured.rule),
        nodes=_nodes(benchmark, series, record),
        audited_samples=len(benchmark.audit),
        recorded_samples=sum(bool(audited.records) for audited in benchmark.audit),
        outputs_compared=any(audited.pairs for audited in benchmark.audit),
        outputs=overall_agreement(benchmark),
        judged_end_to_end=plan.decided_by == DecidedBy.END_TO_END,
        findings=list_findings(benchmark, study.what.like_for_like),
        slowest=_slowest(benchmark, peers),
        failures=name_failures(benchmark.reported_failures(), benchmark.names()),
    )
    by_name = {variant.name: variant for variant in variants}
    for found in summary.comparisons:
        found.leaves = leaf_differences(by_name[found.variant].steps, by_name[found.baseline].steps)
    if plan.is_table():
        cut_short = bool(measured.open_pairs) and len(rows) < LEAST_JUDGED_SAMPLES
        summary.table = TableSummary(plan.rows, plan.columns, benchmark.left_out, cut_short)
    summary.warnings = list(benchmark_notices(benchmark, summary, measured, study))
    return summary


def name_failures(failures: list[Failure], names: list[str]) -> list[FailureSummary]:
    return [FailureSummary(names[one.variant], one.message, one.step, one.sample_id, one.seed) for one in failures]


def _slowdown(pair: Pair) -> float:
    new, old = (float(np.median(side.column(pair.total))) for side in (pair.new, pair.old))
    return divide(new, old)


def _nodes(benchmark: Benchmark, series: list[Series], record: Record) -> list[NodeSummary]:
    if not record.other_nodes:
        return []
    nodes = np.array([row.node for row in benchmark.rows])
    summaries = []
    for index, node in enumerate(record.nodes()):
        if count := int((nodes == index).sum()):
            there = [one.select(nodes[one.rows] == index) for one in series if index in nodes[one.rows]]
            comparisons = MeasuredPairs(benchmark, there, record.study.judging, len(record.benchmarks)).comparisons()
            summaries.append(NodeSummary(str(node.get("host")), str(node.get("cpu")), count, comparisons))
    return summaries


def _slowest(benchmark: Benchmark, series: list[Series]) -> list[SlowSample]:
    """Each row is named once, with the variant that took longest on it."""
    candidates = [
        (one, int(place))
        for one in series
        if one.total_us.any()
        for place in np.argsort(-one.total_us, kind="stable")[:_SLOWEST_SAMPLES]
    ]
    candidates.sort(key=lambda candidate: -candidate[0].total_us[candidate[1]])
    by_row: dict[int, tuple[Series, int]] = {}
    for one, place in candidates:
        by_row.setdefault(int(one.rows[place]), (one, place))
    return [_slow_sample(benchmark, one, place) for one, place in list(by_row.values())[:_SLOWEST_SAMPLES]]


def _slow_sample(benchmark: Benchmark, series: Series, place: int) -> SlowSample:
    row = benchmark.rows[series.rows[place]]
    steps = steps_on_sample(series, place, benchmark)
    step = max(steps, key=lambda step: step.mean)
    total_us = float(series.total_us[place])
    return SlowSample(row.sample_id, row.pass_index, str(series.info.id), step.name, total_us, *slowest_leaf(steps))


# --- When each warning about a measurement applies.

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
