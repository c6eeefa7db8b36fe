"""A benchmark's used attempts as arrays, with their quantiles and histograms."""

import itertools
from array import array
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model.enums import DecidedBy
from ..model.ids import END_TO_END, NO_TRANSFORM, TOTAL
from ..model.interfaces import VariantInfo
from ..results.plan import builds_of
from ..results.schema import Attempt, Benchmark
from .summary import Figures


@dataclass
class Series:
    """One variant's measurements. Each array has an entry for each, in the order in which they were made."""

    info: VariantInfo
    steps_us: np.ndarray
    # Its place in the benchmark's rows; and its sample and pass as one number, by which it is paired.
    rows: np.ndarray
    keys: np.ndarray
    # 1 where it ran before all others, and else 0.
    ran_first: np.ndarray
    # Measurements of one image depend on each other. Between builds, so do those of one round; else it is None.
    images: np.ndarray
    rounds: np.ndarray | None
    # Load, other and collate, of which the last is NaN where it was not measured; None where there are no stages.
    stages_us: np.ndarray | None
    decided_by: DecidedBy

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The times of each step, and of the whole."""
        columns = dict(zip(self.info.step_names(), self.steps_us.T, strict=True))
        columns[TOTAL] = self.total_us
        if self.decided_by == DecidedBy.END_TO_END and self.stages_us is not None:
            columns[END_TO_END] = self.end_to_end_us
        return columns

    def judged_columns(self) -> dict[str, np.ndarray]:
        if self.decided_by == DecidedBy.STEP:
            return {name: times for name, times in self.columns.items() if name != TOTAL}
        if not self.has_steps and END_TO_END in self.columns:
            return {END_TO_END: self.columns[END_TO_END]}
        return self.columns

    @property
    def has_steps(self) -> bool:
        return self.info.step_names() != [NO_TRANSFORM]

    def column(self, name: str) -> np.ndarray:
        return self.end_to_end_us if name == END_TO_END else self.columns[name]

    @cached_property
    def end_to_end_us(self) -> np.ndarray:
        assert self.stages_us is not None
        return self.total_us + self.stages_us[:, :2].sum(axis=1) + self.collate_us

    @property
    def collate_us(self) -> np.ndarray:
        """Filled in so that its mean, and the uncertainty of that, are those of the times that were measured."""
        assert self.stages_us is not None
        times = self.stages_us[:, 2]
        measured = ~np.isnan(times)
        if not measured.any():
            return np.zeros_like(times)
        mean = times[measured].mean()
        return np.where(measured, mean + (times - mean) * len(times) / measured.sum(), mean)

    @cached_property
    def total_us(self) -> np.ndarray:
        return self.steps_us.sum(axis=1)

    def select(self, chosen: np.ndarray) -> "Series":
        return Series(
            self.info,
            self.steps_us[chosen],
            self.rows[chosen],
            self.keys[chosen],
            self.ran_first[chosen],
            self.images[chosen],
            None if self.rounds is None else self.rounds[chosen],
            None if self.stages_us is None else self.stages_us[chosen],
            self.decided_by,
        )


def used_attempts(benchmark: Benchmark) -> list[tuple[array, list[Attempt]]]:
    """For each variant, the rows in which it has an attempt that counts, and those attempts."""
    found: list[tuple[array, list[Attempt]]] = [(array("q"), []) for _ in benchmark.variants]
    for number, row in enumerate(benchmark.rows):
        for attempt in row.attempts:
            if attempt.used:
                rows, attempts = found[attempt.variant]
                rows.append(number)
                attempts.append(attempt)
    return found


def steps_us(attempts: list[Attempt], steps: int) -> np.ndarray:
    flat = np.fromiter(itertools.chain.from_iterable(one.steps_ns for one in attempts), float, len(attempts) * steps)
    return np.divide(flat, 1000, out=flat).reshape(-1, steps)


def _stages_us(attempts: list[Attempt]) -> np.ndarray | None:
    if any(len(one.stages_ns) < 2 for one in attempts):
        return None
    flat = itertools.chain.from_iterable((*one.stages_ns, np.nan)[:3] for one in attempts)
    return np.fromiter(flat, float, len(attempts) * 3).reshape(-1, 3) / 1000


def read_series(benchmark: Benchmark, by_rounds: bool = False) -> list[Series]:
    """Without the variants that failed, whose samples are not the others'. Several processes imply `by_rounds`."""
    images = np.array([row.position for row in benchmark.rows], np.int64)
    passes = np.array([row.pass_index for row in benchmark.rows], np.int64)
    rounds = np.array([row.round for row in benchmark.rows], np.int64)
    leaders = np.array([row.attempts[0].variant if row.attempts else -1 for row in benchmark.rows])
    keys = passes << 32 | images
    all_rows = np.arange(len(images))
    by_rounds = by_rounds or benchmark.plan.has_several_scripts or len(builds_of(benchmark.variants)) > 1
    used = used_attempts(benchmark)
    found = []
    for index in benchmark.surviving():
        info = benchmark.variants[index]
        rows, attempts = used[index]
        if not rows:
            continue
        # A slice shares the arrays' memory, where a list of rows would copy them for every variant.
        own = slice(None) if len(rows) == len(images) else np.array(rows)
        series = Series(
            info,
            steps_us=steps_us(attempts, len(info.steps)),
            rows=all_rows[own],
            keys=keys[own],
            ran_first=(leaders[own] == index).astype(np.int8),
            images=images[own],
            rounds=rounds[own] if by_rounds else None,
            stages_us=_stages_us(attempts),
            decided_by=benchmark.plan.decided_by,
        )
        found.append(series)
    return found


def shown(series: list[Series]) -> list[Series]:
    return [one for one in series if not one.info.id.twin]


def figures(name: str, times_us: np.ndarray) -> Figures:
    least, q25, median, q75, most, p99 = np.quantile(times_us, [0, 0.25, 0.5, 0.75, 1, 0.99]).tolist()
    return Figures(name, least, q25, median, q75, most, float(times_us.mean()), p99)


def divide(top: float, bottom: float) -> float:
    """A coarse clock can read 0; it then counts as a picosecond."""
    return float(max(top, 1e-6) / max(bottom, 1e-6))


@dataclass
class Distributions:
    """A histogram of each variant's Totals, all on the same bins."""

    edges_us: np.ndarray
    # By variant, the share of the samples in each bin.
    shares: dict[str, np.ndarray]


def distributions(benchmark: Benchmark) -> Distributions | None:
    totals = {
        str(one.info.id): np.maximum(one.total_us, 0.01) for one in shown(read_series(benchmark)) if one.has_steps
    }
    if not totals:
        return None
    bins = int(np.clip(2 * np.sqrt(len(benchmark.rows)), 20, 80))
    least = min(times.min() for times in totals.values())
    most = max(times.max() for times in totals.values())
    edges = np.geomspace(least / 1.1, most * 1.1, bins + 1)
    return Distributions(edges, {name: np.histogram(one, edges)[0] / len(one) for name, one in totals.items()})
