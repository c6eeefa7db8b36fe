"""Rechecks and early stopping in the real loop, on a simulated machine. scripts/benchmarks has longer runs of these."""

import itertools

import numpy as np
import pytest
from simulation import CHANGES, Machine, added_work, lineup, simulate

from transforms_bench.model.enums import RemarkKind
from transforms_bench.model.interfaces import Timing
from transforms_bench.protocol.repeats import RepeatDisturbed
from transforms_bench.protocol.rules import GATE_MOST_ROUNDS
from transforms_bench.protocol.stopping import LEAST_SAMPLES, rounds_of

GATE = {"python": {"old": "", "new": ""}, "fail_on_regression": True}


class Exact:
    """A runner without noise. `cost` gets the variant, the sample's position and the variant's count of calls."""

    def __init__(self, cost, lost=lambda position: 0):
        self._cost, self._lost, self._calls = cost, lost, [itertools.count() for _ in range(2)]

    def restart(self, _):
        pass

    def load(self, item):
        self._at = item.position

    def time(self, index, *_):
        return Timing([round(1e6 * self._cost(index, self._at, next(self._calls[index])))], self._lost(self._at))


def ratio(benchmark):
    return lineup(benchmark).comparisons()[0].ratio


def errors(name, runs, *rules):
    costs, truths = CHANGES[name]
    for seed in range(runs):
        found = simulate(machine := Machine(costs, seed), len(truths) + 1, 300, *rules, seed=seed)
        first, *others = np.sum(list(machine.true_ms.values()), axis=0) + 0.3 * 300 / (len(truths) + 1)
        assert added_work(found) <= 0.3
        yield np.array([one.ratio for one in lineup(found).comparisons()]) * first / others - 1


def test_rechecks_cut_the_error():
    once = errors("no change", 20, lambda _, benchmark: RepeatDisturbed(benchmark))
    assert np.std(list(errors("no change", 20))) < 0.7 * np.std(list(once))


@pytest.mark.parametrize("name", ["2% on every sample", "double on 1 sample in 20", "five variants"])
def test_rechecks_do_not_bias_the_ratio(name):
    found = np.array(list(errors(name, 25)))
    assert (abs(found.mean(axis=0)) < 3 * found.std(axis=0) / 25**0.5).all()


def test_a_departure_that_comes_again_stays_and_one_that_does_not_goes():
    real = simulate(Exact(lambda index, at, _: 15 if index and at % 20 == 19 else 10), 2, 100)
    assert ratio(real) == pytest.approx(1.025) and sum(row.rechecks for row in real.rows) == 5
    noise = simulate(Exact(lambda index, _, call: 15 if index and call == 50 else 10), 2, 100)
    assert ratio(noise) == 1 and [len(row.attempts) for row in noise.rows].count(4) == 1


@pytest.mark.parametrize(("slow_ms", "remarks"), [(16, [RemarkKind.ONE_SIDED]), (100, [])])
def test_a_cost_that_does_not_come_again_on_the_same_sample_still_counts(slow_ms, remarks):
    seen = set()

    def with_a_cache(index, at, _):
        missed = index and at % 10 == 9 and at not in seen
        seen.update([at] * index)
        return slow_ms if missed else 10

    found = simulate(Exact(with_a_cache), 2, 200)
    assert ratio(found) == pytest.approx(0.9 + slow_ms / 100) and [one.kind for one in found.remarks] == remarks


def test_repeats_stop_while_they_do_not_help_and_come_back():
    found = simulate(Exact(lambda *_: 10, lost=lambda at: 5_000_000 * (at < 50 or at == 90)), 2, 100)
    assert [at for at, row in enumerate(found.rows) if row.repeats] == [*range(8), 90]
    assert found.has_remark(RemarkKind.SATURATED) and len(found.rows) == 100


def test_precision_stops_within_the_first_pass_and_only_when_asked():
    steady = Exact(lambda index, at, _: 10 + 5 * index + at % 3 / 10)
    assert len(simulate(steady, 2, 400, precision=5).rows) == LEAST_SAMPLES
    assert 300 <= len(simulate(steady, 2, 400, precision=1).rows) < 350
    assert len(simulate(steady, 2, 400).rows) == 400


def test_a_heavy_tail_keeps_a_run_going_although_its_interval_is_tight():
    assert len(simulate(Exact(lambda _, at, __: 100 if at % 50 == 0 else 2), 2, 600, precision=5).rows) == 600


def test_precision_between_builds_waits_for_four_rounds():
    assert rounds_of(simulate(Exact(lambda *_: 10), 2, 1600, precision=5, python=GATE["python"])) == 4


def gate(true, process_bias, seed=0, **options):
    options |= GATE
    found = simulate(Machine(lambda _, cost: [10, 10 * true], seed, process_bias), 2, 30, seed=seed, **options)
    assert {row.position for row in found.rows} == set(range(30))
    return rounds_of(found), lineup(found, **options).comparisons()[0].verdict


def test_a_gate_takes_the_rounds_that_it_needs():
    assert gate(2, 0.01) == (3, "slower")
    rounds, verdict = gate(1.1, 0.03)
    assert 3 < rounds < GATE_MOST_ROUNDS and verdict == "slower"
    assert gate(1, 0.3) == (GATE_MOST_ROUNDS, "unclear")
    assert gate(2, 0.01, rounds=5) == (5, "slower")


def test_many_looks_do_not_make_a_gate_fail():
    assert [gate(1, 0.03, seed)[1] for seed in range(30)].count("slower") == 0
