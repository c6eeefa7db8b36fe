"""After measuring: the user's own lines that make `other` or `collate` large."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from ..analysis.stages import summarise_variant
from ..analysis.summary import Stages
from ..analysis.times import read_series
from ..model.enums import RemarkKind
from ..model.interfaces import LineCosts, Remark
from ..results.schema import Benchmark
from .pool import RunnerPool

_TRACED_SAMPLES = 4
# A stage is looked into from so much on. A line is named from this share of its stage on.
_LEAST_SHARE = 0.2
_LEAST_US = 100
# More than a call of the tracer takes. Any further excess is that of samples which are slower than the mean.
_LONGEST_EVENT_NS = 10_000


def note_slow_lines(benchmark: Benchmark, pool: RunnerPool, load: Callable[[int], int]) -> None:
    """`load` has the runners load the sample at a position, and gives its seed."""
    large: dict[int, dict[str, float]] = {}
    for series in read_series(benchmark):
        stages = summarise_variant(series, "", benchmark).stages
        if stages and (found := _large_stages(stages)):
            large[benchmark.variants.index(series.info)] = found
    if not large:
        return

    def trace(position: int) -> dict[int, dict[str, LineCosts]]:
        return pool.each(large, "time_lines", load(position))

    # Early ones, since a stream is read again up to them. The very first may include its opening.
    measured = sorted({row.position for row in benchmark.rows})
    positions = measured[1 : 1 + _TRACED_SAMPLES] or measured
    traces = [pool.retrying(partial(trace, position)) for position in positions]
    for variant, means_us in large.items():
        for stage, mean_us in means_us.items():
            of_stage = [traced.get(variant, {}).get(stage, {}) for traced in traces]
            lines = slow_lines(of_stage, 1000 * mean_us)
            benchmark.add_remarks([Remark(RemarkKind.SLOW_LINE, line, stage) for line in lines], variant)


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
