"""What widens an interval, which time decides, and when a verdict is settled, on made-up times."""

import math

import numpy as np
import pytest
from simulation import measured_pairs
from support import kernels_record, make_record

from transforms_bench.bench.compare import compare_runs
from transforms_bench.bench.schedule import is_gate_decided
from transforms_bench.bench.statistics import paired_ratio
from transforms_bench.bench.summarise import summarise
from transforms_bench.options.schema import Judging
from transforms_bench.results.schema import make_plan
from transforms_bench.runtime.model.names import DataKind, VariantId
from transforms_bench.runtime.model.tasks import SCREENED_SAMPLES

BUILDS = {"python": {"old": "x", "new": "y"}, "fail_on_regression": True}
SCATTERED = {"a": [100] * 400, "b": [90, 110] * 200}


def log_width(ratio):
    return math.log(ratio.high / ratio.low)


def test_a_cost_of_running_first_that_does_not_cancel_stays_inside_the_interval():
    lead = np.array([1] * 202 + [-1] * 198)
    new = 100.0 + 50 * (lead == 1)
    old = 100.0 + 50 * (lead == -1)
    found = paired_ratio(new, old, np.arange(400), lead=lead)
    assert found.ratio > 1.003
    assert found.low < 1.0001


def test_a_run_that_stopped_at_a_tight_interval_gets_a_wider_one():
    record = make_record(SCATTERED)
    (plain,) = summarise(record).benchmarks[0].comparisons
    record.benchmarks[0].stops_when_tight = True
    (stopped,) = summarise(record).benchmarks[0].comparisons
    assert log_width(stopped) > 1.05 * log_width(plain)


def test_the_tasks_of_a_gate_share_its_false_alarms():
    record = make_record(SCATTERED, fail_on_regression=True)
    record.benchmarks += make_record(SCATTERED).benchmarks
    assert [one.confidence for one in summarise(record).benchmarks] == [0.975, 0.975]


def test_drift_within_a_separate_run_widens_the_interval():
    def compared_with_steady(times):
        found = compare_runs(make_record({"a": [100] * 400}), make_record({"a": times}), Judging())
        return found.benchmarks[0].comparisons[0]

    drifting = compared_with_steady([90] * 200 + [110] * 200)
    scattered = compared_with_steady([90, 110] * 200)
    assert log_width(drifting) > 4 * log_width(scattered)


@pytest.mark.parametrize(
    ("steps_us", "load_us", "regressions"), [(100, 2000, ["b"]), (120, 500, [])], ids=["slower load", "faster load"]
)
def test_a_gate_on_a_dataset_goes_by_the_time_from_file_to_batch(steps_us, load_us, regressions):
    record = make_record({"a": [100] * 20, "b": [steps_us] * 20}, fail_on_regression=True)
    (benchmark,) = record.benchmarks
    benchmark.plan = make_plan(benchmark.variants, DataKind.DATASET)
    for row in benchmark.rows:
        row.attempts[0].stages_ns = (1000 * 1000, 0, 0)
        row.attempts[1].stages_ns = (load_us * 1000, 0, 0)
    assert summarise(record).benchmarks[0].regressions() == regressions


def test_decoders_are_judged_with_the_time_that_they_take():
    variants = make_record({"a": [1], "b": [1]}).benchmarks[0].variants
    plain = make_plan(variants, DataKind.SYNTHETIC)
    for variant, decoder in zip(variants, ("pil", "torchvision"), strict=True):
        variant.id = VariantId("a", (("decoder", decoder),))
    assert plain.decided_by.name == "TOTAL"
    assert make_plan(variants, DataKind.SYNTHETIC).decided_by.name == "END_TO_END"


def between_builds(new_times):
    """Against 100 µs in each step of the old build."""
    old_times = np.full(np.shape(new_times), 100).tolist()
    record = make_record({"a @ old": old_times, "a @ new": new_times}, **BUILDS)
    return measured_pairs(record.benchmarks[0], **BUILDS)


def verdicts(measured):
    (pair,) = measured.pairs
    return [measured.rule.compare(pair, step).verdict for step in pair.steps()]


def test_a_gate_goes_on_until_a_whole_interval_is_past_the_threshold():
    barely = between_builds([104, 108] * 40)
    assert verdicts(barely) == ["slower", "slower"]
    assert not is_gate_decided(barely, strict=False)
    assert is_gate_decided(between_builds([118, 122] * 40), strict=False)


def test_a_strict_gate_goes_on_while_a_step_is_unclear_although_it_is_not_slower():
    measured = between_builds([[100, 100, 94], [100, 100, 98]] * 40)
    assert verdicts(measured) == ["same", "same", "unclear", "same"]
    assert is_gate_decided(measured, strict=False)
    assert not is_gate_decided(measured, strict=True)


@pytest.mark.parametrize(("new_us", "leaves_early"), [(105.2, False), (94.8, False), (130, True), (70, True)])
def test_a_screened_case_leaves_only_once_its_whole_interval_is_past_the_threshold(new_us, leaves_early):
    def cost(case, build, row, _):
        if (case, build) != ("T0, PIL 64", "new"):
            return 100
        return new_us + (-1) ** row * (1 if row >= SCREENED_SAMPLES else 0)

    rounds = kernels_record(cost, rounds=12).benchmarks[0].count_rounds()
    assert (rounds < 12) == leaves_early
