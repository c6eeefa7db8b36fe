"""The one path of every comparison: variants, builds, the control, sweeps and separate runs."""

from dataclasses import dataclass

import numpy as np

from ..model.enums import Verdict
from ..model.ids import END_TO_END, TOTAL
from ..study.schema import Judging
from .intervals import paired_ratio, unpaired_ratio, verdict
from .summary import JudgedRatio
from .times import Series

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
