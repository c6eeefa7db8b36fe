from functools import partial

import numpy as np
import pytest
from interval_kinds import EQUAL_PROCESSES, KINDS, coverage, first_is_slower, two_humps
from support import make_record

from transforms_bench.bench.statistics import half_width, paired_ratio, samples_needed, verdict
from transforms_bench.bench.summarise import summarise
from transforms_bench.results.summary import Ratio
from transforms_bench.runtime.model.names import letter

RUNS = 2000


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_interval_holds_the_true_ratio_as_often_as_it_says(kind):
    assert 0.93 <= coverage(*KINDS[kind], RUNS) <= 0.97


def test_rounds_that_agree_by_luck_do_not_narrow_an_interval():
    new = np.array([90.0, 110.0] * 20)
    old = np.full(40, 100.0)
    over_images = paired_ratio(new, old, np.arange(40))
    assert paired_ratio(new, old, np.arange(40), [np.arange(40) // 10]) == over_images
    assert 0.95 <= coverage(*EQUAL_PROCESSES, RUNS) <= 0.98


def test_a_ratio_turns_round_and_ignores_the_unit():
    rng = np.random.default_rng(1)
    for count in rng.integers(2, 50, 50):
        a, b, groups = two_humps(rng, count), two_humps(rng, count), np.arange(count)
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


def test_the_cost_of_running_first_is_no_error_where_it_cancels():
    assert coverage(partial(first_is_slower, 21), 1, RUNS) >= 0.93
    rng = np.random.default_rng(0)
    assert half_width(first_is_slower(200, rng)) < half_width(first_is_slower(200, rng, with_lead=False)) / 5
