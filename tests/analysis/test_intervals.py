from functools import partial

import numpy as np
import pytest
from support import make_record

from transforms_bench.analysis.intervals import half_width, paired_ratio, samples_needed, unpaired_ratio, verdict
from transforms_bench.analysis.summarise import summarise
from transforms_bench.analysis.summary import Ratio
from transforms_bench.model.ids import letter

RUNS = 2000


def two_humps(rng, count):
    return rng.lognormal(7.7, 0.3, count) + (rng.random(count) < 0.33) * rng.lognormal(9.2, 0.7, count)


HUMPS_MEAN = np.exp(7.7 + 0.3**2 / 2) + 0.33 * np.exp(9.2 + 0.7**2 / 2)


def noise(rng, count):
    return rng.lognormal(0, 0.08, count) * np.where(rng.random(count) < 0.01, 2, 1)


def coverage(interval, truth):
    rng = np.random.default_rng(0)
    return np.mean([found.low <= truth <= found.high for found in (interval(rng) for _ in range(RUNS))])


@pytest.mark.parametrize("count", [178, 1000])
def test_coverage_for_a_plain_slowdown(count):
    def interval(rng):
        cost = two_humps(rng, count)
        return paired_ratio(1.05 * cost * noise(rng, count), cost * noise(rng, count), [np.arange(count)])

    assert 0.93 <= coverage(interval, 1.05) <= 0.97


@pytest.mark.parametrize("count", [178, 1000])
def test_coverage_for_extra_work_with_a_tail_of_its_own(count):
    def interval(rng):
        cost = two_humps(rng, count)
        extra = rng.lognormal(8.5, 0.9, count)
        return paired_ratio((cost + extra) * noise(rng, count), cost * noise(rng, count), [np.arange(count)])

    assert 0.93 <= coverage(interval, 1 + np.exp(8.5 + 0.9**2 / 2) / HUMPS_MEAN) <= 0.97


def test_coverage_with_several_passes():
    def interval(rng):
        images = np.tile(np.arange(200), 4)
        cost, factor = two_humps(rng, 800), rng.uniform(0.5, 1.5, 200)[images]
        return paired_ratio(cost * factor * noise(rng, 800), cost * noise(rng, 800), [images])

    assert 0.93 <= coverage(interval, 1) <= 0.97


def test_coverage_when_each_process_has_a_bias():
    def interval(rng):
        cost, rounds = two_humps(rng, 1000), np.arange(1000) // 125
        new, old = (cost * noise(rng, 1000) * rng.normal(1, 0.02, 8)[rounds] for _ in range(2))
        return paired_ratio(new, old, [np.arange(1000), rounds])

    assert 0.93 <= coverage(interval, 1) <= 0.97


def test_coverage_for_other_samples():
    def interval(rng):
        return unpaired_ratio(two_humps(rng, 500), two_humps(rng, 300), [(np.arange(500), np.arange(300))])

    assert 0.93 <= coverage(interval, 1) <= 0.97


def test_a_ratio_turns_round_and_ignores_the_unit():
    rng = np.random.default_rng(1)
    for count in rng.integers(2, 50, 50):
        a, b, groups = two_humps(rng, count), two_humps(rng, count), [np.arange(count)]
        one, other = paired_ratio(a, b, groups), paired_ratio(b * 1000, a * 1000, groups)
        assert one.ratio == pytest.approx(a.sum() / b.sum())
        assert one.low is None or one.low == pytest.approx(1 / other.high)


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (Ratio(1.03, 1.001, 1.06), "slower"),
        (Ratio(0.97, 0.94, 0.999), "faster"),
        (Ratio(1.01, 1.005, 1.015), "same"),
        (Ratio(1.015, 1.005, 1.025), "unclear"),
        (Ratio(1.1, 0.99, 1.2), "unclear"),
        (Ratio(2, None, None), "unclear"),
    ],
)
def test_verdicts(ratio, expected):
    assert verdict(ratio, 2) == expected


def test_samples_needed():
    assert 400 <= samples_needed(Ratio(1, 0.96, 1.04), 2, 100) <= 410
    assert samples_needed(Ratio(1.02, 0.98, 1.06), 2, 100) is None


def test_the_steps_that_make_up_a_difference():
    steps = {"old": ["Crop", "Flip", "Gone"], "new": ["Crop", "Flip", "Blur"]}
    record = make_record({"old": [[100, 10, 30]] * 3, "new": [[150, 11, 200]] * 3}, steps)
    (found,) = summarise(record).benchmarks[0].comparisons
    expected = [("Blur", None, 200), ("Crop", "Crop", 50), (None, "Gone", -30)]
    assert [(one.step, one.baseline_step, one.difference_us) for one in found.steps] == expected


def test_letters_go_on_past_z():
    assert [letter(index) for index in (0, 25, 26, 27, 701, 702)] == ["a", "z", "aa", "ab", "zz", "aaa"]


def ordered(rng, count):
    lead = rng.permutation(np.resize([1, -1], count))
    return (*(3000 * rng.normal(1, 0.02, count) + 600 * (lead == side) for side in (1, -1)), [np.arange(count)], lead)


def test_the_cost_of_running_first_is_no_error_where_it_cancels():
    def interval(count, rng):
        *times, lead = ordered(rng, count)
        return paired_ratio(*times, lead=lead)

    assert 0.93 <= coverage(partial(interval, 200), 1) <= 0.97
    assert coverage(partial(interval, 21), 1) >= 0.93
    rng = np.random.default_rng(0)
    assert half_width(interval(200, rng)) < half_width(paired_ratio(*ordered(rng, 200)[:3])) / 5
