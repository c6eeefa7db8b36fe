"""Repeats and early stopping in the real loop, on a simulated machine. scripts/benchmarks has longer runs of these."""

import itertools

import numpy as np
import pytest
from simulation import CHANGES, Machine, measured_pairs, simulate

from transforms_bench.bench.schedule import LEAST_SAMPLES
from transforms_bench.options.schema import GATE_MOST_ROUNDS
from transforms_bench.runtime.model.messages import Timing
from transforms_bench.runtime.model.names import RemarkKind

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
    return measured_pairs(benchmark).comparisons()[0].ratio


@pytest.mark.parametrize("name", ["2% on every sample", "double on 1 sample in 20", "five variants"])
def test_a_noisy_machine_does_not_bias_the_ratio(name):
    costs, truths = CHANGES[name]
    errors = []
    for seed in range(25):
        machine = Machine(costs, seed)
        found = simulate(machine, len(truths) + 1, 300, seed=seed)
        first, *others = np.sum(list(machine.true_ms.values()), axis=0) + 0.3 * 300 / (len(truths) + 1)
        errors.append(np.array([one.ratio for one in measured_pairs(found).comparisons()]) * first / others - 1)
    assert (abs(np.mean(errors, axis=0)) < 3 * np.std(errors, axis=0) / 25**0.5).all()


@pytest.mark.parametrize("slow_ms", [11, 16, 100])
def test_a_cost_that_does_not_come_again_on_the_same_sample_counts_in_full(slow_ms):
    seen = set()

    def with_a_cache(index, at, _):
        missed = index and at % 10 == 9 and at not in seen
        seen.update([at] * index)
        return slow_ms if missed else 10

    found = simulate(Exact(with_a_cache), 2, 200)
    assert ratio(found) == pytest.approx(0.9 + slow_ms / 100)
    assert {len(row.attempts) for row in found.rows} == {2}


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
    assert simulate(Exact(lambda *_: 10), 2, 1600, precision=5, python=GATE["python"]).count_rounds() == 4


def gate(true, process_bias, seed=0, **options):
    options |= GATE
    found = simulate(Machine(lambda _, cost: [10, 10 * true], seed, process_bias), 2, 30, seed=seed, **options)
    assert {row.position for row in found.rows} == set(range(30))
    return found.count_rounds(), measured_pairs(found, **options).comparisons()[0].verdict


def test_a_gate_takes_the_rounds_that_it_needs():
    assert gate(2, 0.01) == (3, "slower")
    rounds, verdict = gate(1.1, 0.03)
    assert 3 < rounds < GATE_MOST_ROUNDS and verdict == "slower"
    assert gate(1, 0.3) == (GATE_MOST_ROUNDS, "unclear")
    assert gate(2, 0.01, rounds=5) == (5, "slower")


def test_many_looks_do_not_make_a_gate_fail():
    assert [gate(1, 0.03, seed)[1] for seed in range(30)].count("slower") == 0
