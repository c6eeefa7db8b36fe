"""Every step and Total of one side against the other: two builds in one run, or two runs."""

from collections.abc import Callable

import numpy as np

from .intervals import verdict
from .summary import Change, Changes, Ratio, Unmatched
from .times import Series

# From the new and the old times.
Estimator = Callable[[np.ndarray, np.ndarray], Ratio]


def list_changes(
    sides: tuple[str, str], old: dict[str, Series], new: dict[str, Series], estimate: Estimator, threshold: float
) -> Changes:
    entries, unmatched = [], []
    for variant in {**old, **new}:
        if variant not in old or variant not in new:
            unmatched.append(Unmatched(variant, None, sides[variant in new]))
            continue
        before, after = old[variant].columns(), new[variant].columns()
        for step in {**before, **after}:
            if step not in before or step not in after:
                unmatched.append(Unmatched(variant, step, sides[step in after]))
                continue
            ratio = estimate(after[step], before[step])
            means = float(before[step].mean()), float(after[step].mean())
            entries.append(Change(ratio.ratio, ratio.low, ratio.high, variant, step, *means, verdict(ratio, threshold)))
    entries.sort(key=lambda entry: -abs(entry.ratio - 1))
    return Changes(*sides, entries, unmatched)
