"""Intervals for a ratio of mean times, and the verdict that one supports. docs/method.md explains them."""

import math
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..model.enums import Verdict
from .summary import Ratio
from .times import divide

_MOST_SAMPLES = 1_000_000
_LEAST_TURNS = 20


def paired_ratio(
    new: np.ndarray, old: np.ndarray, groupings: list[np.ndarray], confidence: float = 0.95, lead: Any = 0
) -> Ratio:
    """A jackknife on the log ratio that leaves out one group at a time. The widest grouping counts.

    `lead` is 1 where `new` ran before all others, and -1 where `old` did. As far as they did so equally often, that
    cost cancels in the ratio, so it is no part of the error. What does not cancel widens the interval in full.
    """
    cost = _cost_of_leading(new, old, lead)
    imbalance = np.mean(lead)
    evened = new - cost * (lead - imbalance)
    left_out = [_log_means_without(evened, groups) - _log_means_without(old, groups) for groups in groupings]
    slack = abs(cost * imbalance) / max(new.mean(), 1e-6)
    return _ratio(new, old, [_half_width([one], confidence) + slack for one in left_out])


def _cost_of_leading(new: np.ndarray, old: np.ndarray, lead: Any) -> float:
    """0 unless it is beyond doubt: an effect that is chance would take real scatter away."""
    turns = int(np.count_nonzero(lead))
    if turns < _LEAST_TURNS or abs(lead.sum()) > math.sqrt(turns) / 4:
        return 0.0
    lead = lead - lead.mean()
    products = (new - old * divide(new.mean(), old.mean())) * lead
    return float(products.sum() / (lead @ lead)) if products.sum() ** 2 > 3**2 * (products @ products) else 0.0


def unpaired_ratio(
    new: np.ndarray, old: np.ndarray, groupings: list[tuple[np.ndarray, np.ndarray]], confidence: float = 0.95
) -> Ratio:
    left_out = [[_log_means_without(new, ours), _log_means_without(old, theirs)] for ours, theirs in groupings]
    return _ratio(new, old, [_half_width(both, confidence) for both in left_out])


def _log_means_without(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    # A hand-edited result may number its groups sparsely.
    groups = groups if groups.max() < 2**20 else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    sums = np.bincount(groups, times)[sizes > 0]
    means = (sums.sum() - sums) / np.maximum(len(times) - sizes[sizes > 0], 1)
    return np.log(np.maximum(means, 1e-6))


def _half_width(independent: list[np.ndarray], confidence: float) -> float:
    freedom = min(map(len, independent)) - 1
    if freedom < 1:
        return math.inf
    variance = sum((len(left_out) - 1) * left_out.var() for left_out in independent)
    return float(stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(variance))


def _ratio(new: np.ndarray, old: np.ndarray, widths: list[float]) -> Ratio:
    ratio = divide(new.mean(), old.mean())
    width = max(widths)
    # Past a factor of a hundred, an interval says nothing.
    if width > math.log(100):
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
    room = threshold - distance if 1 - threshold <= ratio.ratio <= 1 + threshold else distance
    if room <= 0 or (needed := samples * (half_width(ratio) * ratio.ratio / room) ** 2) > _MOST_SAMPLES:
        return None
    unit = 10 ** max(len(str(int(needed))) - 2, 1)
    return math.ceil(max(needed, samples + 1) / unit) * unit
