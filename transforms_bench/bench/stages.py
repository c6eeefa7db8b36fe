"""Where one variant's time goes: its steps, the spans inside them, its stages and its slow lines.

A sample has four stages from file to batch: load, transform, other and collate. The steps make up the second. Runs and
`watch` both get these figures here, from the same kind of rows.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from ..results.schema import Benchmark
from ..results.summary import Contribution, Stages, StepFigures, VariantSummary
from ..runtime.model.messages import LineCosts, Remark
from ..runtime.model.names import NO_TRANSFORM, STAGE_WORDS, TOTAL, DecidedBy, RemarkKind, Span
from ..runtime.model.records import SampleRecord
from ..runtime.model.tasks import TARGET_STEPS
from .statistics import Series, divide, figures, used_attempts


def summarise_variant(series: Series, letter: str, benchmark: Benchmark) -> VariantSummary:
    inner = _inner_columns(series, benchmark)
    steps = [_step(span, series.columns[span.name], inner) for span in series.info.steps]
    if series.decided_by == DecidedBy.END_TO_END:
        # Inside a Dataset, a transform may be one that only some samples meet.
        for step in steps:
            step.taken = float((series.columns[step.name] > 0).mean())
    total = figures(TOTAL, series.total_us)
    stages = None
    if series.stages_us is not None:
        load, other = series.stages_us[:, :2].mean(axis=0).tolist()
        stages = Stages(load, total.mean, other, float(series.collate_us.mean()))
    # A Dataset in which no step was found has no rate but that of its whole samples.
    rate = divide(1e6, total.mean or (stages.whole if stages else 0))
    summary = VariantSummary(str(series.info.id), letter, series.info.labels, steps, total, rate, stages)
    summary.takes_decoders = series.info.takes_decoders
    index = benchmark.variants.index(series.info)
    add_slow_lines(summary, [remark for remark in benchmark.remarks if remark.variant == index])
    summary.packages = package_shares(records_of(benchmark, index))
    return summary


def add_slow_lines(summary: VariantSummary, remarks: list[Remark]) -> None:
    """Shards may each have named a line."""
    for remark in {one.detail: one for one in remarks if one.kind == RemarkKind.SLOW_LINE}.values():
        summary.slow_lines.setdefault(str(remark.step), []).append(remark.detail)
        if remark.step == "other" and remark.share:
            summary.line_shares[remark.detail] = remark.share


def records_of(benchmark: Benchmark, variant: int) -> list[SampleRecord]:
    return [audited.records[variant] for audited in benchmark.audit if variant in audited.records]


def package_shares(records: list[SampleRecord]) -> dict[str, float]:
    times_ns: Counter[str] = Counter()
    for call in (call for record in records for call in record.calls):
        times_ns[call.package] += call.time_ns
    return {package: divide(time_ns, times_ns.total()) for package, time_ns in times_ns.most_common()}


def steps_on_sample(series: Series, place: int, benchmark: Benchmark) -> list[StepFigures]:
    one = slice(place, place + 1)
    inner = (column[one] for column in _inner_columns(series, benchmark))
    return [_step(span, series.columns[span.name][one], inner) for span in series.info.steps]


def _inner_columns(series: Series, benchmark: Benchmark) -> Iterator[np.ndarray]:
    """For each descendant in turn, with NaN where a sample did not take it."""
    attempts = used_attempts(benchmark)[benchmark.variants.index(series.info)][1]
    yield from np.array([attempt.inner_ns for attempt in attempts], float).T / 1000


def _step(span: Span, times_us: np.ndarray, inner: Iterator[np.ndarray]) -> StepFigures:
    taken = times_us[~np.isnan(times_us)]
    own = figures(span.name, taken if len(taken) else np.zeros(1))
    children = [_step(child, next(inner), inner) for child in span.children]
    return StepFigures(**msgspec.structs.asdict(own), taken=len(taken) / len(times_us), children=children)


# --- A variant's time by its innermost steps, since nobody can act on "Compose is slow".

# Steps that do the same job under another name.
_COUNTERPARTS = {"ConvertImageDtype": "ToDtype", "ToImage": "PILToTensor", TARGET_STEPS["v1"]: TARGET_STEPS["v2"]}
_MOST_DIFFERENCES = 3


def leaf_times(steps: Iterable[StepFigures]) -> dict[str, float]:
    """Mean µs over all samples. Inner steps of one kind count together, as those of a sample's several views do."""
    times: dict[str, float] = defaultdict(float)

    def add(step: StepFigures, name: str, time_us: float) -> None:
        whole_us = time_us
        for child in step.children:
            # An inner span's mean is over the samples that took it.
            child_us = child.mean * child.taken
            add(child, re.sub(r" #\d+$", "", child.name), child_us)
            time_us -= child_us
        times[f"the code of {name} between its steps" if time_us < whole_us / 2 else name] += max(time_us, 0)

    for step in steps:
        if step.name != NO_TRANSFORM:
            add(step, step.name, step.mean)
    return dict(times)


