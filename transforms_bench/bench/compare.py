"""`compare`: two results that were measured apart, step by step.

Each result is summarised by itself, and its variants are paired with the other's by name. The machine may have drifted
between them, so the intervals count stretches of time, and the report warns of it. Outputs are compared by their
checksums, which is all that a result keeps of them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..options.schema import Judging
from ..report.words import name_list
from ..results.merge import data_differences, environment_differences, study_differences
from ..results.schema import AuditedSample, Benchmark, Output, Record, make_plan
from ..results.summary import BenchmarkSummary, Finding, Notice, NoticeKind, Summary, TableSummary
from ..runtime.model.messages import VariantInfo
from ..runtime.model.names import Agreement, AuditFindingKind, InputError, SampleId, VariantId, suggest
from ..runtime.model.tasks import is_user_file
from .comparisons import NamedSeries, comparison, list_changes
from .equality import format_shape
from .statistics import Pair, read_series, shown, threshold_of, verdict_rule
from .summarise import record_notices, summarise_benchmark


@dataclass
class _Run:
    """One of the two results."""

    record: Record
    # A build that was picked still has its rounds, each with the bias of its own process.
    by_rounds: bool

    def side(self, name: str, benchmark: Benchmark) -> NamedSeries:
        return NamedSeries(name, {str(one.info.id): one for one in shown(read_series(benchmark, self.by_rounds))})


def compare_runs(
    old: Record, new: Record, judging: Judging, old_build: str | None = None, new_build: str | None = None
) -> Summary:
    old = pick_build(old, old_build, "--old-build")
    new = pick_build(new, new_build, "--new-build")
    if any(record.interpreters and record.benchmarks[0].plan.is_table() for record in (old, new)):
        raise InputError("kernels ran with --python, so name the builds to compare, with --old-build or --new-build.")
    old_run = _Run(old, by_rounds=old_build is not None)
    new_run = _Run(new, by_rounds=new_build is not None)
    tasks = _common_tasks(old, new)
    benchmarks = [_compare(before, after, old_run, new_run, judging, len(tasks)) for before, after in tasks]
    if not any(changes.entries for benchmark in benchmarks for changes in benchmark.changes):
        held = [", ".join(f"{b.task} ({name_list(b.names())})" for b in r.benchmarks) for r in (old, new)]
        remedy = "Compare runs of one study"
        if old.interpreters.keys() != new.interpreters.keys():
            remedy += ", and pick a build of a --python result with --old-build or --new-build"
        raise InputError(f"the results share no measured variant: OLD has {held[0]}, NEW has {held[1]}. {remedy}.")
    return Summary(
        benchmarks=benchmarks,
        environment=new.environment,
        interpreters={"old": old.environment, "new": new.environment},
        partial=not (old.is_finished() and new.is_finished()),
        threshold=threshold_of(judging, by_step=True),
        gated=judging.fail_on_regression,
        strict=judging.strict,
        separate_runs=True,
        warnings=list(_notices(old, new)),
        command=new.command,
        created=new.created,
    )


def _common_tasks(old: Record, new: Record) -> list[tuple[Benchmark, Benchmark]]:
    earlier = {benchmark.task: benchmark for benchmark in old.benchmarks}
    found = [(earlier[benchmark.task], benchmark) for benchmark in new.benchmarks if benchmark.task in earlier]
    # A user's file may have been renamed; two built-in tasks are never the same thing.
    are_users = all(not path or is_user_file(path) for path in old.task_paths + new.task_paths)
    if not found and are_users and len(old.benchmarks) == len(new.benchmarks) == 1:
        return [(old.benchmarks[0], new.benchmarks[0])]
    return found


def _compare(
    before: Benchmark, after: Benchmark, old: _Run, new: _Run, judging: Judging, tasks: int
) -> BenchmarkSummary:
    earlier = summarise_benchmark(before, old.record)
    summary = summarise_benchmark(after, new.record)
    same_seed = old.record.study.data.seed == new.record.study.data.seed
    same_draws = same_seed and before.dataset.fingerprint == after.dataset.fingerprint
    old_side = old.side("old", before)
    new_side = new.side("new", after)
    pairs = {
        name: Pair(series, old_side.series[name], apart=True, same_draws=same_draws)
        for name, series in new_side.series.items()
        if name in old_side.series
    }
    rule = verdict_rule(judging, list(pairs.values()), by_step=True, tasks=tasks)
    summary.changes = [list_changes(old_side, new_side, pairs, rule)]
    summary.confidence = rule.confidence
    summary.ids = earlier.ids | summary.ids

    outputs = _compare_outputs(before, after) if same_draws else {}
    comparisons = []
    for name, pair in pairs.items():
        in_new = VariantId(name, build="new")
        in_old = VariantId(name, build="old")
        summary.ids |= {str(in_new): in_new, str(in_old): in_old}
        found = comparison(pair, rule, str(in_new), str(in_old))
        found.outputs = Agreement.worst(outputs.get(name, {}).values() or [Agreement.UNCHECKED])
        comparisons.append(found)
    summary.comparisons = sorted(comparisons, key=lambda one: -abs(one.ratio - 1))
    summary.audited_samples = len({sample for by_sample in outputs.values() for sample in by_sample})
    summary.findings = _changed_outputs(outputs, summary.audited_samples, _changed_form(before, after))
    summary.outputs_compared = bool(outputs)
    summary.outputs = Agreement.worst(one.outputs for one in comparisons)

    if earlier.table and summary.table:
        summary.table = _joined_table(earlier.table, summary.table)
    summary.failures = earlier.failures + summary.failures
    summary.warnings = _of_side("old", earlier.warnings) + _of_side("new", summary.warnings)
    shared = min((len(pair.new.keys) for pair in pairs.values() if pair.paired), default=0)
    if 0 < shared < max(len(before.rows), len(after.rows)):
        summary.warnings.append(NoticeKind.SHARED_SAMPLES.notice(shared))
    # These are of the new run alone.
    return replace(summary, control=None, loader=None, sweeps=[], nodes=[], slowest=[])


def _joined_table(old: TableSummary, new: TableSummary) -> TableSummary:
    left_out = [replace(one, build="old") for one in old.left_out] + [replace(one, build="new") for one in new.left_out]
    return TableSummary(sorted({*new.rows, *old.rows}), list(dict.fromkeys(new.columns + old.columns)), left_out)


def _of_side(side: str, notices: list[Notice]) -> list[Notice]:
    return [Notice(notice.kind, f"In the {side} run: {notice.message}") for notice in notices]


def _compare_outputs(before: Benchmark, after: Benchmark) -> dict[str, dict[SampleId, Agreement]]:
    """By variant and sample, from checksums alone."""
    earlier = _first_outputs(before)
    found: dict[str, dict[SampleId, Agreement]] = {}
    for (variant, sample_id), new in _first_outputs(after).items():
        if old := earlier.get((variant, sample_id)):
            found.setdefault(str(variant), {})[sample_id] = _agreement(old, new)
    return found


def _first_outputs(benchmark: Benchmark) -> dict[tuple[VariantId, SampleId], Output]:
    """Without the samples that sketches added, which may be of any pass."""
    return {
        (benchmark.variants[index].id, audited.sample_id): output
        for audited in benchmark.audit
        if not audited.added
        for index, output in audited.outputs.items()
    }


def _agreement(old: Output, new: Output) -> Agreement:
    if old.checksum_kind != new.checksum_kind:
        return Agreement.UNCHECKED
    if (old.shape, old.checksum, old.digest) != (new.shape, new.checksum, new.digest):
        return Agreement.DIFFERENT
    return Agreement.UNCHECKED if new.opaque or new.digest is None else Agreement.IDENTICAL


def _changed_form(before: Benchmark, after: Benchmark) -> str:
    """Of the first output whose type or shape has changed, which no rounding does."""
    earlier = _first_outputs(before)
    for key, new in _first_outputs(after).items():
        if (old := earlier.get(key)) and (old.dtype, old.shape) != (new.dtype, new.shape):
            return " to ".join(f"{one.dtype} {format_shape(one.shape or [])}".strip() for one in (old, new))
    return ""


def _changed_outputs(outputs: dict[str, dict[SampleId, Agreement]], audited: int, form: str) -> list[Finding]:
    changed = [
        (sample, name) for name in outputs for sample, one in outputs[name].items() if one == Agreement.DIFFERENT
    ]
    if not changed:
        return []
    names = list(dict.fromkeys(name for _, name in changed))
    samples = len({sample for sample, _ in changed})
    message = f"In {name_list(names)}, the output's checksum changed, on {samples} of {audited} audited samples. "
    if form:
        message += f"It went from {form}. Check that this is meant."
    else:
        message += "Rounding alone can do that: run both in one run, to see by how much."
    return [Finding(AuditFindingKind.PIXELS, names, [], samples, message, across_builds=True, causes=["checksum"])]


def _notices(old: Record, new: Record) -> Iterator[Notice]:
    yield NoticeKind.SEPARATE_RUNS.notice()
    for kind, differences in (
        (NoticeKind.OTHER_DATA, data_differences(old, new)),
        (NoticeKind.OTHER_MACHINE, environment_differences(old.environment, new.environment, machine=True)),
        (NoticeKind.OTHER_STUDY, study_differences(old, new)),
    ):
        if differences:
            yield kind.notice("; ".join(differences))
    yield from _of_side("old", list(record_notices(old)))
    yield from _of_side("new", list(record_notices(new)))


# --- One build of a --python result, as a result of its own.


def pick_build(record: Record, build: str | None, option: str) -> Record:
    """Without a name, the whole record."""
    if build is None:
        return record
    if build not in record.interpreters:
        remedy = (
            suggest(build, record.interpreters) if record.interpreters else "It was run without --python: omit this."
        )
        raise InputError(f"{option}: that result has no build {build!r}. {remedy}")
    if not all(any(one.id.build == build for one in benchmark.variants) for benchmark in record.benchmarks):
        raise InputError(f"{option}: that result measured nothing in {build!r}. Name another build.")
    return replace(
        record,
        study=record.study.replace(python={}, against=None, fail_on_regression=False, strict=False),
        environment=record.interpreters[build],
        interpreters={},
        against=None,
        benchmarks=[_of_build(benchmark, build) for benchmark in record.benchmarks],
    )


def _of_build(benchmark: Benchmark, build: str) -> Benchmark:
    own = [index for index, variant in enumerate(benchmark.variants) if variant.id.build == build]
    places = {index: place for place, index in enumerate(own)}
    variants = [_without_build(benchmark.variants[index]) for index in own]

    def renumbered(items: Iterable[Any], replace: Callable[..., Any] = replace) -> list[Any]:
        return [replace(item, variant=places[item.variant]) for item in items if item.variant in places]

    audit = []
    for audited in benchmark.audit:
        # Two results are compared by their checksums alone.
        outputs = {places[index]: audited.outputs[index] for index in own if index in audited.outputs}
        audit.append(AuditedSample(audited.sample_id, outputs, [], added=audited.added))
    return replace(
        benchmark,
        variants=variants,
        plan=make_plan(variants, benchmark.dataset.kind),
        rows=[replace(row, attempts=tuple(renumbered(row.attempts))) for row in benchmark.rows],
        audit=audit,
        failures=renumbered(benchmark.failures),
        remarks=renumbered(benchmark.remarks, dataclasses.replace),
        imports=[dataclasses.replace(one, build=None) for one in benchmark.imports if one.build == build],
        left_out=[replace(one, build=None) for one in benchmark.left_out if one.build == build],
    )


def _without_build(variant: VariantInfo) -> VariantInfo:
    labels = {key: value for key, value in variant.labels.items() if key != "interpreter"}
    return dataclasses.replace(variant, id=variant.id.without_build(), labels=labels)
