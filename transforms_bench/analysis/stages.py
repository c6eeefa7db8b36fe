"""One variant's figures: its steps with the spans inside them, and its stages."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from ..model.calls import SampleRecord
from ..model.enums import DecidedBy, RemarkKind
from ..model.ids import TOTAL, Span
from ..model.interfaces import Remark
from ..results.schema import Benchmark
from .summary import Stages, StepFigures, VariantSummary
from .times import Series, divide, figures, used_attempts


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
