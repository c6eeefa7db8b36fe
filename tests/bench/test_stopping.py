"""When the stopping rule looks, what ends a run, and what it says has ended it."""

import pytest
from simulation import simulate
from support import make_record

from transforms_bench.bench.schedule import Budget, StoppingRule, Visit
from transforms_bench.runtime.model.messages import Timing
from transforms_bench.runtime.model.names import EndedBy

BOTH = {0, 1}


def measured(samples):
    return make_record({"a": [1] * samples, "b": [1] * samples}).benchmarks[0]


class Runner:
    """`cost_us` gets the variant and the sample's position."""

    def __init__(self, cost_us):
        self._cost_us = cost_us

    def restart(self, _):
        pass

    def load(self, item):
        self._position = item.position

    def time(self, index, *_):
        return Timing([1000 * self._cost_us(index, self._position)])


def test_the_measurements_grow_by_a_fifth_between_two_looks():
    looks = []

    def unsettled(benchmark, _):
        looks.append(len(benchmark.rows))
        return BOTH

    rule = StoppingRule(unsettled=unsettled, least_samples=100)
    for number in range(95, 150):
        rule.variants_for(Visit(number, number=number), measured(number), BOTH)
    assert looks == [100, 120, 144]


def test_a_run_says_that_its_budget_has_ended_it():
    rule = StoppingRule(budget=Budget(10, clock=iter([0, 9, 10]).__next__))
    assert rule.variants_for(Visit(4, number=4), measured(4), BOTH) == BOTH
    assert rule.ended_by is None
    assert rule.variants_for(Visit(5, number=5), measured(5), BOTH) == set()
    assert rule.ended_by == EndedBy.BUDGET


@pytest.mark.parametrize(("opens_round", "expected"), [(False, BOTH), (True, set())])
def test_no_round_opens_whose_workers_would_be_ready_after_the_budget(opens_round, expected):
    rule = StoppingRule(budget=Budget(10, clock=iter([0, 7, 7]).__next__, start_up=4))
    # The workers of the first round are there already.
    assert rule.variants_for(Visit(4, number=4, opens_round=True), measured(4), BOTH) == BOTH
    assert rule.variants_for(Visit(5, number=5, opens_round=opens_round), measured(5), BOTH) == expected


def test_a_shard_of_a_gate_measures_its_samples_once_whatever_they_show():
    unclear = Runner(lambda index, at: 100 + index * (50 if at < 20 else -25))
    options = {"python": {"old": "", "new": ""}, "fail_on_regression": True}
    assert len(simulate(unclear, 2, 60, **options).rows) > 60
    assert len(simulate(unclear, 2, 60, shard="1/2", **options).rows) == 30


def test_precision_needs_no_allowance_for_unseen_samples_once_all_are_measured():
    found = simulate(Runner(lambda *_: 100), 2, 20, precision=1)
    assert len(found.rows) == 20
    assert found.ended_by == EndedBy.PRECISION


def test_precision_takes_further_passes_up_to_their_limit():
    found = simulate(Runner(lambda index, at: 100 + 100 * index * (at % 2)), 2, 20, precision=1, max_passes=3)
    assert len(found.rows) == 60
    assert found.ended_by is None
