"""The pairs of variants that a run compares, with their ratios and verdicts.

`MeasuredPairs` joins a benchmark's plan with its times, and picks one rule that judges all pairs. The stopping rule
asks it while the run goes on, and the summary afterwards, so both see the same figures.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..options.schema import Judging
from ..results.schema import Benchmark, builds_of, chosen_baseline, planned_pairs
from ..results.summary import (
    Change,
    Changes,
    Comparison,
    Contribution,
    JudgedRatio,
    Ratio,
    Sweep,
    SweepPoint,
    Unmatched,
)
from ..runtime.model.names import END_TO_END, VariantId, Verdict
from .findings import agreement_of
from .stages import differences, main_differences
from .statistics import Pair, Series, VerdictRule, divide, half_width, paired_ratio, samples_needed, shown, verdict_rule

# The fifths of a run of so many measurements seldom span this many half-widths of its interval by chance.
_PARTS = 5
_LEAST_FOR_DRIFT = 150
_DRIFT_WIDTHS = 6.5
# A wider interval comes of a heavy tail, which moves the fifths as well.
_NARROW = 0.05


@dataclass
class Drift:
    """A variant whose ratio moved during the run, with the least and the largest that it was."""

    variant: str
    least: float
    largest: float


class MeasuredPairs:
    """Each pair that a benchmark's plan compares, with the rule that judges them all."""

    def __init__(self, benchmark: Benchmark, series: list[Series], judging: Judging, tasks: int) -> None:
        self._benchmark = benchmark
        self.series = series
        self.baseline = chosen_baseline(benchmark, judging)
        self.is_between_builds = len(builds_of(benchmark.variants)) > 1
        # The baseline first. If it failed, the first that did not stands in.
        self._shown = sorted(shown(series), key=lambda one: one.info.id != self.baseline)
        places = planned_pairs(benchmark, [one.info for one in self._shown], judging)
        self.pairs = [Pair(self._shown[new], self._shown[old]) for new, old in places]
        # Under screening, the pairs that need more measurements.
        self.open_pairs: list[Pair] = []
        self.rule = replace(self._choose_rule(judging, tasks), stops_when_tight=benchmark.stops_when_tight)

    def _choose_rule(self, judging: Judging, tasks: int) -> VerdictRule:
        return verdict_rule(judging, self.pairs, self.is_between_builds, tasks)

    def comparisons(self) -> list[Comparison]:
        places = {variant.id: index for index, variant in enumerate(self._benchmark.variants)}
        found = []
        for pair in self.pairs:
            new = pair.new.info.id
            old = pair.old.info.id
            one = comparison(pair, self.rule, str(new), str(old))
            one.outputs = agreement_of(self._benchmark, places[new], places[old])
            found.append(one)
        return found

    def changes(self) -> list[Changes]:
        """Step by step, for each build after the first."""
        first, *later = builds_of(self._benchmark.variants)
        found = []
        for build in later:
            pairs = {_common_name(pair.new): pair for pair in self.pairs if pair.new.info.id.build == build}
            found.append(list_changes(self._side(first), self._side(build), pairs, self.rule))
        return found

    def _side(self, build: str | None) -> NamedSeries:
        return NamedSeries(build or "", {_common_name(one): one for one in self._shown if one.info.id.build == build})

    def control(self) -> JudgedRatio | None:
        """The baseline against its twin."""
        by_id = {one.info.id: one for one in self.series}
        for one in self._shown:
            if twin := by_id.get(replace(one.info.id, twin=True)):
                return self.rule.compare(Pair(twin, one))
        return None

    def widest_interval(self) -> float:
        """The largest half-width, as a share: of the ratios, or of the mean itself where there is one variant."""
        ratios: list[Ratio] = [self.rule.compare(pair, pair.decisive) for pair in self.pairs]
        if control := self.control():
            ratios.append(control)
        if not ratios and self._shown:
            alone = self._shown[0]
            periods = [] if alone.rounds is None else [alone.rounds]
            ratios = [paired_ratio(alone.total_us, np.ones_like(alone.total_us), alone.images, periods)]
        return max(map(half_width, ratios), default=0.0)

    def unevenness(self) -> float:
        """1 where all samples take equally long, and more the heavier a variant's tail is."""
        return max((divide((one.total_us**2).mean(), one.total_us.mean() ** 2) for one in self._shown), default=1)

    def largest_drift(self) -> Drift | None:
        """Between builds there is none to tell of: the intervals count the rounds."""
        if self.is_between_builds:
            return None
        drifts = [drift for drift in map(self._drift, self.pairs) if drift]
        return max(drifts, key=lambda drift: drift.largest / drift.least, default=None)

    def _drift(self, pair: Pair) -> Drift | None:
        """If the ratios in fifths of the run lie far outside its interval."""
        new = pair.new.column(pair.decisive)
        old = pair.old.column(pair.decisive)
        if not pair.paired or len(new) < _LEAST_FOR_DRIFT:
            return None
        parts = zip(np.array_split(new, _PARTS), np.array_split(old, _PARTS), strict=True)
        ratios = [divide(of_new.sum(), of_old.sum()) for of_new, of_old in parts]
        spread = math.log(max(ratios) / min(ratios))
        width = half_width(self.rule.compare(pair, pair.decisive))
        if width < _NARROW and spread > max(_DRIFT_WIDTHS * width, self.rule.threshold / 100):
            return Drift(str(pair.new.info.id), min(ratios), max(ratios))
        return None