def sample_parts(
    steps: Iterable[StepFigures], stages: Stages | None, line_shares: dict[str, float] | None = None
) -> dict[str, float]:
    """The mean µs of the innermost steps, and of any stages around them. Slow lines stand apart from their stage."""
    parts = leaf_times(steps)
    if stages:
        lines = {line: share * stages.other for line, share in (line_shares or {}).items()}
        parts |= {words: getattr(stages, stage) for stage, words in STAGE_WORDS.items()} | lines
        parts[STAGE_WORDS["other"]] = max(stages.other - sum(lines.values()), 0)
    return parts


def slowest_leaf(steps: Iterable[StepFigures]) -> tuple[str, float]:
    return max(leaf_times(steps).items(), key=lambda leaf: leaf[1], default=("", 0))


def leaf_differences(new: Iterable[StepFigures], old: Iterable[StepFigures]) -> list[Contribution]:
    return differences(leaf_times(new), leaf_times(old))


def differences(after: dict[str, float], before: dict[str, float]) -> list[Contribution]:
    """Between two variants' times by step, the largest first. A step is held against those that it stands for."""
    unmatched = [name for name in before if name not in after]
    found = []
    for name, time_us in after.items():
        others = [name] if name in before else [other for other in unmatched if _stands_for(name, other)]
        unmatched = [other for other in unmatched if other not in others]
        difference_us = time_us - sum(before[other] for other in others)
        found.append(Contribution(name, " + ".join(others) or None, difference_us))
    found += [Contribution(None, name, -before[name]) for name in unmatched]
    return sorted(found, key=lambda contribution: -abs(contribution.difference_us))


def _stands_for(name: str, other: str) -> bool:
    return _COUNTERPARTS.get(name, name) == _COUNTERPARTS.get(other, other)


def main_differences(found: list[Contribution]) -> list[Contribution]:
    """The few that make up a tenth or more of their sum."""
    whole_us = abs(sum(one.difference_us for one in found))
    return [one for one in found[:_MOST_DIFFERENCES] if abs(one.difference_us) >= whole_us / 10]


# --- From traces of a few samples to the lines that make `other` or `collate` large, for a run and for `watch` alike.

# A stage is looked into from this share of a sample on. A line is named from this share of its stage on.
_LEAST_SHARES = {"other": 0.08, "collate": 0.2}
_LEAST_US = 100
_LEAST_LINE_SHARE = 0.1
# More than a call of the tracer takes. Any further excess is that of samples which are slower than the mean.
_LONGEST_EVENT_NS = 10_000


def large_stages(stages: Stages) -> dict[str, float]:
    """With their mean µs."""
    times_us = {stage: getattr(stages, stage) for stage in _LEAST_SHARES}
    return {stage: us for stage, us in times_us.items() if us >= max(_LEAST_SHARES[stage] * stages.whole, _LEAST_US)}


def slow_line_remarks(traces: list[dict[str, LineCosts]], stages: Stages) -> list[Remark]:
    return [
        Remark(RemarkKind.SLOW_LINE, line, stage, share=share)
        for stage, mean_us in large_stages(stages).items()
        for line, share in slow_lines([traced.get(stage, {}) for traced in traces], 1000 * mean_us).items()
    ]


def is_users_line(line: str) -> bool:
    """And not a library's function."""
    return bool(re.search(r", line \d+", line))


def slow_lines(traces: list[LineCosts], mean_ns: float) -> dict[str, float]:
    """Each with its share of the stage, the slowest first. `mean_ns` is what the stage takes without a tracer."""
    times_ns: dict[str, float] = defaultdict(float)
    events: dict[str, float] = defaultdict(float)
    for costs in traces:
        for line, (time_ns, count) in costs.items():
            times_ns[line] += time_ns / len(traces)
            events[line] += count / len(traces)
    # What the traces took beyond the stage is the tracer's doing. It would make any plain loop look slow.
    excess_ns = max(sum(times_ns.values()) - mean_ns, 0)
    event_ns = min(excess_ns / max(sum(events.values()), 1), _LONGEST_EVENT_NS)
    own_ns = {line: max(time_ns - event_ns * events[line], 0) for line, time_ns in times_ns.items()}
    whole_ns = max(sum(own_ns.values()), mean_ns)
    ranked = sorted(own_ns, key=lambda line: -own_ns[line])
    return {line: own_ns[line] / whole_ns for line in ranked if own_ns[line] >= _LEAST_LINE_SHARE * whole_ns}
