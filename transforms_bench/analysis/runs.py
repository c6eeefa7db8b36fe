"""Comparing two results that were measured apart."""

from collections.abc import Iterator

import numpy as np

from ..model.errors import InputError
from ..results.identity import data_differences, environment_differences, study_differences
from ..results.schema import Benchmark, Record
from .changes import Estimator, list_changes
from .comparisons import shared_confidence
from .findings import name_list
from .intervals import paired_ratio, unpaired_ratio
from .notices import record_notices
from .summarise import summarise_benchmark
from .summary import BenchmarkSummary, Comparison, Finding, Notice, Summary
from .times import read_times

_SIDES = ("old", "new")
# Each run is also cut into this many stretches of time, so that drift within it widens the intervals.
_STRETCHES = 10
_DRIFT = (
    "These are separate runs. The ratios include the machine's drift between them, which their samples cannot show, "
    "so the intervals are too narrow. To be sure, measure both builds in one run with --python."
)


def compare_runs(old: Record, new: Record, threshold: float, gated: bool) -> Summary:
    earlier = {benchmark.task: benchmark for benchmark in old.benchmarks}
    pairs = [(earlier[benchmark.task], benchmark) for benchmark in new.benchmarks if benchmark.task in earlier]
    if len(old.benchmarks) == len(new.benchmarks) == 1 and not pairs:
        # A user's file may have been renamed; two built-in tasks are never the same thing.
        own = all(not path or path.endswith(".py") for path in old.task_paths + new.task_paths)
        pairs = [(old.benchmarks[0], new.benchmarks[0])] if own else []
    count = sum(len(variant.steps) + 1 for _, after in pairs for variant in after.variants if not variant.control)
    same_seed = old.study.seed == new.study.seed
    benchmarks = [_compare(*pair, old, new, same_seed, shared_confidence(count), threshold) for pair in pairs]
    if not any(changes.entries for benchmark in benchmarks for changes in benchmark.changes):
        held = [
            ", ".join(f"{b.task} ({name_list([v.name for v in b.variants])})" for b in r.benchmarks) for r in (old, new)
        ]
        raise InputError(
            f"the results share no measured variant: OLD has {held[0]}, NEW has {held[1]}. Compare runs of one study."
        )
    return Summary(
        benchmarks=benchmarks,
        environment=new.environment,
        interpreters={"old": old.environment, "new": new.environment},
        partial=not (old.is_finished() and new.is_finished()),
        threshold=threshold,
        gated=gated,
        separate_runs=True,
        warnings=list(_notices(old, new)),
        command=new.command,
        created=new.created,
    )


def _compare(
    before: Benchmark, after: Benchmark, old: Record, new: Record, same_seed: bool, confidence: float, threshold: float
) -> BenchmarkSummary:
    summary, earlier = summarise_benchmark(after, new), summarise_benchmark(before, old)
    paired = same_seed and before.dataset.fingerprint == after.dataset.fingerprint
    sides = [{series.info.name: series for series in read_times(side).series} for side in (before, after)]
    keys = [{(row.position, row.pass_index): n for n, row in enumerate(side.rows)} for side in (before, after)]
    shared = [key for key in keys[1] if key in keys[0]] if paired else []
    estimate: Estimator
    if shared:
        for side, index in zip(sides, keys, strict=True):
            rows = np.array([index[key] for key in shared])
            side.update({name: series.select(rows) for name, series in side.items()})
        groupings = [np.array([position for position, _ in shared]), _stretches(len(shared))]
        estimate = lambda a, b: paired_ratio(a, b, groupings, confidence)  # noqa: E731
    else:
        images = [np.array([row.position for row in side.rows]) for side in (after, before)]
        both = [(images[0], images[1]), (_stretches(len(after.rows)), _stretches(len(before.rows)))]
        estimate = lambda a, b: unpaired_ratio(a, b, both, confidence)  # noqa: E731
    changes = list_changes(_SIDES, sides[0], sides[1], estimate, threshold)
    summary.changes, summary.confidence = [changes], confidence
    summary.comparisons = [
        Comparison(
            entry.ratio, entry.low, entry.high, f"{entry.variant} @ new", f"{entry.variant} @ old", entry.verdict
        )
        for entry in changes.entries
        if entry.step == "Total"
    ]
    summary.audited_samples, summary.findings = _changed_outputs(before, after) if paired else (0, [])
    summary.outputs_compared = any(one.shape for audited in after.audit for one in audited.outputs.values())
    summary.control, summary.loader, summary.sweeps, summary.nodes, summary.slowest = None, None, [], [], []
    summary.failures = earlier.failures + summary.failures
    summary.warnings = _of_side("old", earlier.warnings) + _of_side("new", summary.warnings)
    if shared and len(shared) < max(map(len, keys)):
        summary.warnings.append(Notice("shared-samples", f"Only the {len(shared):,} samples that both have compare."))
    return summary


def _stretches(count: int) -> np.ndarray:
    return np.arange(count) * _STRETCHES // max(count, 1)


def _of_side(side: str, notices: list[Notice]) -> list[Notice]:
    return [Notice(notice.kind, f"In the {side} run: {notice.message}") for notice in notices]


def _changed_outputs(before: Benchmark, after: Benchmark) -> tuple[int, list[Finding]]:
    earlier = {audited.sample_id: audited.outputs for audited in before.audit}
    shared = [audited for audited in after.audit if audited.sample_id in earlier]
    changed = [
        (audited.sample_id, name)
        for audited in shared
        for name, output in audited.outputs.items()
        if earlier[audited.sample_id].get(name, output) != output
    ]
    if not changed:
        return len(shared), []
    names, samples = list(dict.fromkeys(name for _, name in changed)), len({sample for sample, _ in changed})
    message = (
        f"In {name_list(names)}, the output's checksum changed, on {samples} of {len(shared)} audited samples. "
        "Rounding alone can do that: run both builds with --python to see by how much."
    )
    return len(shared), [Finding("different-pixels", names, [], samples, message, across_builds=True)]


def _notices(old: Record, new: Record) -> Iterator[Notice]:
    yield Notice("separate-runs", _DRIFT)
    for kind, differences in (
        ("data", data_differences(old, new)),
        ("machine", environment_differences(old.environment, new.environment, machine=True)),
        ("study", study_differences(old, new)),
    ):
        if differences:
            message = (
                f"The {kind} differs: {'; '.join(differences)}. That alone can change the times: keep it the same."
            )
            yield Notice(f"different-{kind}", message)
    for side, record in zip(_SIDES, (old, new), strict=True):
        yield from _of_side(side, list(record_notices(record)))