def _common_name(series: Series) -> str:
    return str(series.info.id.without_build())


def comparison(pair: Pair, rule: VerdictRule, name: str, baseline: str) -> Comparison:
    found = Comparison(*rule.compare(pair, pair.total).fields(), name, baseline)
    found.end_to_end = rule.compare(pair, END_TO_END) if pair.has_stages else None
    # More samples do not narrow what rounds or stretches of time set.
    if found.verdict == Verdict.UNCLEAR and not pair.periods(pair.new):
        found.samples_needed = samples_needed(found, rule.threshold, len(np.unique(pair.new.images)))
    elif found.verdict in (Verdict.FASTER, Verdict.SLOWER) and not pair.apart:
        found.steps = contributions(pair.new, pair.old)
    return found


def contributions(new: Series, old: Series) -> list[Contribution]:
    return main_differences(differences(_mean_by_step(new), _mean_by_step(old)))


def _mean_by_step(series: Series) -> dict[str, float]:
    return dict(zip(series.info.step_names(), series.steps_us.mean(0).tolist(), strict=True))


# --- Every step of one build or run against the same step of another.


@dataclass
class NamedSeries:
    """One build or one run: its series, by the names that they have on the other side too."""

    name: str
    series: dict[str, Series]


def list_changes(old: NamedSeries, new: NamedSeries, pairs: dict[str, Pair], rule: VerdictRule) -> Changes:
    entries = []
    unmatched = []
    for variant in old.series | new.series:
        pair = pairs.get(variant)
        if pair is None:
            unmatched.append(Unmatched(variant, None, new.name if variant in new.series else old.name))
            continue
        before = pair.old.judged_columns()
        after = pair.new.judged_columns()
        for step in before | after:
            if step in before and step in after:
                entries.append(_change(pair, variant, step, rule))
            else:
                unmatched.append(Unmatched(variant, step, new.name if step in after else old.name))
    entries.sort(key=lambda entry: -abs(entry.ratio - 1))
    return Changes(old.name, new.name, entries, unmatched)


def _change(pair: Pair, variant: str, step: str, rule: VerdictRule) -> Change:
    info = pair.new.info
    transforms = {span.name: span.transform or span.name for span in info.steps}
    return Change(
        *rule.compare(pair, step).fields(),
        variant=variant,
        step=step,
        old_us=float(pair.old.column(step).mean()),
        new_us=float(pair.new.column(step).mean()),
        transform=transforms.get(step),
        input=info.group.column or None,
    )


# --- How cost grows along a sweep.


def list_sweeps(series: list[Series], rule: VerdictRule) -> list[Sweep]:
    # By the axis that varies, and the variant with the values of its other axes.
    lines: dict[tuple[str, VariantId], list[Series]] = {}
    for one in series:
        axes = [axis for axis, _ in one.info.id.point]
        for axis in axes:
            held = tuple((other, str(one.info.labels[other])) for other in axes if other != axis)
            lines.setdefault((axis, replace(one.info.id, point=held)), []).append(one)
    return [_sweep(axis, str(name), line, rule) for (axis, name), line in lines.items() if len(line) > 1]


def _sweep(axis: str, name: str, line: list[Series], rule: VerdictRule) -> Sweep:
    column = Pair(line[0], line[0]).decisive
    points = []
    for one in line:
        found = rule.compare(Pair(one, line[0]), column)
        mean_us = float(one.column(column).mean())
        points.append(SweepPoint(found.ratio, found.low, found.high, one.info.labels[axis], mean_us))
    sizes = [_magnitude(axis, point.value) for point in points]
    exponent = None
    if min(sizes) > 0 and len(set(sizes)) > 1:
        exponent = float(np.polyfit(np.log(sizes), np.log([point.ratio for point in points]), 1)[0])
    return Sweep(axis, name, points, exponent)


def _magnitude(axis: str, value: Any) -> float:
    """0 for a value that is no amount."""
    if axis == "image_size":
        sides = value if isinstance(value, list) else [value]
        return float(sides[0] * sides[-1])
    return float(value) if type(value) in (int, float) and math.isfinite(value) else 0.0
