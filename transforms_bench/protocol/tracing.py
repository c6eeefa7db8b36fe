"""After measuring: the user's own lines that make `other` or `collate` large."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..analysis.slow_lines import large_stages, slow_line_remarks
from ..analysis.stages import summarise_variant
from ..analysis.times import Series, read_series
from ..model.interfaces import LineCosts
from ..results.schema import Benchmark
from .pool import RunnerPool

_TRACED_SAMPLES = 4
# Where the mean is so many times the median, the time goes to a few samples.
_SKEWED = 2


def note_slow_lines(benchmark: Benchmark, pool: RunnerPool, load: Callable[[int], int]) -> None:
    """`load` has the runners load the sample at a position, and gives its seed."""

    def trace(variant: int, position: int) -> dict[str, LineCosts]:
        traced: dict[int, dict[str, LineCosts]] = pool.each([variant], "time_lines", load(position))
        return traced.get(variant, {})

    for series in read_series(benchmark):
        stages = summarise_variant(series, "", benchmark).stages
        if not stages or not large_stages(stages):
            continue
        variant = benchmark.variants.index(series.info)
        traces = [pool.retrying(partial(trace, variant, position)) for position in _positions(series, benchmark)]
        benchmark.add_remarks(slow_line_remarks(traces, stages), variant)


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
