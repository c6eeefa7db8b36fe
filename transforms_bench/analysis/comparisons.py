"""Each variant against its baseline, by mean Total."""

from ..results.schema import Benchmark
from ..study.schema import Study
from .intervals import half_width, paired_ratio, samples_needed, verdict
from .names import find_variant
from .summary import Comparison, Contribution, Control
from .times import Series, Times, read_times

# In percent.
THRESHOLD, GATE_THRESHOLD = 2.0, 5.0
# Steps that do one job under two names.
_COUNTERPARTS = {
    "ConvertCocoPolysToMask": "WrapCocoSampleForTransforms",
    "ConvertImageDtype": "ToDtype",
    "ToImage": "PILToTensor",
}


def across_builds(study: Study) -> bool:
    return len(study.python) > 1


def threshold_of(study: Study) -> float:
    if study.threshold is not None:
        return study.threshold
    return GATE_THRESHOLD if study.fail_on_regression or across_builds(study) else THRESHOLD


def shared_confidence(comparisons: int) -> float:
    """Bonferroni: at this level each, that many intervals all hold in 95% of runs."""
    return 1 - 0.05 / max(comparisons, 1)


def confidence_of(pairs: list[tuple[Series, Series]], study: Study) -> float:
    tasks = max(len(study.tasks), 1)
    if across_builds(study):
        return shared_confidence(tasks * sum(len(new.columns().keys() & old.columns().keys()) for new, old in pairs))
    return shared_confidence(tasks * len(pairs) if study.fail_on_regression else 1)


def baseline_name(benchmark: Benchmark, study: Study) -> str:
    names = [variant.name for variant in benchmark.variants if not variant.control]
    return names[find_variant(study.baseline, names, "--baseline", benchmark.task)]


def find_pairs(benchmark: Benchmark, times: Times, study: Study) -> list[tuple[Series, Series]]:
    """Each variant with its baseline. If the baseline failed, the first that did not stands in."""
    if across_builds(study):
        first = next(iter(study.python))
        old = {series.info.local_name: series for series in times.series if series.info.interpreter == first}
        others = [series for series in times.series if series.info.interpreter != first]
        return [(series, old[series.info.local_name]) for series in others if series.info.local_name in old]
    wanted = baseline_name(benchmark, study)
    ranked = sorted(times.series, key=lambda series: series.info.name != wanted)
    return [(series, ranked[0]) for series in ranked[1:]]


def compare_variants(benchmark: Benchmark, times: Times, study: Study) -> list[Comparison]:
    pairs, threshold = find_pairs(benchmark, times, study), threshold_of(study)
    confidence, samples = confidence_of(pairs, study), len(set(times.images.tolist()))
    comparisons = []
    for new, old in pairs:
        ratio = paired_ratio(new.total_us, old.total_us, times.groupings(), confidence)
        found = Comparison(ratio.ratio, ratio.low, ratio.high, new.info.name, old.info.name, verdict(ratio, threshold))
        if found.verdict == "unclear":
            # Between processes, more samples do not narrow what the rounds set.
            found.samples_needed = samples_needed(ratio, threshold, samples) if times.rounds is None else None
        elif found.verdict != "same":
            found.steps = contributions(new, old)
        comparisons.append(found)
    return comparisons


def compare_control(benchmark: Benchmark, times: Times, study: Study) -> Control | None:
    """The baseline against its twin."""
    baseline = baseline_name(benchmark, study)
    for series in sorted(times.series, key=lambda series: series.info.name != baseline):
        for twin in times.twins:
            if twin.info.is_twin_of(series.info):
                ratio = paired_ratio(twin.total_us, series.total_us, [times.images])
                return Control(ratio.ratio, ratio.low, ratio.high, verdict(ratio, threshold_of(study)))
    return None


def widest_interval(benchmark: Benchmark, study: Study) -> float:
    """The largest half-width, as a share: of the ratios, or of the mean itself where there is one variant."""
    times = read_times(benchmark)
    ratios = [*compare_variants(benchmark, times, study), *filter(None, [compare_control(benchmark, times, study)])]
    if not ratios and times.series:
        total = times.series[0].total_us
        return half_width(paired_ratio(total, total * 0 + 1, times.groupings()))
    return max(map(half_width, ratios), default=0.0)


def contributions(new: Series, old: Series) -> list[Contribution]:
    """The few steps whose mean times differ by a tenth or more of the Totals' difference."""
    after = dict(zip(new.info.steps, new.steps_us.mean(axis=0).tolist(), strict=True))
    before = dict(zip(old.info.steps, old.steps_us.mean(axis=0).tolist(), strict=True))
    whole = abs(sum(after.values()) - sum(before.values()))
    unmatched = {_COUNTERPARTS.get(name, name): name for name in before if name not in after}
    found = []
    for name, mean in after.items():
        other = name if name in before else unmatched.pop(_COUNTERPARTS.get(name, name), None)
        found.append(Contribution(name, other, mean - before.get(other or "", 0.0)))
    found += [Contribution(None, name, -before[name]) for name in unmatched.values()]
    found.sort(key=lambda contribution: -abs(contribution.difference_us))
    return [contribution for contribution in found[:3] if abs(contribution.difference_us) >= whole / 10]
