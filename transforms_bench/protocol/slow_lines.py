"""After measuring: the user's own lines that make `other` or `collate` large."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from ..analysis.stages import summarise_variant
from ..analysis.summary import Stages
from ..analysis.times import Series, read_series
from ..model.enums import RemarkKind
from ..model.interfaces import LineCosts, Remark
from ..results.schema import Benchmark
from .pool import RunnerPool

_TRACED_SAMPLES = 4
# Where the mean is so many times the median, the time goes to a few samples.
_SKEWED = 2
# A stage is looked into from so much on. A line is named from this share of its stage on.
_LEAST_SHARE = 0.2
_LEAST_US = 100
# More than a call of the tracer takes. Any further excess is that of samples which are slower than the mean.
_LONGEST_EVENT_NS = 10_000


def note_slow_lines(benchmark: Benchmark, pool: RunnerPool, load: Callable[[int], int]) -> None:
    """`load` has the runners load the sample at a position, and gives its seed."""

    def trace(variant: int, position: int) -> dict[str, LineCosts]:
        traced: dict[int, dict[str, LineCosts]] = pool.each([variant], "time_lines", load(position))
        return traced.get(variant, {})

    for series in read_series(benchmark):
        stages = summarise_variant(series, "", benchmark).stages
        large = _large_stages(stages) if stages else {}
        if not large:
            continue
        variant = benchmark.variants.index(series.info)
        traces = [pool.retrying(partial(trace, variant, position)) for position in _positions(series, benchmark)]
        for stage, mean_us in large.items():
            lines = slow_lines([traced.get(stage, {}) for traced in traces], 1000 * mean_us)
            benchmark.add_remarks([Remark(RemarkKind.SLOW_LINE, line, stage) for line in lines], variant)


def _positions(series: Series, benchmark: Benchmark) -> list[int]:
    """Of the samples to trace."""
    assert series.stages_us is not None
    other_us = series.stages_us[:, 1]
    positions = np.array([benchmark.rows[row].position for row in series.rows])
    if other_us.mean() > _SKEWED * np.median(other_us):
        slowest = np.argsort(-other_us)[:_TRACED_SAMPLES]
        return sorted(set(positions[slowest].tolist()))
    # Early ones, since a stream is read again up to them. The very first may include its opening.
    measured = sorted(set(positions.tolist()))
    return measured[1 : 1 + _TRACED_SAMPLES] or measured


def slow_lines(traces: list[LineCosts], mean_ns: float) -> list[str]:
    """The slowest first. `mean_ns` is what the stage takes without a tracer."""
    times_ns: dict[str, float] = defaultdict(float)
    events: dict[str, float] = defaultdict(float)
    for costs in traces:
        for line, (time_ns, count) in costs.items():
            times_ns[line] += time_ns / len(traces)
            events[line] += count / len(traces)
    # What the traces took beyond the stage is the tracer's doing. It would make any plain loop look slow.
    excess_ns = max(sum(times_ns.values()) - mean_ns, 0)
    event_ns = min(excess_ns / max(sum(events.values()), 1), _LONGEST_EVENT_NS)
    own_ns = {line: time_ns - event_ns * events[line] for line, time_ns in times_ns.items()}
    least_ns = _LEAST_SHARE * max(sum(own_ns.values()), mean_ns)
    return sorted((line for line in own_ns if own_ns[line] >= least_ns), key=lambda line: -own_ns[line])


def _large_stages(stages: Stages) -> dict[str, float]:
    least_us = max(_LEAST_SHARE * stages.whole, _LEAST_US)
    return {stage: getattr(stages, stage) for stage in ("other", "collate") if getattr(stages, stage) >= least_us}
