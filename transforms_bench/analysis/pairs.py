"""The one path of every comparison: variants, builds, the control, sweeps and separate runs."""

import re
from dataclasses import dataclass

import numpy as np

from ..model.enums import Verdict
from ..model.ids import END_TO_END, INPUT_LABEL, TOTAL
from ..study.schema import Judging
from .intervals import paired_ratio, unpaired_ratio, verdict
from .summary import Change, Changes, JudgedRatio, Unmatched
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
        # A verdict that stands whatever the interval: of measurements that may not be judged.
        self.ruling: Verdict | None = None

    def steps(self) -> list[str]:
        """Those that both have, and the Total."""
        return [name for name in self.old.judged_columns() if name in self.new.columns]

    @property
    def has_stages(self) -> bool:
        return self.new.stages_us is not None and self.old.stages_us is not None

    @property
    def decisive(self) -> str:
        """The column that the verdict on the whole goes by."""
        return END_TO_END if END_TO_END in self.steps() else TOTAL

    def groups(self, series: Series) -> dict[str, np.ndarray]:
        count = len(series.keys)
        return series.groups | ({"stretch": np.arange(count) * _STRETCHES // count} if self.apart else {})


@dataclass(frozen=True)
class VerdictRule:
    threshold: float
    confidence: float
    stops_when_tight: bool = False

    def compare(self, pair: Pair, step: str = TOTAL) -> JudgedRatio:
        new = pair.new.column(step)
        old = pair.old.column(step)
        ours = pair.groups(pair.new)
        theirs = pair.groups(pair.old)
        confidence = 1 - (1 - self.confidence) * _AFTER_LOOKS if self.stops_when_tight else self.confidence
        if pair.paired:
            groupings = [*ours.values(), *(theirs.values() if pair.apart else ())]
            lead = 0 if pair.apart else pair.new.ran_first - pair.old.ran_first
            ratio = paired_ratio(new, old, groupings, confidence, lead)
        else:
            both = [(ours[key], theirs[key]) for key in ours if key in theirs]
            ratio = unpaired_ratio(new, old, both, confidence)
        return JudgedRatio(ratio.ratio, ratio.low, ratio.high, pair.ruling or verdict(ratio, self.threshold))


def threshold_of(judging: Judging, by_step: bool) -> float:
    """`by_step` is for two builds or runs, where each step is judged."""
    if judging.threshold is not None:
        return judging.threshold
    return GATE_THRESHOLD if judging.fail_on_regression or by_step else THRESHOLD


def verdict_rule(judging: Judging, pairs: list[Pair], by_step: bool, tasks: int) -> VerdictRule:
    """Where verdicts decide together, Bonferroni makes all hold in 95% of runs. Each task gets an equal share."""
    verdicts = sum(len(pair.steps()) for pair in pairs) if by_step else len(pairs) * judging.fail_on_regression
    return VerdictRule(threshold_of(judging, by_step), 1 - 0.05 / max(tasks * verdicts, 1))


class Sides:
    """Two builds in one run, or two runs: the series of each, by the name that they have in common."""

    def __init__(self, names: tuple[str, str], old: dict[str, Series], new: dict[str, Series], **how: bool) -> None:
        self.names = names
        self.old = old
        self.new = new
        self.pairs = {name: Pair(new[name], old[name], **how) for name in new if name in old}

    def changes(self, judge: VerdictRule) -> Changes:
        entries = []
        unmatched = []
        for variant in self.old | self.new:
            if (pair := self.pairs.get(variant)) is None:
                unmatched.append(Unmatched(variant, None, self.names[variant in self.new]))
                continue
            before = pair.old.judged_columns()
            after = pair.new.judged_columns()
            for step in before | after:
                if step in before and step in after:
                    means = float(before[step].mean()), float(after[step].mean())
                    entries.append(
                        Change(*judge.compare(pair, step).fields(), variant, step, *means, *_subject(pair, step))
                    )
                else:
                    unmatched.append(Unmatched(variant, step, self.names[step in after]))
        entries.sort(key=lambda entry: -abs(entry.ratio - 1))
        return Changes(*self.names, entries, unmatched)


def _subject(pair: Pair, step: str) -> tuple[str | None, str | None]:
    """The transform, without the number that tells two of a kind apart; and a kernel's input."""
    transform = None if step in (TOTAL, END_TO_END) else re.sub(r" #\d+$", "", step)
    return transform, pair.new.info.labels.get(INPUT_LABEL)
