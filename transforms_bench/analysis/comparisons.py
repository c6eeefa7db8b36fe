"""Which variants of a run are compared with which, by mean Total."""

import math
from dataclasses import replace

import numpy as np

from ..model.enums import Verdict
from ..model.ids import END_TO_END, find_variant
from ..model.tasks import TARGET_STEPS
from ..results.schema import Benchmark
from ..study.schema import Judging
from .findings import agreement_of
from .intervals import half_width, paired_ratio, samples_needed
from .pairs import Pair, Sides, VerdictRule, verdict_rule
from .screening import screen
from .summary import Comparison, Contribution, JudgedRatio, Ratio
from .times import Series, divide, shown

# Steps that do one job under two names.
_COUNTERPARTS = {"ConvertImageDtype": "ToDtype", "ToImage": "PILToTensor", TARGET_STEPS["v1"]: TARGET_STEPS["v2"]}

# The fifths of a run seldom span this many half-widths of its interval by chance.
_PARTS = 5
_DRIFT_WIDTHS = 6.5
_LEAST_FOR_DRIFT = 150
# A wider interval comes of a heavy tail, which moves the fifths as well.
_NARROW = 0.05


class Lineup:
    """Each variant with its baseline: itself in the first build, or else the chosen variant."""

    def __init__(self, benchmark: Benchmark, series: list[Series], judging: Judging, tasks: int) -> None:
        self.series = series
        self._benchmark = benchmark
        ids = [variant.id for variant in benchmark.variants if not variant.id.twin]
        self.baseline = ids[find_variant(judging.baseline, list(map(str, ids)), "--baseline", benchmark.task)]
        # If the baseline failed, the first that did not stands in.
        self._ranked = sorted(shown(series), key=lambda one: one.info.id != self.baseline)
        first, *others = dict.fromkeys(one.build or "" for one in ids)
        self.builds = [Sides((first, other), self._side(first), self._side(other)) for other in others]
        # With the pairs of `kernels` that need more measurements.
        screened, self.open_cases = screen(self.builds, judging) if benchmark.is_kernels() else (None, [])
        self.pairs = [pair for sides in self.builds for pair in sides.pairs.values()]
        if not others and not screened:
            # A sweep is meant to change the time, so a gate holds a variant against the baseline at its own point.
            baselines = [
                (one, self._at_point_of(one) if judging.fail_on_regression else self._ranked[0])
                for one in self._ranked[1:]
            ]
            self.pairs = [Pair(one, baseline) for one, baseline in baselines if baseline]
        judge = screened or verdict_rule(judging, self.pairs, bool(others), tasks)
        self.judge = replace(judge, stops_when_tight=benchmark.stops_when_tight)

    def _side(self, build: str) -> dict[str, Series]:
        return {str(replace(one.info.id, build=None)): one for one in self._ranked if one.info.id.build == build}

    def _at_point_of(self, series: Series) -> Series | None:
        """On an axis that only the baseline has, it keeps its own value."""
        first = self._ranked[0].info.id
        wanted = replace(
            first, point=tuple((axis, dict(series.info.id.point).get(axis, own)) for axis, own in first.point)
        )
        return next((one for one in self._ranked if one.info.id == wanted and first.name != series.info.id.name), None)

    def comparisons(self) -> list[Comparison]:
        found = []
        places = {variant.id: index for index, variant in enumerate(self._benchmark.variants)}
        for pair in self.pairs:
            new = pair.new.info.id
            old = pair.old.info.id
            found.append(comparison(pair, self.judge, str(new), str(old)))
            found[-1].outputs = agreement_of(self._benchmark, places[new], places[old])
        return found

    def control(self) -> JudgedRatio | None:
        """The baseline against its twin."""
        by_id = {one.info.id: one for one in self.series}
        pairs = (Pair(twin, one) for one in self._ranked if (twin := by_id.get(replace(one.info.id, twin=True))))
        return next(map(self.judge.compare, pairs), None)

    def widest_interval(self) -> float:
        """The largest half-width, as a share: of the ratios, or of the mean itself where there is one variant."""
        ratios: list[Ratio] = [self.judge.compare(pair, pair.decisive) for pair in self.pairs]
        ratios += filter(None, [self.control()])
        if not ratios and self._ranked:
            alone = self._ranked[0]
            ratios = [paired_ratio(alone.total_us, np.ones_like(alone.total_us), [*alone.groups.values()])]
        return max(map(half_width, ratios), default=0.0)

    def unevenness(self) -> float:
        """1 where all samples take equally long, and more the heavier a variant's tail is."""
        return max((divide((one.total_us**2).mean(), one.total_us.mean() ** 2) for one in self._ranked), default=1)

    def largest_drift(self) -> tuple[str, float, float] | None:
        """A variant with its least and largest ratio in fifths of the run, if those are far outside its interval."""
        found = []
        for pair in () if self.builds else self.pairs:
            new = pair.new.column(pair.decisive)
            old = pair.old.column(pair.decisive)
            if pair.paired and len(new) >= _LEAST_FOR_DRIFT:
                parts = zip(np.array_split(new, _PARTS), np.array_split(old, _PARTS), strict=True)
                ratios = [divide(ours.sum(), theirs.sum()) for ours, theirs in parts]
                spread = math.log(max(ratios) / min(ratios))
                own = half_width(self.judge.compare(pair, pair.decisive))
                if own < _NARROW and spread > max(_DRIFT_WIDTHS * own, self.judge.threshold / 100):
                    found.append((spread, str(pair.new.info.id), min(ratios), max(ratios)))
        return max(found)[1:] if found else None

    def is_decided(self, strict: bool) -> bool:
        """Between builds: one step is past the threshold beyond doubt, or no unclear one can change the exit status.

        A verdict of `slower` would not do. With enough looks, a change just under the threshold is once seen above it.
        """
        most = 1 + self.judge.threshold / 100
        alone = replace(self.judge, confidence=0.95)
        judged = [(pair, step, self.judge.compare(pair, step)) for pair in self.pairs for step in pair.steps()]
        if slower := [one for _, _, one in judged if one.verdict == Verdict.SLOWER]:
            return any((one.low or 0) > most for one in slower)
        unclear = [(pair, step) for pair, step, one in judged if one.verdict == Verdict.UNCLEAR]
        if strict or len(unclear) > len(judged) / 2:
            return not unclear
        # To pass, each must clear the threshold by itself, so their number calls for no wider intervals.
        return all((alone.compare(*one).high or math.inf) <= most for one in unclear)


