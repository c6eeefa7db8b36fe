"""Judging hundreds of pairs without false alarms.

The first samples only pick the pairs that look changed. Chance has helped those, so they are judged on later ones.
"""

import math
from dataclasses import dataclass

from ..model.enums import Verdict
from ..study.schema import Judging
from .pairs import Pair, VerdictRule, verdict_rule

# An interval of this level reaches about one standard error to each side.
_ONE_ERROR = 0.6


@dataclass
class Screened:
    """What screening has made of a plan's pairs."""

    # Each narrowed to the measurements that its verdict rests on.
    pairs: list[Pair]
    rule: VerdictRule
    # Those that need more measurements.
    open_pairs: list[Pair]


def screen(pairs: list[Pair], screened_samples: int, judging: Judging) -> Screened:
    later_parts = [_after(screened_samples, pair) for pair in pairs]
    # Leaving a pair can only spare a false alarm, so all that were ever judged count.
    rule = verdict_rule(judging, [later for later in later_parts if later], by_step=True, tasks=1)
    found = Screened([], rule, [])
    for whole, later in zip(pairs, later_parts, strict=True):
        is_suspect = len(whole.new.rows) < screened_samples or _looks_changed(whole, rule.threshold)
        # The first samples may have erred the other way, and so hide what the later ones show.
        is_suspect |= bool(later and rule.compare(later).is_past(rule.threshold))
        if is_suspect and not (later and _is_past_threshold(later, rule)):
            found.open_pairs.append(whole)
        if later and (is_suspect or rule.compare(later).verdict == Verdict.SAME):
            found.pairs.append(later)
        else:
            whole.fixed_verdict = Verdict.UNCLEAR if is_suspect else Verdict.SCREENED_OUT
            found.pairs.append(whole)
    return found


def _after(samples: int, pair: Pair) -> Pair | None:
    chosen = pair.new.rows >= samples
    return Pair(pair.new.select(chosen), pair.old.select(chosen)) if pair.paired and chosen.any() else None


def _looks_changed(pair: Pair, threshold: float) -> bool:
    """Unless the ratio is inside the threshold by a standard error."""
    return VerdictRule(threshold, _ONE_ERROR).compare(pair).verdict != Verdict.SAME


def _is_past_threshold(pair: Pair, rule: VerdictRule) -> bool:
    """With its whole interval. With enough looks, a bare verdict would once come by chance."""
    found = rule.compare(pair)
    share = rule.threshold / 100
    return (found.low or 0) > 1 + share or (found.high or math.inf) < 1 - share
