"""Each rule alone, and the loop that is handed them, with fake runners."""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
from support import make_record

from transforms_bench import InputError
from transforms_bench.bench.audit import Auditor
from transforms_bench.bench.loop import Loop, is_saturated, repeat_while_disturbed
from transforms_bench.bench.schedule import WARM_UP_SAMPLES, Budget, Schedule, StoppingRule, balanced_order
from transforms_bench.bench.workers import MAX_LOSSES, Placement, RunnerPool
from transforms_bench.results.schema import Attempt
from transforms_bench.runtime.model.messages import StepFailed, Timing, WorkerLost

ITEM = SimpleNamespace(id=7)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 6, 11])
def test_the_order_is_balanced(count):
    orders = [balanced_order(count, number, "salt") for number in range(4 * count)]
    assert all(sorted(order) == list(range(count)) for order in orders)
    assert set(Counter(item for order in orders for item in enumerate(order)).values()) == {4}
    pairs = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert len(pairs) == count * (count - 1) and set(pairs.values()) <= {4}


def test_rounds_divide_each_pass_evenly():
    visits = Schedule(range(1, 12, 2), rounds=3).visits(1)
    assert [(visit.position, visit.round) for visit in visits] == [(1, 3), (3, 3), (5, 4), (7, 4), (9, 5), (11, 5)]
    assert {visit.round for visit in Schedule(range(6)).visits(1)} == {0}


def test_a_gate_may_have_fewer_rounds_in_its_first_pass():
    schedule = Schedule(range(6), rounds=3, first_rounds=2)
    rounds = [[visit.round for visit in schedule.visits(n)] for n in range(3)]
    assert rounds == [[0, 0, 0, 1, 1, 1], [2, 2, 3, 3, 4, 4], [5, 5, 6, 6, 7, 7]]
    assert [visit.number for visit in schedule.visits(1) if visit.opens_round] == [0, 2, 4]


@pytest.mark.parametrize(
    ("lost_us", "chosen"),
    [
        ([(0, 150)], [0, 0]),
        ([(0, 900), (10, 0)], [1, 1]),
        ([(0, 900), (900, 0)], [0, 1]),
        ([(0, 900), (0, 300), (0, 500), (0, 700)], [3, 1]),
    ],
)
def test_repeats_go_by_lost_time(lost_us, chosen):
    laps = (
        {n: Attempt(n, (1000 + lap,), lost * 1000) for n, lost in enumerate(one)} for lap, one in enumerate(lost_us)
    )
    reading = repeat_while_disturbed(laps.__next__, make_record({"a": [1]}).benchmarks[0])
    assert [attempt.steps_ns[0] - 1000 for attempt in reading.attempts.values()] == chosen
    assert reading.repeats == len(lost_us) - 1


class FakeRunner:
    """Each variant takes 100 ns more than the one before. `script` holds what its next calls do instead."""

    def __init__(self, *script):
        self.script, self.calls, self.starts = iter(script), 0, 0

    def load(self, item):
        pass

    def time(self, index, seed, *_):
        self.calls += 1
        if isinstance(event := next(self.script, None), Exception):
            raise event
        return event or Timing([100 * (index + 1)])


def pool_of(*runners, variants=1):
    def restart(chosen):
        for runner in chosen:
            runner.starts += 1

    return RunnerPool(
        dict(enumerate(Placement(runner, index) for runner in runners for index in range(variants))), restart
    )


def lap(pool):
    return list(pool.retrying(lambda: pool.load(ITEM) or pool.each([0, 1], "time", 5)))


def test_a_variant_that_fails_is_given_up_and_the_others_go_on():
    pool = pool_of(FakeRunner(StepFailed("Crop", "it broke")), variants=2)
    assert lap(pool) == lap(pool) == [1]
    assert [(one.variant, one.step, one.sample_id, one.seed) for one in pool.failures] == [(0, "Crop", 7, 5)]


def test_a_lost_worker_is_replaced_and_the_sample_begins_again():
    pool = pool_of(sound := FakeRunner(), lost := FakeRunner(WorkerLost("--python new", "it died")))
    assert lap(pool) == [0, 1] and (sound.calls, sound.starts, lost.starts) == (2, 0, 1)
    assert pool.incidents == ["--python new, sample 7: it died"] and not pool.failures


def test_a_variant_that_loses_its_worker_twice_is_given_up():
    pool = pool_of(FakeRunner(*[WorkerLost("new", "it died")] * 2), variants=2)
    assert lap(pool) == [1] and [failure.variant for failure in pool.failures] == [0]


