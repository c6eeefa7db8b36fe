"""Screening the cases of `kernels`, in the real loop, on made-up times."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace
from support import kernels_record

from transforms_bench.dispatch import summary_of
from transforms_bench.runtime.model.tasks import SCREENED_SAMPLES


def noisy(seed, true=lambda case, row: 1):
    """Each process has a bias of 2% for each case, and each time a noise of 5%."""
    rng, biases = random.Random(seed), {}

    def cost(case, build, row, round):
        bias = biases.setdefault((case, build, round), rng.gauss(1, 0.02))
        return 100 * bias * rng.gauss(1, 0.05) * (true(case, row) if build == "new" else 1)

    return cost


def verdicts(record):
    return {entry.variant: entry.verdict for entry in summary_of(record).benchmarks[0].changes[0].entries}


def measured(record):
    benchmark = record.benchmarks[0]
    return Counter(benchmark.variants[one.variant].id.name for row in benchmark.rows for one in row.attempts)


@pytest.mark.parametrize("seed", range(3))
def test_among_hundreds_of_cases_only_the_changed_ones_are_named_and_get_the_time(seed):
    true = {"T3, uint8 64": 1.15, "T7, PIL 64": 0.8}
    record = kernels_record(noisy(seed, lambda case, _: true.get(case, 1)), transforms=100, seed=seed)
    found, counts = verdicts(record), measured(record)
    sure = {case: verdict for case, verdict in found.items() if verdict in ("slower", "faster")}
    assert sure == {"T3, uint8 64": "slower", "T7, PIL 64": "faster"}
    assert counts["T3, uint8 64"] >= 2 * 28 and counts.total() < 1.5 * 200 * 2 * SCREENED_SAMPLES


def test_what_looked_changed_is_judged_without_the_times_that_picked_it():
    def cost(case, build, row, _):
        return 200 if (case, build) == ("T0, PIL 64", "new") and row < SCREENED_SAMPLES else 100

    (entry, *others) = sorted(
        summary_of(kernels_record(cost)).benchmarks[0].changes[0].entries, key=lambda one: one.variant
    )
    assert (entry.ratio, entry.verdict) == (1, "same") and {one.verdict for one in others} == {"screened-out"}


def test_a_run_that_ends_before_fresh_times_judges_nothing():
    record = kernels_record(lambda case, build, *_: 200 if (case, build) == ("T0, PIL 64", "new") else 100)
    assert verdicts(record)["T0, PIL 64"] == "slower"
    del record.benchmarks[0].rows[SCREENED_SAMPLES:]
    assert Counter(verdicts(record).values()) == {"unclear": 1, "screened-out": 3}
    del record.benchmarks[0].rows[SCREENED_SAMPLES - 1 :]
    assert set(verdicts(record).values()) == {"unclear"}


def test_it_ends_when_no_case_is_open_or_at_the_last_round():
    assert kernels_record(lambda *_: 100).benchmarks[0].count_rounds() == 3
    wild = noisy(0, lambda _, row: 3 if row // 4 % 2 else 1 / 3)
    assert kernels_record(wild, rounds=9).benchmarks[0].count_rounds() == 9


def test_the_builds_of_a_case_run_one_right_after_the_other_and_take_turns_to_lead():
    benchmark = kernels_record(lambda *_: 100, transforms=5).benchmarks[0]
    ids = [benchmark.variants[one.variant].id for row in benchmark.rows[:4] for one in row.attempts]
    assert [one.name for one in ids[::2]] == [one.name for one in ids[1::2]]
    assert set(Counter(ids[::2]).values()) == {2}


def test_a_resumed_run_does_not_bring_back_the_cases_that_had_left():
    def cost(case, build, *_):
        return 200 if (case, build) == ("T0, PIL 64", "new") else 100

    record = kernels_record(cost, rows=kernels_record(cost).benchmarks[0].rows[: SCREENED_SAMPLES + 1])
    assert [case for case, times in measured(record).items() if times > 2 * SCREENED_SAMPLES] == ["T0, PIL 64"]


def test_first_samples_that_err_the_other_way_do_not_screen_a_slower_case_out():
    def cost(case, build, row, _):
        is_changed = (case, build) == ("T0, PIL 64", "new")
        return (80 if row < SCREENED_SAMPLES else 110) if is_changed else 100

    record = kernels_record(cost)
    # Over all of these rows, the two cancel.
    rows = record.benchmarks[0].rows
    assert len(rows) > SCREENED_SAMPLES
    rows += [replace(rows[-1], sample_id=1000 + n, position=1000 + n, round=9 + n // 4) for n in range(80 - len(rows))]
    del rows[3 * SCREENED_SAMPLES + 12 :]
    assert verdicts(record)["T0, PIL 64"] == "slower"


def test_a_gate_ends_once_no_open_case_can_change_its_answer():
    def cost(other):
        true = {"T0, PIL 64": lambda _: 2, "T1, PIL 64": lambda row: other * (1.3 if row // 4 % 2 else 0.7)}
        return lambda case, build, row, _: 100 * (true.get(case, lambda _: 1)(row) if build == "new" else 1)

    assert kernels_record(cost(0.95), fail_on_regression=True).benchmarks[0].count_rounds() == 8
    assert kernels_record(cost(1.15), fail_on_regression=True).benchmarks[0].count_rounds() > 12
    assert kernels_record(cost(0.95)).benchmarks[0].count_rounds() == 24


def test_only_a_case_that_would_fail_the_gate_gets_rounds_past_the_usual_most():
    def cost(case, build, row, _):
        swing = 1.5 if row // 4 % 2 else 0.5
        level = {"T0, PIL 64": 1.1 if row < 96 else 0.9, "T1, PIL 64": 0.97}.get(case)
        return 100 * (level * swing if level and build == "new" else 1)

    record = kernels_record(cost, fail_on_regression=True)
    assert 24 < record.benchmarks[0].count_rounds() < 72 and not summary_of(record).likely_regressions()
    assert measured(record)["T1, PIL 64"] == 2 * 96 < measured(record)["T0, PIL 64"]
    fixed = kernels_record(cost, fail_on_regression=True, rounds=24)
    assert summary_of(fixed).likely_regressions() == ["T0"]
