"""From a result to its summary."""

import numpy as np

from ..model.ids import INPUT_LABEL, TRANSFORM_LABEL, letter
from ..model.tasks import LEAST_JUDGED_SAMPLES
from ..results.schema import Benchmark, Failure, Record
from .comparisons import Lineup
from .findings import has_peers, list_findings, overall_agreement
from .notices import benchmark_notices, record_notices
from .pairs import Pair, threshold_of
from .stages import summarise_variant
from .summary import BenchmarkSummary, DatasetSummary, FailureSummary, KernelsSummary, NodeSummary, SlowSample, Summary
from .sweeps import list_sweeps
from .throughput import summarise_loader
from .times import Series, divide, read_series, shown


def summarise(record: Record) -> Summary:
    study = record.study
    return Summary(
        benchmarks=[summarise_benchmark(benchmark, record) for benchmark in record.benchmarks],
        environment=record.environment,
        interpreters=record.interpreters,
        full_environment=record.full_environment if study.saving.full_env else None,
        partial=not record.is_finished(),
        threshold=threshold_of(study.judging, len(study.process.python) > 1),
        gated=study.judging.fail_on_regression,
        strict=study.judging.strict,
        warnings=list(record_notices(record)),
        command=record.command,
        created=record.created,
    )


def summarise_benchmark(benchmark: Benchmark, record: Record) -> BenchmarkSummary:
    study = record.study
    rows = benchmark.rows
    data = benchmark.dataset
    lineup = Lineup(benchmark, read_series(benchmark), study.judging, len(record.benchmarks))
    series = shown(lineup.series)
    # Kernels do different jobs, so that no matrix or ranking of them means anything.
    peers = [] if benchmark.is_kernels() else series
    annotations = [row.annotations for row in rows if not row.pass_index]
    # A failed variant keeps its letter, so that --baseline means the same before and after the run.
    letters = {variant.id: letter(index) for index, variant in enumerate(benchmark.variants)}
    variants = [summarise_variant(one, letters[one.info.id], benchmark) for one in series]
    summary = BenchmarkSummary(
        task=benchmark.task,
        dataset=DatasetSummary(data.kind, data.source, len(annotations), sum(annotations), data.notes),
        passes=len({row.pass_index for row in rows}),
        measurements=len(rows),
        remeasured=sum(row.repeats > 0 for row in rows),
        disturbed=sum(row.disturbed for row in rows),
        rechecked=sum(row.rechecks > 0 for row in rows),
        rounds=len({row.round for row in rows}) if lineup.builds else None,
        ended_by=benchmark.ended_by,
        variants=variants,
        slowdown=[[_slowdown(Pair(row, column)) for column in peers] for row in peers],
        confidence=lineup.judge.confidence,
        comparisons=lineup.comparisons(),
        control=lineup.control(),
        changes=[sides.changes(lineup.judge) for sides in lineup.builds],
        sweeps=list_sweeps(series, lineup.judge),
        nodes=_nodes(benchmark, series, record),
        audited_samples=len(benchmark.audit),
        outputs_compared=any(map(has_peers, benchmark.audit)),
        outputs=overall_agreement(benchmark),
        judged_end_to_end=benchmark.is_judged_end_to_end(),
        findings=list_findings(benchmark, study.what.like_for_like),
        slowest=_slowest(benchmark, peers),
        failures=name_failures(benchmark.reported_failures(), benchmark.names()),
    )
    if benchmark.is_kernels():
        transforms, inputs = ([one.labels[key] for one in benchmark.variants] for key in (TRANSFORM_LABEL, INPUT_LABEL))
        summary.kernels = KernelsSummary(sorted(set(transforms)), list(dict.fromkeys(inputs)), benchmark.left_out)
        summary.kernels.cut_short = bool(lineup.open_cases) and len(rows) < LEAST_JUDGED_SAMPLES
    if benchmark.loader:
        processors = float(record.environment.get("cpus", 1)) / max(study.process.threads)
        summary.loader = summarise_loader(benchmark, benchmark.loader, study.loading, variants, processors)
    summary.warnings = list(benchmark_notices(benchmark, summary, lineup, study))
    return summary


def name_failures(failures: list[Failure], names: list[str]) -> list[FailureSummary]:
    return [FailureSummary(names[one.variant], one.message, one.step, one.sample_id, one.seed) for one in failures]


def _slowdown(pair: Pair) -> float:
    return divide(pair.new.median_us, pair.old.median_us)


def _nodes(benchmark: Benchmark, series: list[Series], record: Record) -> list[NodeSummary]:
    nodes = np.array([row.node for row in benchmark.rows])
    summaries = []
    for index, node in enumerate(record.nodes() if record.other_nodes else []):
        if count := int((nodes == index).sum()):
            there = [one.select(chosen) for one in series if (chosen := nodes[one.rows] == index).any()]
            comparisons = Lineup(benchmark, there, record.study.judging, len(record.benchmarks)).comparisons()
            summaries.append(NodeSummary(str(node.get("host")), str(node.get("cpu")), count, comparisons))
    return summaries


def _slowest(benchmark: Benchmark, series: list[Series]) -> list[SlowSample]:
    found: dict[int, SlowSample] = {}
    longest = [(one, at) for one in series for at in np.argsort(-one.total_us, kind="stable")[:3]]
    for one, at in sorted(longest, key=lambda entry: -entry[0].total_us[entry[1]]):
        row = benchmark.rows[one.rows[at]]
        step = one.info.steps[one.steps_us[at].argmax()].name
        slow = SlowSample(row.sample_id, row.pass_index, str(one.info.id), step, float(one.total_us[at]))
        found.setdefault(one.rows[at], slow)
    return list(found.values())[:3]
