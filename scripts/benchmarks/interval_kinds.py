"""For each kind of interval, made-up times whose true ratio is known. The tests use it too."""

from collections.abc import Callable
from functools import partial

import numpy as np

from transforms_bench.bench.statistics import paired_ratio, unpaired_ratio
from transforms_bench.results.summary import Ratio

Generator = np.random.Generator
HUMPS_MEAN = np.exp(7.7 + 0.3**2 / 2) + 0.33 * np.exp(9.2 + 0.7**2 / 2)


def two_humps(rng: Generator, count: int) -> np.ndarray:
    return rng.lognormal(7.7, 0.3, count) + (rng.random(count) < 0.33) * rng.lognormal(9.2, 0.7, count)


def noisy(rng: Generator, times: np.ndarray) -> np.ndarray:
    count = len(times)
    return times * rng.lognormal(0, 0.08, count) * np.where(rng.random(count) < 0.01, 2, 1)


def plain_slowdown(count: int, rng: Generator) -> Ratio:
    cost = two_humps(rng, count)
    return paired_ratio(noisy(rng, 1.05 * cost), noisy(rng, cost), np.arange(count))


def extra_work(count: int, rng: Generator) -> Ratio:
    cost = two_humps(rng, count)
    extra = rng.lognormal(8.5, 0.9, count)
    return paired_ratio(noisy(rng, cost + extra), noisy(rng, cost), np.arange(count))


def by_image_and_round(
    rng: Generator, count: int, passes: int, rounds: int, image_spread: float, process_bias: float
) -> Ratio:
    """Each image has a ratio of its own in every pass. So has each round's pair of processes, if there are rounds."""
    images = np.tile(np.arange(count), passes)
    cost = two_humps(rng, count * passes)
    new = cost * rng.normal(1, image_spread, count)[images]
    if not rounds:
        return paired_ratio(noisy(rng, new), noisy(rng, cost), images)
    numbers = np.arange(len(images)) * rounds // len(images)
    new_bias, old_bias = rng.normal(1, process_bias, (2, rounds))
    return paired_ratio(noisy(rng, new * new_bias[numbers]), noisy(rng, cost * old_bias[numbers]), images, [numbers])


def other_samples(rng: Generator) -> Ratio:
    return unpaired_ratio(two_humps(rng, 500), two_humps(rng, 300), (np.arange(500), np.arange(300)))


def separate_runs(paired: bool, rng: Generator) -> Ratio:
    """The machine's speed differs from one stretch of time to the next."""
    images = np.arange(500)
    stretches = images // 50
    cost = two_humps(rng, 500)
    new = noisy(rng, cost * rng.normal(1, 0.08, 10)[stretches])
    old = noisy(rng, (cost if paired else two_humps(rng, 500)) * rng.normal(1, 0.08, 10)[stretches])
    if paired:
        return paired_ratio(new, old, images, [stretches])
    return unpaired_ratio(new, old, (images, images), [(stretches, stretches)])


def first_is_slower(count: int, rng: Generator, with_lead: bool = True) -> Ratio:
    lead = rng.permutation(np.resize([1, -1], count))
    new = 3000 * rng.normal(1, 0.02, count) + 600 * (lead == 1)
    old = 3000 * rng.normal(1, 0.02, count) + 600 * (lead == -1)
    return paired_ratio(new, old, np.arange(count), lead=lead if with_lead else 0)


def _design(*design: float) -> Callable[[Generator], Ratio]:
    return lambda rng: by_image_and_round(rng, *design)


_EXTRA = 1 + np.exp(8.5 + 0.9**2 / 2) / HUMPS_MEAN
# Each with its true ratio.
KINDS: dict[str, tuple[Callable[[Generator], Ratio], float]] = {
    "a plain slowdown, 178 images": (partial(plain_slowdown, 178), 1.05),
    "a plain slowdown, 1,000 images": (partial(plain_slowdown, 1000), 1.05),
    "extra work with a tail, 178 images": (partial(extra_work, 178), _EXTRA),
    "extra work with a tail, 1,000 images": (partial(extra_work, 1000), _EXTRA),
    "four passes": (_design(200, 4, 0, 0.3, 0), 1),
    "eight rounds": (_design(1000, 1, 8, 0, 0.02), 1),
    "crossed: images and rounds matter alike": (_design(100, 8, 24, 0.1, 0.035), 1),
    "crossed: images matter most": (_design(100, 8, 24, 0.2, 0.01), 1),
    "crossed: rounds matter most": (_design(100, 4, 12, 0.02, 0.04), 1),
    "other samples on each side": (other_samples, 1),
    "separate runs of the same samples": (partial(separate_runs, True), 1),
    "separate runs of other samples": (partial(separate_runs, False), 1),
    "the first variant is slower": (partial(first_is_slower, 200), 1),
}
# No interval is narrower than its images allow. So where processes do not differ, it errs on the safe side.
EQUAL_PROCESSES = (_design(1000, 1, 8, 0, 0), 1)


def coverage(interval: Callable[[Generator], Ratio], truth: float, runs: int) -> float:
    rng = np.random.default_rng(0)
    found = [interval(rng) for _ in range(runs)]
    return float(np.mean([one.low <= truth <= one.high for one in found]))
