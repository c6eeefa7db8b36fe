"""From raw times to ratios with intervals and verdicts.

A `Series` holds one variant's times as arrays. A `Pair` narrows two to the measurements that both have, and a
`VerdictRule` gives it an interval, by a jackknife over images and rounds. Every comparison in the product takes this
one path. docs/method.md gives the reasons.
"""

from __future__ import annotations

import itertools
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..options.schema import Judging
from ..results.schema import Attempt, Benchmark, builds_of
from ..results.summary import Figures, JudgedRatio, Ratio
from ..runtime.model.messages import VariantInfo
from ..runtime.model.names import END_TO_END, NO_TRANSFORM, TOTAL, DecidedBy, Verdict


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

    def select(self, chosen: np.ndarray) -> Series:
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


# --- Intervals for a ratio of mean times, and the verdict that one supports.
#
# Means decide, since throughput follows them. Detection Totals also have two humps, between which a median jumps.

_MOST_SAMPLES = 1_000_000
# The cost of running first is estimated from at least so many turns, and counts if it is so many standard errors.
_LEAST_TURNS = 20
_BEYOND_DOUBT = 3
# Past this factor, an interval says nothing.
_WIDEST = 100


def paired_ratio(
    new: np.ndarray,
    old: np.ndarray,
    images: np.ndarray,
    periods: Sequence[np.ndarray] = (),
    confidence: float = 0.95,
    lead: Any = 0,
) -> Ratio:
    """A jackknife on the log ratio, for two series of the same measurements.

    `images` numbers each measurement's image. Each of `periods` numbers the times that have an error in common, such
    as the rounds. The widest of those counts.

    `lead` is 1 where `new` ran before all others, and -1 where `old` did. As far as they did so equally often, that
    cost cancels in the ratio, so it is no part of the error. What does not cancel widens the interval in full.
    """
    cost = _cost_of_leading(new, old, lead)
    imbalance = np.mean(lead)
    evened = new - cost * (lead - imbalance)

    def width_over(clusters: np.ndarray) -> float:
        left_out = _log_means_without(evened, clusters) - _log_means_without(old, clusters)
        return _half_width([left_out], confidence)

    over_images = width_over(images)
    widths = [_crossed(over_images, width_over(one), width_over(_cells(images, one))) for one in periods]
    slack = abs(cost * imbalance) / max(new.mean(), 1e-6)
    return _ratio(new, old, max(widths, default=over_images) + slack)


def unpaired_ratio(
    new: np.ndarray,
    old: np.ndarray,
    images: tuple[np.ndarray, np.ndarray],
    periods: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    confidence: float = 0.95,
) -> Ratio:
    """The same for series with measurements of their own. The images and the periods are given for each side."""

    def width_over(of_new: np.ndarray, of_old: np.ndarray) -> float:
        return _half_width([_log_means_without(new, of_new), _log_means_without(old, of_old)], confidence)

    over_images = width_over(*images)
    widths = [_crossed(over_images, width_over(*one), width_over(*map(_cells, images, one))) for one in periods]
    return _ratio(new, old, max(widths, default=over_images))