def partners(benchmark: Benchmark, judging: Judging) -> list[tuple[int, int]]:
    """Each variant's place, with that of the one that it is most like, among those that it is held against."""
    ids = [variant.id for variant in benchmark.variants]
    places = {one: index for index, one in enumerate(ids)}
    baseline = find_variant(judging.baseline, list(map(str, ids)), "--baseline", benchmark.task)
    found = []
    for index, one in enumerate(ids):
        alike = replace(one, twin=False), replace(one, build=ids[0].build), replace(ids[baseline], point=one.point)
        others = [*(places[other] for other in alike if other in places), baseline]
        found += [(index, other) for other in others if other != index][:1]
    return found


def comparison(pair: Pair, judge: VerdictRule, name: str, baseline: str) -> Comparison:
    found = Comparison(*judge.compare(pair).fields(), name, baseline)
    found.end_to_end = judge.compare(pair, END_TO_END) if pair.has_stages else None
    # More samples do not narrow what rounds or stretches of time set.
    if found.verdict == Verdict.UNCLEAR and list(pair.groups(pair.new)) == ["image"]:
        found.samples_needed = samples_needed(found, judge.threshold, len(np.unique(pair.new.groups["image"])))
    elif found.verdict in (Verdict.FASTER, Verdict.SLOWER) and not pair.apart:
        found.steps = contributions(pair.new, pair.old)
    return found


def contributions(new: Series, old: Series) -> list[Contribution]:
    """The few steps whose mean times differ by a tenth or more of the Totals' difference."""
    after, before = (dict(zip(one.info.step_names(), one.steps_us.mean(0).tolist(), strict=True)) for one in (new, old))
    whole = abs(sum(after.values()) - sum(before.values()))
    unmatched = {_COUNTERPARTS.get(name, name): name for name in before if name not in after}
    found = []
    for name, mean in after.items():
        other = name if name in before else unmatched.pop(_COUNTERPARTS.get(name, name), None)
        found.append(Contribution(name, other, mean - before.get(other or "", 0.0)))
    found += [Contribution(None, name, -before[name]) for name in unmatched.values()]
    found.sort(key=lambda contribution: -abs(contribution.difference_us))
    return [contribution for contribution in found[:3] if abs(contribution.difference_us) >= whole / 10]
