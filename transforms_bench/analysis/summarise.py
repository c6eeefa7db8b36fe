"""From a result to its summary."""

import numpy as np

from ..results.schema import Benchmark, Record
from ..study.schema import Study
from .changes import list_changes
from .comparisons import across_builds, compare_control, compare_variants, confidence_of, find_pairs, threshold_of
from .findings import has_peers, list_findings
from .intervals import paired_ratio
from .names import letter
from .notices import benchmark_notices, record_notices
from .summary import BenchmarkSummary, Changes, DatasetSummary, NodeSummary, SlowSample, Summary, VariantSummary
from .sweeps import list_sweeps
from .throughput import summarise_loader
from .times import Series, Times, divide, figures, read_times


def summarise(record: Record) -> Summary:
    return Summary(
        benchmarks=[summarise_benchmark(benchmark, record) for benchmark in record.benchmarks],
        environment=record.environment,
        interpreters=record.interpreters,
        full_environment=record.full_environment if record.study.full_env else None,
        partial=not record.is_finished(),
        threshold=threshold_of(record.study),
        gated=record.study.fail_on_regression,
        warnings=list(record_notices(record)),
        command=record.command,
        created=record.created,
    )


def summarise_benchmark(benchmark: Benchmark, record: Record) -> BenchmarkSummary:
    study, rows, dataset, times = record.study, benchmark.rows, benchmark.dataset, read_times(benchmark)
    annotations = {row.position: row.annotations for row in rows}
    # A failed variant keeps its letter, so that --baseline means the same before and after the run.
    letters = {variant.name: letter(index) for index, variant in enumerate(benchmark.variants)}
    variants = [_variant(series, letters[series.info.name]) for series in times.series]
    summary = BenchmarkSummary(
        task=benchmark.task,
        dataset=DatasetSummary(
            dataset.kind, dataset.source, len(annotations), sum(annotations.values()), dataset.notes
        ),
        passes=len({row.pass_index for row in rows}),
        measurements=len(rows),
        remeasured=sum(row.attempts > 1 for row in rows),
        disturbed=sum(row.disturbed for row in rows),
        variants=variants,
        slowdown=[[divide(row.total.median, column.total.median) for column in variants] for row in variants],
        confidence=confidence_of(find_pairs(benchmark, times, study), study),
        comparisons=compare_variants(benchmark, times, study),
        control=compare_control(benchmark, times, study),
        sweeps=list_sweeps(times),
        nodes=_nodes(benchmark, times, record),
        audited_samples=len(benchmark.audit),
        outputs_compared=any(map(has_peers, benchmark.audit)),
        findings=list_findings(benchmark, study.like_for_like),
        slowest=_slowest(benchmark, times),
        failures=benchmark.reported_failures(),
    )
    if across_builds(study):
        summary.changes = _changes(times, study, summary.confidence)
    if benchmark.loader:
        processors = float(record.environment.get("cpus", 1)) / max(study.threads)
        summary.loader = summarise_loader(benchmark.loader, variants, processors)
    summary.warnings = list(benchmark_notices(benchmark, summary, study))
    return summary


def _variant(series: Series, letter: str) -> VariantSummary:
    *steps, total = (figures(name, column) for name, column in series.columns().items())
    return VariantSummary(series.info.name, letter, series.info.labels, steps, total, divide(1e6, total.mean))


def _changes(times: Times, study: Study, confidence: float) -> list[Changes]:
    def side(interpreter: str) -> dict[str, Series]:
        return {series.info.local_name: series for series in times.series if series.info.interpreter == interpreter}

    first, *others = study.python
    return [
        list_changes(
            (first, other),
            side(first),
            side(other),
            lambda new, old: paired_ratio(new, old, times.groupings(), confidence),
            threshold_of(study),
        )
        for other in others
    ]


def _nodes(benchmark: Benchmark, times: Times, record: Record) -> list[NodeSummary]:
    nodes, summaries = np.array([row.node for row in benchmark.rows]), []
    for index, node in enumerate(record.nodes() if record.other_nodes else []):
        if len(rows := np.flatnonzero(nodes == index)):
            comparisons = compare_variants(benchmark, times.select(rows), record.study)
            summaries.append(NodeSummary(str(node.get("host")), str(node.get("cpu")), len(rows), comparisons))
    return summaries


def _slowest(benchmark: Benchmark, times: Times) -> list[SlowSample]:
    if not times.series:
        return []
    totals, slowest = np.array([series.total_us for series in times.series]), []
    for index in np.argsort(-totals.max(axis=0), kind="stable")[:3]:
        row, series = benchmark.rows[index], times.series[totals[:, index].argmax()]
        step = series.info.steps[series.steps_us[index].argmax()]
        slowest.append(SlowSample(row.sample_id, row.pass_index, series.info.name, step, float(series.total_us[index])))
    return slowest
