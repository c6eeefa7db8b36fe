"""Every comparison takes one path."""

from dataclasses import replace

import numpy as np
import pytest
from support import make_record

from transforms_bench.bench.compare import compare_runs
from transforms_bench.bench.summarise import summarise
from transforms_bench.options.schema import Judging

RNG = np.random.default_rng(0)
# Nearly all of the noise is that of the eight rounds.
PLAIN, BIASED = (RNG.normal(100, 0.1, 400) * bias for bias in (1, np.tile(RNG.normal(1, 0.05, 8), 50)))


def interval(found):
    return pytest.approx((found.ratio, found.low, found.high))


def builds(change):
    """The first build has BIASED as a second variant, whose id `change` makes from the first's."""
    times = {"a @ old": PLAIN, "b @ old": BIASED, "a @ new": BIASED}
    record = make_record({name: one.tolist() for name, one in times.items()}, python={"old": "x", "new": "y"})
    change(*record.benchmarks[0].variants)
    return summarise(record).benchmarks[0]


def test_the_control_counts_the_rounds_and_shares_the_confidence():
    def twin(first, second, _):
        second.id = replace(first.id, twin=True)

    found = builds(twin)
    assert interval(found.control) == interval(found.comparisons[0]).expected
    assert found.confidence == 0.975 and found.control.high / found.control.low > 1.05


def test_a_sweep_counts_the_rounds_and_shares_the_confidence():
    def sweep(*variants):
        for variant, threads in zip(variants, (1, 2, 1), strict=True):
            variant.id, variant.labels = (
                replace(variant.id, name="a", point=(("threads", str(threads)),)),
                {"threads": threads},
            )

    found = builds(sweep)
    assert interval(found.sweeps[0].points[1]) == interval(found.comparisons[0]).expected


def test_compare_counts_the_rounds_of_its_results():
    old, new = (
        make_record({"a @ x": one.tolist(), "a @ y": PLAIN.tolist()}, python={"x": "x", "y": "y"})
        for one in (PLAIN, BIASED)
    )
    found = compare_runs(old, new, Judging()).benchmarks[0].comparisons[0]
    assert found.variant == "a @ x @ new" and found.high / found.low > 1.05


def test_compare_corrects_only_for_what_it_compares():
    old, new = make_record({"a": PLAIN.tolist()}), make_record({"a": PLAIN.tolist(), "b": PLAIN.tolist()})
    assert compare_runs(old, new, Judging()).benchmarks[0].confidence == 0.975


def test_a_variant_that_joined_late_is_compared_on_the_samples_that_both_have():
    record = make_record({"a": [1000] * 5 + [10, 20, 30], "late": [0] * 5 + [20, 40, 60]})
    for row in record.benchmarks[0].rows[:5]:
        row.attempts = row.attempts[:1]
    found = summarise(record).benchmarks[0]
    assert interval(found.comparisons[0]) == (2, 2, 2) and found.slowdown[1][0] == 2
