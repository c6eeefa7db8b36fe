"""Histograms of Totals on a log scale."""

from dataclasses import dataclass

import numpy as np

from ..results.schema import Benchmark
from .times import read_series, shown


@dataclass
class Distributions:
    edges_us: np.ndarray
    # By variant, the share of the samples in each bin.
    shares: dict[str, np.ndarray]


def distributions(benchmark: Benchmark) -> Distributions | None:
    totals = {str(one.info.id): np.maximum(one.total_us, 0.01) for one in shown(read_series(benchmark))}
    if not totals:
        return None
    bins = int(np.clip(2 * np.sqrt(len(benchmark.rows)), 20, 80))
    edges = np.geomspace(min(map(np.min, totals.values())) / 1.1, max(map(np.max, totals.values())) * 1.1, bins + 1)
    return Distributions(edges, {name: np.histogram(one, edges)[0] / len(one) for name, one in totals.items()})