def test_a_worker_that_keeps_dying_or_cannot_start_is_given_up():
    def die(_):
        raise WorkerLost("new", "it died")

    pool = pool_of(FakeRunner(), dying := FakeRunner())
    dying.load = die
    assert lap(pool) == [0] and f"lost {MAX_LOSSES} times" in pool.failures[0].message

    def restart(runners):
        if broken in runners:
            raise InputError("no start")

    pool = pool_of(FakeRunner(), broken := FakeRunner())
    pool.restart = restart
    pool.renew()
    assert lap(pool) == [0] and pool.failures[0].message == "no start"


class Words(list):
    """A source that has nothing to do with images."""

    def id_at(self, position):
        return self[position].id

    def count_annotations(self, position):
        return 0


def measure(pool, stopping=None, rounds=None, rows=(), words="abcdef", budget=None):
    benchmark = make_record({"a": [1], "b": [1]}).benchmarks[0]
    benchmark.rows = list(rows)
    source = Words(SimpleNamespace(id=word) for word in words)
    stopping = stopping or StoppingRule(budget=budget or Budget())
    Loop(
        benchmark, source, pool, Schedule(range(len(words)), rounds=rounds), stopping, Auditor(benchmark, pool, 0)
    ).measure()
    return benchmark.rows


def test_the_loop_stores_every_attempt_and_whether_it_was_used():
    runner = FakeRunner(*[None] * 2 * WARM_UP_SAMPLES, Timing([10**6], lost_ns=10**6))
    first, *rest = measure(pool_of(runner, variants=2))
    assert [(one.lost_ns, one.used) for one in first.attempts] == [(10**6, False), (0, False), (0, True), (0, True)]
    assert first.repeats == 1 and [len(row.attempts) for row in rest] == [2] * 5


def test_the_loop_goes_on_where_it_stopped():
    rows = measure(pool_of(FakeRunner(), variants=2), StoppingRule(unsettled=lambda *_: set(), least_samples=4))
    assert [row.sample_id for row in rows] == list("abcd")
    rows = measure(pool_of(FakeRunner(), variants=2), StoppingRule(most_passes=2), rows=rows)
    assert [row.sample_id for row in rows] == list("abcdef" * 2) and [row.round for row in rows] == [0] * 4 + [1] * 8


def test_each_round_has_fresh_workers_that_warm_up():
    rows = measure(pool_of(old := FakeRunner(), FakeRunner()), rounds=3)
    assert [row.round for row in rows] == [0, 0, 1, 1, 2, 2] and (old.starts, old.calls) == (2, 6 + 3 * WARM_UP_SAMPLES)


def test_a_variant_that_is_settled_leaves():
    stopping = StoppingRule(unsettled=lambda benchmark, _: {1}, least_samples=2)
    rows = measure(pool_of(FakeRunner(), variants=2), stopping)
    assert [sorted(one.variant for one in row.attempts) for row in rows] == [[0, 1]] * 2 + [[1]] * 4


def test_a_budget_is_shared_by_several_rounds_and_none_starts_too_late():
    old, new = FakeRunner(), FakeRunner()
    budget = Budget(100, clock=lambda: 0.5 * old.calls + 10 * old.starts, start_up=10)
    rows = measure(pool_of(old, new), rounds=2, words=range(1000), budget=budget)
    assert 4 <= rows[-1].round + 1 <= 6 and 90 <= budget.spent() <= 101


def test_a_budget_that_is_too_small_still_gives_an_interval():
    runner = FakeRunner()
    rows = measure(pool_of(runner, variants=2), budget=Budget(1, clock=lambda: runner.calls))
    assert (len(rows), runner.calls) == (2, 2 * 3)


def test_no_round_is_cut_for_workers_that_would_be_ready_too_late():
    old = FakeRunner()
    budget = Budget(5, clock=lambda: 0.05 * old.calls + 4 * old.starts, start_up=4)
    rows = measure(pool_of(old, FakeRunner()), rounds=2, words=range(1000), budget=budget)
    assert (old.starts, len(rows)) == (0, 95)


def test_saturation_ends_although_some_of_many_variants_are_still_disturbed():
    def rows(disturbed):
        attempts = tuple(Attempt(n, (10**6,), 10**6 * (n < disturbed)) for n in range(10))
        return SimpleNamespace(rows=[SimpleNamespace(attempts=attempts, disturbed=True)] * 16)

    assert is_saturated(rows(7)) and not is_saturated(rows(2))


def test_the_first_variant_on_a_sample_sets_the_length_of_the_others_loops():
    def time(index, seed, sketch, collate, calls):
        return Timing([calls], calls=calls or 5 + index)

    pool = pool_of(runner := FakeRunner(), variants=2)
    runner.time = time
    for first, second in (row.attempts for row in measure(pool)):
        assert (first.steps_ns, second.steps_ns) == ((0,), (5 + first.variant,))
