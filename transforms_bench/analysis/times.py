"""A benchmark's rows as arrays, and their quantiles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..results.schema import Benchmark, VariantInfo
from .summary import Figures


@dataclass
class Series:
    info: VariantInfo
    # A row for each measurement and a column for each step.
    steps_us: np.ndarray

    @cached_property
    def total_us(self) -> np.ndarray:
        return self.steps_us.sum(axis=1)

    def columns(self) -> dict[str, np.ndarray]:
        return {**dict(zip(self.info.steps, self.steps_us.T, strict=True)), "Total": self.total_us}

    def select(self, rows: np.ndarray) -> "Series":
        return Series(self.info, self.steps_us[rows])


@dataclass
class Times:
    series: list[Series]
    twins: list[Series]
    # For each measurement, its image and the processes that made it.
    images: np.ndarray
    rounds: np.ndarray | None

    def groupings(self) -> list[np.ndarray]:
        """The ways in which measurements depend on each other."""
        return [self.images] if self.rounds is None else [self.images, self.rounds]

    def select(self, rows: np.ndarray) -> "Times":
        rounds = None if self.rounds is None else self.rounds[rows]
        return Times([series.select(rows) for series in self.series], [], self.images[rows], rounds)


def read_times(benchmark: Benchmark) -> Times:
    rows = benchmark.rows
    series = [
        Series(benchmark.variants[index], np.array([row.times_ns[index] for row in rows], dtype=np.float64) / 1000)
        for index in (benchmark.surviving() if rows else [])
    ]
    several_processes = len({variant.interpreter for variant in benchmark.variants}) > 1
    return Times(
        [one for one in series if not one.info.control],
        [one for one in series if one.info.control],
        np.array([row.position for row in rows]),
        np.array([row.round for row in rows]) if several_processes else None,
    )


def figures(name: str, times_us: np.ndarray) -> Figures:
    least, q25, median, q75, most, p99 = np.quantile(times_us, [0, 0.25, 0.5, 0.75, 1, 0.99]).tolist()
    return Figures(name, least, q25, median, q75, most, float(times_us.mean()), p99)


def divide(top: float, bottom: float) -> float:
    """A coarse clock can read 0; it then counts as a picosecond."""
    return float(max(top, 1e-6) / max(bottom, 1e-6))
