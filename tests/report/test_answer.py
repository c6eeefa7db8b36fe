"""What an answer rests on, and which next step it gives. test_reports.py has its words."""

from dataclasses import replace

import pytest
from support import make_record, shares, warning_kinds, with_loader

from transforms_bench import Result
from transforms_bench.bench.report import most_skewed, quantile_table
from transforms_bench.bench.summarise import summarise
from transforms_bench.results.schema import AuditedSample, Failure, Observation
from transforms_bench.runtime.model.names import NO_TRANSFORM, Agreement, AuditFindingKind, EndedBy, Span


def answer(record):
    return Result(record).summary()["answer"]


def pair(old_us, new_us, outputs=Agreement.IDENTICAL, **options):
    record = make_record({"old": old_us * 50, "new": new_us * 50}, **options)
    record.benchmarks[0].audit.append(AuditedSample(0, {}, [], {outputs: [(0, 1)]}))
    return record


def alone(name="a", steps_us=1000, load_us=0, other_us=0, command="transforms-bench mine.py"):
    record = make_record({name: [steps_us]})
    record.command = command
    record.benchmarks[0].rows[0].attempts[0].stages_ns = load_us * 1000, other_us * 1000, 0
    return record


@pytest.mark.parametrize(
    ("record", "kind", "step"),
    [
        (pair([100, 100], [50, 50]), "faster", "adopt"),
        (pair([100, 100], [50, 50], Agreement.UNCHECKED), "faster", "check-outputs"),
        (pair([100, 100], [200, 200]), "slower", "profile"),
        (pair([100, 100], [200, 200], fail_on_regression=True), "regressed", "profile"),
        (pair([100, 100], [100, 100]), "same", "nothing"),
        (pair([100, 100], [70, 136]), "unclear", "measure-more"),
        (alone(), "measured", "tune"),
        (alone(load_us=9000), "measured", "decoders"),
        (alone(other_us=9000), "measured", "profile"),
        (alone("a @ old"), "measured", "profile"),
        (alone(command="transforms-bench mine.py --device cuda"), "measured", "profile"),
        (with_loader(make_record({"a": [9]}), {1: [2], 2: [1]}, target_rate=90), "measured", "workers"),
    ],
)
def test_the_result_and_the_next_step(record, kind, step):
    found = answer(record)
    assert (found["kind"], found["next"]["kind"]) == (kind, step)


def test_a_gate_leads_with_the_worst_and_a_run_with_the_best():
    times = {"old": [100] * 50, "best": [50] * 50, "worst": [200] * 50}
    assert answer(make_record(times))["next"]["kind"] == "check-outputs"
    assert answer(make_record(times, fail_on_regression=True))["next"]["code"].endswith("--variant worst")


def test_of_several_tasks_the_next_step_is_for_the_one_that_regressed():
    record, (other,) = pair([9, 9], [9, 9], fail_on_regression=True), pair([9, 9], [20, 20]).benchmarks
    other.task = "other.py"
    record.benchmarks.append(other), record.task_paths.append(other.task)
    found = answer(record)
    assert (found["kind"], found["next"]["kind"], len(found["cause"])) == ("regressed", "profile", 2)


@pytest.mark.parametrize("beside", ["nothing", "a regression", "a task that regressed", "a task", "an unfinished run"])
def test_an_output_that_changed_between_builds_is_told_with_the_answer_and_once(beside):
    def builds(new_us):
        return make_record({"a @ old": [9] * 50, "a @ new": [new_us] * 50}, python={"old": "x", "new": "y"})

    record = builds(20 if beside == "a regression" else 9)
    seen = Observation(AuditFindingKind.PIXELS, "values", [1], [0], "7 levels apart", across_builds=True)
    record.benchmarks[0].audit.append(AuditedSample(0, {}, [seen], {Agreement.DIFFERENT: [(0, 1)]}))
    record.benchmarks[0].finished = beside != "an unfinished run"
    if "task" in beside:
        (other,) = builds(20 if "regressed" in beside else 9).benchmarks
        other.task = "other.py"
        record.benchmarks.insert(0, other), record.task_paths.append(other.task)
    assert " ".join(Result(record).report(brief=True).split()).count("7 levels apart") == 1


