"""From a result to its summary."""

import msgspec
import numpy as np

from ..model.enums import DecidedBy
from ..model.ids import letter
from ..model.tasks import LEAST_JUDGED_SAMPLES
from ..results.schema import Benchmark, Failure, Record
from .comparisons import MeasuredPairs
from .findings import list_findings, overall_agreement
from .leaf_times import leaf_differences, slowest_leaf
from .notices import benchmark_notices, record_notices
from .pairs import Pair, threshold_of
from .stages import steps_on_sample, summarise_variant
from .summary import BenchmarkSummary, DatasetSummary, FailureSummary, NodeSummary, SlowSample, Summary, TableSummary
from .sweeps import list_sweeps
from .times import Series, divide, read_series, shown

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
