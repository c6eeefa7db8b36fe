"""After measuring: the user's own lines that make `other` or `collate` large."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from ..analysis.stages import summarise_variant
from ..analysis.summary import Stages
from ..analysis.times import read_series
from ..model.enums import RemarkKind
from ..model.interfaces import Remark
from ..results.schema import Benchmark
from .pool import RunnerPool

_TRACED_SAMPLES = 4
# A stage is looked into from so much on. A line is named from this share of its stage on.
_LEAST_SHARE = 0.2
_LEAST_US = 100


def note_slow_lines(benchmark: Benchmark, pool: RunnerPool, load: Callable[[int], int]) -> None:
    """`load` has the runners load the sample at a position, and gives its seed."""
    large: dict[int, dict[str, float]] = {}
    for series in read_series(benchmark):
        stages = summarise_variant(series, "", benchmark).stages
        if stages and (found := _large_stages(stages)):
            large[benchmark.variants.index(series.info)] = found
    if not large:
        return

    def trace(position: int) -> dict[int, dict[str, dict[str, int]]]:
        return pool.each(large, "time_lines", load(position))

    # Early ones, since a stream is read again up to them. The very first may include its opening.
    measured = sorted({row.position for row in benchmark.rows})
    positions = measured[1 : 1 + _TRACED_SAMPLES] or measured
    sums_ns: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for position in positions:
        for variant, by_stage in pool.retrying(partial(trace, position)).items():
            for stage in by_stage.keys() & large[variant]:
                sums_ns[variant, stage].update(by_stage[stage])
    for (variant, stage), lines in sums_ns.items():
        # Tracing slows plain Python down, and a stage also has time outside the user's lines.
        whole_ns = max(lines.total(), 1000 * large[variant][stage] * len(positions))
        slow = [line for line, time_ns in lines.most_common() if time_ns >= _LEAST_SHARE * whole_ns]
        benchmark.add_remarks([Remark(RemarkKind.SLOW_LINE, line, stage) for line in slow], variant)


def _large_stages(stages: Stages) -> dict[str, float]:
    least_us = max(_LEAST_SHARE * stages.whole, _LEAST_US)
    return {stage: getattr(stages, stage) for stage in ("other", "collate") if getattr(stages, stage) >= least_us}