def test_outputs_that_differ_without_a_fault_are_not_called_ready_to_use():
    found = answer(pair([100, 100], [50, 50], Agreement.DIFFERENT))
    assert found["next"]["kind"] == "check-outputs" and "differ" in found["cause"][0]


def test_a_noisy_control_comes_before_any_advice():
    record = make_record({"a": [100] * 50, "b": [50] * 50, "twin": [150] * 50})
    record.benchmarks[0].variants[2].id = replace(record.benchmarks[0].variants[0].id, twin=True)
    assert answer(record)["next"]["kind"] == "noisy-control"


def test_a_loader_is_not_told_to_do_without_workers():
    record = with_loader(make_record({"a": [9]}), {1: [2, 2], 0: [1, 1], 2: [3, 3]})
    for epoch in record.benchmarks[0].epochs[:2]:
        epoch.as_configured = True
    assert answer(record)["next"]["kind"] == "tune"
    for epoch in record.benchmarks[0].epochs[-2:]:
        epoch.seconds = 1.5
    assert "num_workers=2" in answer(record)["next"]["text"]


def test_the_answer_alone_hides_no_failure_or_warning():
    failed = make_record({"a": [1, 2], "b": [1, 2]})
    failed.benchmarks[0].failures.append(Failure(1, "it broke"))
    summary, brief = Result(failed).summary(), " ".join(Result(failed).report(brief=True).split())
    assert (summary["answer"]["kind"], summary["answer"]["next"]["kind"]) == ("incomplete", "failure")
    assert "it broke" in brief and summary["benchmarks"][0]["warnings"][0]["message"] in brief


def test_a_warning_that_is_the_next_step_is_said_once():
    partial = pair([9, 9], [5, 5])
    partial.benchmarks[0].finished = False
    assert answer(partial)["next"]["kind"] == "partial" and str(Result(partial)).count("--resume") == 1


def test_brief_is_refused_for_data_and_with_verbose(refused):
    for command in (["report", "run.json"], ["detection-hflip"], ["profile", "detection-hflip"]):
        assert "--brief" in refused(*command, "--brief", "--format", "json")
        assert "--verbose" in refused(*command, "--brief", "--verbose")


def with_views(**blur_us):
    """Each variant has one wrapper, with two views. Only every other sample takes the blur of the second."""
    found = make_record({name: [100 + 2 * us, 100 + us] * 50 for name, us in blur_us.items()})
    (benchmark,) = found.benchmarks
    views = [Span(name, [Span("Crop"), Span("Blur")]) for name in ("Compose", "Compose #2")]
    for variant in benchmark.variants:
        variant.steps = [Span("TwoViews", views)]
    for row in benchmark.rows:
        for attempt in row.attempts:
            blur = list(blur_us.values())[attempt.variant] * 1000
            second = None if row.position % 2 else blur
            attempt.inner_ns = 45_000 + blur, 45_000, blur, 45_000 + (second or 0), 45_000, second
    return found


def test_the_bars_are_of_the_innermost_steps_over_all_views():
    found = shares(answer(with_views(a=80)))
    assert list(found)[:2] == ["Blur", "Crop"] and sum(found.values()) == pytest.approx(1)
    assert (found["Blur"], found["Crop"]) == pytest.approx((120 / 220, 90 / 220))


def test_the_bars_of_one_variant_have_its_stages_and_those_of_two_the_slower_ones_steps():
    assert shares(answer(alone(load_us=3000))) == {"reading and decoding": 0.75, "step0": 0.25}
    for old, new in ("ab", "ba"):
        times = {"a": [[30, 10]] * 9, "b": [[10, 10]] * 9}
        assert shares(answer(make_record({name: times[name] for name in (old, new)}))) == {"step0": 0.75, "step1": 0.25}


