"""Judging hundreds of cases between builds without false alarms. docs/kernels.md has the rule in words.

The first samples only pick the cases that look changed. Chance has helped those, so they are judged on later ones.
"""

import math

from ..model.enums import Verdict
from ..model.tasks import SCREENED_SAMPLES
from ..study.schema import Judging
from .pairs import Pair, Sides, VerdictRule, verdict_rule

# An interval of this level reaches about one standard error to each side.
_ONE_ERROR = 0.6


def screen(builds: list[Sides], judging: Judging) -> tuple[VerdictRule, list[Pair]]:
    """Narrows each pair to the measurements that its verdict rests on. Gives the judge, and the pairs still open."""
    fresh = {(sides, name): later for sides in builds for name, pair in sides.pairs.items() if (later := _later(pair))}
    # Leaving a case can only spare a false alarm, so all that were ever judged count.
    judge = verdict_rule(judging, list(fresh.values()), True, 1)
    still_open = []
    for sides in builds:
        for name, whole in sides.pairs.items():
            later = fresh.get((sides, name))
            suspect = _looks_changed(whole, judge.threshold)
            if suspect and not (later and _is_settled(later, judge)):
                still_open.append(whole)
            if later and (suspect or judge.compare(later).verdict == Verdict.SAME):
                sides.pairs[name] = later
            else:
                whole.ruling = Verdict.UNCLEAR if suspect else Verdict.SCREENED_OUT
    return judge, still_open


def _later(pair: Pair) -> Pair | None:
    chosen = pair.new.rows >= SCREENED_SAMPLES
    return Pair(pair.new.select(chosen), pair.old.select(chosen)) if pair.paired and chosen.any() else None


def _looks_changed(pair: Pair, threshold: float) -> bool:
    """Unless the ratio is inside the threshold by a standard error."""
    too_few = len(pair.new.rows) < SCREENED_SAMPLES
    return too_few or VerdictRule(threshold, _ONE_ERROR).compare(pair).verdict != Verdict.SAME


def _is_settled(pair: Pair, judge: VerdictRule) -> bool:
    """Its whole interval is past the threshold. With enough looks, a bare verdict would once come by chance."""
    found = judge.compare(pair)
    share = judge.threshold / 100
    return (found.low or 0) > 1 + share or (found.high or math.inf) < 1 - share
