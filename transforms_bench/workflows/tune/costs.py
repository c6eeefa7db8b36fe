"""Where a sample's time goes and, if nothing was worth changing, what stands in the way there."""

from ...analysis.leaf_times import leaf_times, sample_parts
from ...analysis.tuning import Cost, Obstacle, Tuned
from ...model.ids import STAGE_WORDS
from ...runtime.tree.libraries import step_name
from .parts import keeps_differences_small
from .search import TRIAL_S, RewriteSearch
from .trials import FRESH

_MOST_COSTS = 5
_LEAST_SHARE = 0.03


def add_costs(tuned: Tuned, search: RewriteSearch) -> None:
    found = search.trials.run({"original": search.original.as_given()}, FRESH, TRIAL_S)
    stages = found.variants[0].stages if found.variants else None
    if not stages or not stages.whole:
        return
    tuned.times_us = sample_parts(found.variants[0].steps, stages)
    if tuned.rewrites:
        return
    parts = [part for site in search.unchanged.changes.sites.values() for part in site.parts]
    # The steps whose effect is known are the crops, flips and conversions that rewrites move or pass.
    known = search.tried_steps | {step_name(part.step) for part in parts if keeps_differences_small(part)}
    costs = [
        Cost(STAGE_WORDS["load"], stages.load / stages.whole, Obstacle.DECODING),
        Cost(STAGE_WORDS["other"], stages.other / stages.whole, Obstacle.UNKNOWN),
        Cost(STAGE_WORDS["collate"], stages.collate / stages.whole, Obstacle.NO_STEP),
    ]
    for shown, time_us in leaf_times(found.variants[0].steps).items():
        name = shown.partition(" #")[0]
        obstacle = Obstacle.FAST if name in known else Obstacle.UNKNOWN
        costs.append(Cost(shown, time_us / stages.whole, Obstacle.BARRED if name in search.barred_steps else obstacle))
    costs.sort(key=lambda cost: -cost.share)
    tuned.costs = [cost for cost in costs[:_MOST_COSTS] if cost.share >= _LEAST_SHARE]