@pytest.mark.parametrize(
    ("outer", "rows"),
    [("TwoViews", ["Compose", "Compose #2"]), ("Compose", ["Crop", "Blur", "Crop", "Blur (on 50%)"])],
)
def test_a_table_shows_the_steps_of_a_lone_container(outer, rows):
    record = with_views(a=80)
    record.benchmarks[0].variants[0].steps[0].name = outer
    (variant,) = summarise(record).benchmarks[0].variants
    table = quantile_table(variant.steps, variant.total)
    assert [row[0] for row in table.rows] == rows and table.total[-1] == "220"


def leaves(record):
    (comparison,) = summarise(record).benchmarks[0].comparisons
    return [(one.step, one.baseline_step, one.difference_us) for one in comparison.leaves if one.difference_us]


def test_the_cause_of_a_difference_is_a_leaf():
    assert leaves(with_views(a=80, b=40)) == [("Blur", "Blur", -60)]
    assert "Blur, which saves 60.0 µs" in answer(with_views(a=80, b=40))["cause"][0]


def test_steps_that_only_one_side_has_stand_alone():
    names = {"a": ["Open", "Scale", "Crop"], "b": ["Open", "Other"]}
    expected = [(None, "Scale", -300), ("Other", None, 150), (None, "Crop", -100)]
    assert leaves(make_record({"a": [[5, 300, 100]] * 3, "b": [[5, 150]] * 3}, names)) == expected


def test_a_part_that_goes_the_other_way_is_told_with_the_cause():
    (cause,) = answer(make_record({"a": [100] * 3, "b": [110] * 3}, {"a": ["Old"], "b": ["New"]}))["cause"]
    assert cause.index("New") < cause.index("110 µs") < cause.index("Old") < cause.index("100 µs")


def test_a_slow_sample_names_its_leaf():
    slowest = summarise(with_views(a=80)).benchmarks[0].slowest[0]
    assert (slowest.total_us, slowest.leaf, slowest.leaf_us) == (260, "Blur", 160)


@pytest.mark.parametrize(("blur_us", "named"), [(900, "Blur"), (10, "Wrapper")])
def test_the_gap_between_median_and_mean_is_put_down_to_an_inner_step_only_if_that_explains_it(blur_us, named):
    found = make_record({"a": [100, 100, 100, 1000], "b": [100] * 4})
    found.benchmarks[0].variants[0].steps = [Span("Wrapper", [Span("Blur")])]
    for row in found.benchmarks[0].rows:
        row.attempts[0].inner_ns = (blur_us * 1000 if row.position == 3 else None,)
    assert most_skewed(summarise(found).benchmarks[0].variants[0].steps).name == named


@pytest.mark.parametrize(
    ("options", "planned", "remedy"),
    [({"num_samples": 3}, 3, "--num-samples"), ({"num_samples": 500}, 3, "no more"), ({"budget": 1}, 1000, "--budget")],
)
def test_too_few_samples_get_the_remedy_that_works(options, planned, remedy):
    record = make_record({"a": [10] * 3}, **options)
    record.benchmarks[0].planned, record.benchmarks[0].ended_by = planned, EndedBy.BUDGET if planned > 3 else None
    summary = Result(record).summary()
    assert warning_kinds(summary) == ["few-samples"] and remedy in summary["benchmarks"][0]["warnings"][0]["message"]


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_datasets_without_steps_get_no_tables_of_zeros(format):
    times = {"a": [0] * 3, "b": [0] * 3}
    found = make_record(times, dict.fromkeys(times, (NO_TRANSFORM,)))
    for attempt in (attempt for row in found.benchmarks[0].rows for attempt in row.attempts):
        attempt.stages_ns = 0, 50_000, 10_000
    text = Result(found).report(format, verbose=True)
    assert "collate" in text and "25% quantile" not in text and "Slowdown" not in text
