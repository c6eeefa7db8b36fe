"""Judging hundreds of pairs without false alarms.

The first samples only pick the pairs that look changed. Chance has helped those, so they are judged on later ones.
"""

import math

from ..bench.comparisons import MeasuredPairs
from ..bench.schedule import Budget, StoppingRule, Visit, chooses_rounds, is_gate_decided, stopping_rule
from ..bench.statistics import Pair, VerdictRule, read_series, verdict_rule
from ..options.schema import Judging, Study
from ..results.schema import Benchmark, Plan
from ..runtime.model.names import Verdict
from ..runtime.model.tasks import LEAST_JUDGED_SAMPLES

# An interval of this level reaches about one standard error to each side.
_ONE_ERROR = 0.6

# Of hundreds of cases, a few noisy ones end past the threshold by chance, which would fail the gate. They alone go on.
_KERNELS_LAST_ROUND = 72


class ScreenedPairs(MeasuredPairs):
    """Each pair is narrowed to the measurements that its verdict rests on."""

    def _choose_rule(self, judging: Judging, tasks: int) -> VerdictRule:
        screened_samples = self._benchmark.plan.screened_samples
        if not screened_samples:
            return super()._choose_rule(judging, tasks)
        wholes, self.pairs = self.pairs, []
        later_parts = [_after(screened_samples, pair) for pair in wholes]
        # Leaving a pair can only spare a false alarm, so all that were ever judged count.
        rule = verdict_rule(judging, [later for later in later_parts if later], by_step=True, tasks=1)
        for whole, later in zip(wholes, later_parts, strict=True):
            is_suspect = len(whole.new.rows) < screened_samples or _looks_changed(whole, rule.threshold)
            # The first samples may have erred the other way, and so hide what the later ones show.
            is_suspect |= bool(later and rule.compare(later).is_past(rule.threshold))
            if is_suspect and not (later and _is_past_threshold(later, rule)):
                self.open_pairs.append(whole)
            if later and (is_suspect or rule.compare(later).verdict == Verdict.SAME):
                self.pairs.append(later)
            else:
                whole.fixed_verdict = Verdict.UNCLEAR if is_suspect else Verdict.SCREENED_OUT
                self.pairs.append(whole)
        return rule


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


def likely_regressed(measured: MeasuredPairs) -> list[Pair]:
    """In `kernels`: the cases with an estimate past the threshold, of transforms that are not yet surely slower."""
    ratios = [(pair, measured.rule.compare(pair)) for pair in measured.pairs]
    named = {pair.new.info.group.row for pair, ratio in ratios if ratio.verdict == Verdict.SLOWER}
    past = [pair for pair, ratio in ratios if ratio.is_past(measured.rule.threshold)]
    return [pair for pair in past if pair.new.info.group.row not in named]


def screening_rule(study: Study, plan: Plan, tasks: int, budget: Budget) -> StoppingRule:
    """Between builds, only the cases that look changed go on after the first samples."""
    if not plan.screened_samples:
        return stopping_rule(study, plan, tasks, budget)

    def in_open_pairs(benchmark: Benchmark, _: Visit) -> set[int]:
        judging = study.judging
        found = ScreenedPairs(benchmark, read_series(benchmark), judging, tasks)
        may_end = judging.fail_on_regression and len(benchmark.rows) >= LEAST_JUDGED_SAMPLES
        if may_end and is_gate_decided(found, judging.strict) and not likely_regressed(found):
            return set()
        pairs = found.open_pairs
        if benchmark.count_rounds() >= study.rounds():
            pairs = likely_regressed(found)
        ids = {series.info.id for pair in pairs for series in (pair.new, pair.old)}
        return {index for index, variant in enumerate(benchmark.variants) if variant.id in ids}

    most = _KERNELS_LAST_ROUND if chooses_rounds(study) else study.rounds()
    return StoppingRule(most, most, budget, in_open_pairs, least_samples=plan.screened_samples, by_rounds=True)
