"""Intervals for a ratio of mean times, and the verdict that one supports.

Means decide, since throughput follows them. Detection Totals also have two humps, between which a median jumps.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..model.enums import Verdict
from .summary import Ratio
from .times import divide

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