def _cells(images: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """One number for each image in each period."""
    return np.unique(images.astype(np.int64) << 32 | periods, return_inverse=True)[1]


def _crossed(over_images: float, over_periods: float, over_cells: float) -> float:
    """One half-width from those over images, over periods, and over each image in each period.

    An image that comes again in later periods brings an error that the periods cannot see, so the two add up. Both
    hold the scatter of the cells, which counts once. A few periods may agree by luck, but not better than their cells.
    """
    if math.isinf(over_images):
        return math.inf
    of_images_alone = max(over_images**2 - over_cells**2, 0)
    return math.sqrt(of_images_alone + max(over_periods, over_cells) ** 2)


def _cost_of_leading(new: np.ndarray, old: np.ndarray, lead: Any) -> float:
    """0 unless it is beyond doubt: an effect that is chance would take real scatter away."""
    turns = int(np.count_nonzero(lead))
    if turns < _LEAST_TURNS or abs(lead.sum()) > math.sqrt(turns) / 4:
        return 0.0
    lead = lead - lead.mean()
    products = (new - old * divide(new.mean(), old.mean())) * lead
    if products.sum() ** 2 <= _BEYOND_DOUBT**2 * (products @ products):
        return 0.0
    return float(products.sum() / (lead @ lead))


def _log_means_without(times: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """For each cluster, of all times but its own."""
    if clusters.max() >= 2**20:  # A hand-edited result may number them sparsely.
        clusters = np.unique(clusters, return_inverse=True)[1]
    sizes = np.bincount(clusters)
    sums = np.bincount(clusters, times)[sizes > 0]
    means = (sums.sum() - sums) / np.maximum(len(times) - sizes[sizes > 0], 1)
    return np.log(np.maximum(means, 1e-6))


def _half_width(independent: list[np.ndarray], confidence: float) -> float:
    freedom = min(map(len, independent)) - 1
    if freedom < 1:
        return math.inf
    variance = sum((len(left_out) - 1) * left_out.var() for left_out in independent)
    return float(stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(variance))


def _ratio(new: np.ndarray, old: np.ndarray, width: float) -> Ratio:
    ratio = divide(new.mean(), old.mean())
    if width > math.log(_WIDEST):
        return Ratio(ratio, None, None)
    return Ratio(ratio, ratio / math.exp(width), ratio * math.exp(width))


def half_width(ratio: Ratio) -> float:
    """As a share of the ratio."""
    return math.inf if ratio.low is None or ratio.high is None else (ratio.high - ratio.low) / 2 / ratio.ratio


def verdict(ratio: Ratio, threshold_percent: float) -> Verdict:
    if ratio.low is None or ratio.high is None:
        return Verdict.UNCLEAR
    least = 1 - threshold_percent / 100
    most = 1 + threshold_percent / 100
    if ratio.low > 1 and ratio.ratio > most:
        return Verdict.SLOWER
    if ratio.high < 1 and ratio.ratio < least:
        return Verdict.FASTER
    return Verdict.SAME if least <= ratio.low and ratio.high <= most else Verdict.UNCLEAR


def samples_needed(ratio: Ratio, threshold_percent: float, samples: int) -> int | None:
    """About how many would give a verdict if the ratio stays where it is; None if no sensible number would."""
    distance = abs(ratio.ratio - 1)
    threshold = threshold_percent / 100
    is_inside = 1 - threshold <= ratio.ratio <= 1 + threshold
    room = threshold - distance if is_inside else distance
    if room <= 0:
        return None
    needed = samples * (half_width(ratio) * ratio.ratio / room) ** 2
    if needed > _MOST_SAMPLES:
        return None
    # Rounded up to two digits.
    unit = 10 ** max(len(str(int(needed))) - 2, 1)
    return math.ceil(max(needed, samples + 1) / unit) * unit


# --- The one path of every comparison: variants, builds, the control, sweeps and separate runs.

# In percent.
THRESHOLD = 2.0
GATE_THRESHOLD = 5.0
# Separate runs are each cut into this many stretches of time, so that drift within them widens the intervals.
_STRETCHES = 10
# A run that stops at a tight interval has often been lucky. Its intervals may miss only this share as often.
_AFTER_LOOKS = 0.7


class Pair:
    """Two series, narrowed to the measurements that both have, if they have any and drew alike."""

    def __init__(self, new: Series, old: Series, apart: bool = False, same_draws: bool = True) -> None:
        """`apart` is for series from separate runs."""
        self.apart = apart
        self.paired = same_draws and np.array_equal(new.keys, old.keys)
        if same_draws and not self.paired:
            _, in_new, in_old = np.intersect1d(new.keys, old.keys, return_indices=True)
            if len(in_new):
                order = np.argsort(in_new)
                new = new.select(in_new[order])
                old = old.select(in_old[order])
                self.paired = True
        self.new = new
        self.old = old
        # For measurements that may not be judged: the verdict that stands whatever the interval.
        self.fixed_verdict: Verdict | None = None

    def steps(self) -> list[str]:
        """Those that both have, and the Total."""
        return [name for name in self.old.judged_columns() if name in self.new.columns]

    @property
    def has_stages(self) -> bool:
        return self.new.stages_us is not None and self.old.stages_us is not None

    @property
    def total(self) -> str:
        """The column that stands for the Total. A Dataset without steps has none, so there it is the whole sample."""
        lacks_steps = not (self.new.has_steps and self.old.has_steps)
        return END_TO_END if lacks_steps and self.has_stages else TOTAL

    @property
    def decisive(self) -> str:
        """The column that the verdict on the whole goes by."""
        return END_TO_END if END_TO_END in self.steps() else TOTAL

    def periods(self, series: Series) -> dict[str, np.ndarray]:
        """Each way of cutting one side's measurements into times that have an error in common."""
        found = {}
        if series.rounds is not None:
            found["round"] = series.rounds
        if self.apart:
            count = len(series.keys)
            found["stretch"] = np.arange(count) * _STRETCHES // count
        return found


@dataclass(frozen=True)
class VerdictRule:
    """The threshold and the confidence by which a pair gets its interval and its verdict."""

    threshold: float
    confidence: float
    stops_when_tight: bool = False

    def compare(self, pair: Pair, step: str = TOTAL) -> JudgedRatio:
        new = pair.new.column(step)
        old = pair.old.column(step)
        new_periods = pair.periods(pair.new)
        old_periods = pair.periods(pair.old)
        confidence = 1 - (1 - self.confidence) * _AFTER_LOOKS if self.stops_when_tight else self.confidence
        if not pair.paired:
            both = [(new_periods[kind], old_periods[kind]) for kind in new_periods if kind in old_periods]
            ratio = unpaired_ratio(new, old, (pair.new.images, pair.old.images), both, confidence)
        elif pair.apart:
            ratio = paired_ratio(new, old, pair.new.images, [*new_periods.values(), *old_periods.values()], confidence)
        else:
            lead = pair.new.ran_first - pair.old.ran_first
            ratio = paired_ratio(new, old, pair.new.images, list(new_periods.values()), confidence, lead)
        return JudgedRatio(ratio.ratio, ratio.low, ratio.high, pair.fixed_verdict or verdict(ratio, self.threshold))


def threshold_of(judging: Judging, by_step: bool) -> float:
    """`by_step` is for two builds or runs, where each step is judged."""
    if judging.threshold is not None:
        return judging.threshold
    return GATE_THRESHOLD if judging.fail_on_regression or by_step else THRESHOLD


def verdict_rule(judging: Judging, pairs: list[Pair], by_step: bool, tasks: int) -> VerdictRule:
    """Where verdicts decide together, Bonferroni makes all hold in 95% of runs. Each task gets an equal share."""
    if by_step:
        verdicts = sum(len(pair.steps()) for pair in pairs)
    else:
        verdicts = len(pairs) if judging.fail_on_regression else 0
    return VerdictRule(threshold_of(judging, by_step), 1 - 0.05 / max(tasks * verdicts, 1))
