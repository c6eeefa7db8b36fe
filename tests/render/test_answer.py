"""The answer in sentences, and where each format puts it."""

from pathlib import Path

import pytest
from support import make_record, with_loader

import transforms_bench
from transforms_bench.model.enums import Ending
from transforms_bench.model.ids import NO_TRANSFORM, Span
from transforms_bench.results.schema import Failure
from transforms_bench.results.store import write_record


def answer(record):
    return " ".join(transforms_bench.Result(record).report(brief=True).split())


def record(**options):
    times = {"old": [[100, 10]] * 100, "new": [[40, 15]] * 100, "copy": [[100, 10]] * 100, "bad": [[100, 60]] * 100}
    found = make_record(times, dict.fromkeys(times, ("Crop", "Flip")), **options)
    for attempt in (attempt for row in found.benchmarks[0].rows for attempt in row.attempts):
        attempt.stages_ns = 80_000, 0, 30_000
    return found


def test_it_says_which_by_how_much_how_surely_why_and_whether_the_outputs_agree():
    assert answer(record()) == (
        "'new' is faster than 'old': the steps take 0.500 times as long (0.500 to 0.500), and a sample from file to "
        "batch takes 0.750 times as long (0.750 to 0.750), with 95% intervals. The main cause is Crop, which saves "
        "60.0 µs a sample. The rest adds 5.00 µs, so the whole difference is 55.0 µs. "
        "Their outputs were not checked against each other in full. "
        "Against 'old': 'bad' is slower (1.45); 'copy' is as fast (1.00). This is from 100 synthetic samples."
    )


def test_a_gate_leads_with_the_worst():
    assert answer(record(fail_on_regression=True)).startswith("Regressed past 5%: 'bad'. 'bad' is slower than 'old'")


def test_builds_one_variant_and_loaders_have_an_answer_too():
    sides = {"a @ old": [[100, 10]] * 16, "a @ new": [[100, 20]] * 16}
    found = answer(make_record(sides, python={"old": "x", "new": "y"}))
    assert "'new' is slower than 'old': step1 in 'a' by +100.0%" in found and "over 8 rounds" in found
    assert "takes 30.0 µs a sample in its steps. Its slowest step is step1" in answer(make_record({"a": [[10, 20]]}))
    assert "at best 100 samples/s, with 2 workers" in answer(with_loader(make_record({"a": [9]}), {1: [2], 2: [1]}))


def test_the_answer_hides_no_failure_or_warning():
    failed = make_record({"a": [1, 2], "b": [1, 2]})
    failed.benchmarks[0].failures.append(Failure(1, "it broke"))
    assert all(text in answer(failed) for text in ("Incomplete run", "'b' failed", "it broke", "Only 2 samples"))


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_it_ends_a_terminal_report_and_begins_the_others(cli, format):
    write_record(record(), Path("run.json"))
    whole, brief = (cli("report", "run.json", "--format", format, *more).out for more in ([], ["--brief"]))
    assert "is faster than" in brief and "median" in whole and "median" not in brief
    assert whole.endswith(brief) if format == "text" else whole.startswith(brief.partition("</body>")[0])


def test_brief_is_refused_for_data(refused):
    for command in (["report", "run.json"], ["detection-hflip"]):
        assert "--brief gives sentences" in refused(*command, "--brief", "--format", "json")


def test_one_line_says_why_the_matrix_and_the_verdict_differ():
    times = {"v1": [[40, 1]] * 3 + [[40, 100]], "v2": [[9, 1]] * 3 + [[9, 100]]}
    words = " ".join(str(transforms_bench.Result(make_record(times, dict.fromkeys(times, ("Wrap", "Crop"))))).split())
    assert "For 'v2' the matrix says 0.24 and the verdict 0.53" in words
    assert "Crop's slow samples make the mean of 'v2' 3.5 times its median: training speed follows the means" in words
    assert "the matrix says" not in str(transforms_bench.Result(record()))


def test_a_step_that_replaces_another_is_told_with_it():
    found = answer(make_record({"a": [100] * 3, "b": [110] * 3}, {"a": ["Old"], "b": ["New"]}))
    assert "the added New, which adds 110 µs a sample, partly offset by doing without Old, which saves 100 µs" in found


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


@pytest.mark.parametrize(("blur_us", "named"), [(80, "Blur, with 120 µs"), (40, "Crop, with 90.0 µs")])
def test_the_slowest_step_is_a_leaf_over_all_views(blur_us, named):
    assert f"Its slowest step is {named}" in answer(with_views(a=blur_us))


def test_the_cause_of_a_difference_is_a_leaf():
    assert "cause is Blur, which saves 60.0 µs a sample; the whole difference is 60.0" in answer(with_views(a=80, b=40))


def test_one_variants_rate_counts_decoding():
    alone = make_record({"a": [1000]})
    alone.benchmarks[0].rows[0].attempts[0].stages_ns = 3_000_000, 0, 1_000_000
    report = transforms_bench.Result(alone)
    assert "200 samples/s for 'a' from file to batch" in report.report("markdown")
    assert "a: 200 samples/s in one process" in str(report) and "Only 1 sample:" in str(report)


def test_samples_that_were_not_measured_again_still_count_as_disturbed():
    found = make_record({"a": [10] * 32})
    for row in found.benchmarks[0].rows[:28]:
        row.disturbed = True
    assert "Disturbed: 28 of 32 samples" in str(transforms_bench.Result(found))


def words_of(record, format="text"):
    return " ".join(transforms_bench.Result(record).report(format).split())


def test_a_slow_sample_names_its_leaf_and_says_most_only_of_over_half():
    assert "0: 260 µs in a, most of it Blur" in words_of(with_views(a=80))
    assert "0: 180 µs in a, 50% of it Crop" in words_of(with_views(a=40))


def test_a_stage_that_costs_more_than_any_step_is_named():
    alone = make_record({"a": [1000]})
    assert "costs most" not in answer(alone)
    alone.benchmarks[0].rows[0].attempts[0].stages_ns = 3_000_000, 0, 1_000_000
    assert "What costs most is reading and decoding, with 3,000 µs." in answer(alone)


@pytest.mark.parametrize(
    ("name", "label", "load_us", "advice"),
    [
        ("a", "variant", 0, "`tune` looks"),
        ("a @ old", "interpreter", 0, "`profile` shows"),
        ("a", "variant", 9000, "try --decoders"),
        ("a", "decoder", 9000, "decoding: store smaller"),
    ],
)
def test_no_command_is_advised_that_would_refuse_the_runs_options(name, label, load_us, advice):
    alone = make_record({name: [1000]})
    alone.benchmarks[0].variants[0].labels[label] = "a"
    alone.benchmarks[0].rows[0].attempts[0].stages_ns = load_us * 1000, 0, 0
    assert advice in words_of(alone)


@pytest.mark.parametrize(("asked", "remedy"), [(3, "(--num-samples)"), (500, "The data has no more")])
def test_more_samples_are_asked_for_only_where_there_are_some(asked, remedy):
    assert remedy in answer(make_record({"a": [10] * 3}, num_samples=asked))


@pytest.mark.parametrize("format", ["text", "markdown", "html"])
def test_datasets_without_steps_get_no_tables_of_zeros(format):
    times = {"a": [0] * 3, "b": [0] * 3}
    found = make_record(times, dict.fromkeys(times, (NO_TRANSFORM,)))
    for attempt in (attempt for row in found.benchmarks[0].rows for attempt in row.attempts):
        attempt.stages_ns = 0, 50_000, 10_000
    words = words_of(found, format)
    assert "End to end" in words and "25% quantile" not in words and "Slowdown" not in words


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("faster Scale + Crop", "faster Scale + Crop, which saves 250 µs a sample; the whole difference is 250"),
        ("Other", "doing without Scale, which saves 300 µs a sample, partly offset by the added Other"),
    ],
)
def test_a_step_is_held_against_those_that_it_is_named_after(step, cause):
    names = {"a": ["Open", "Scale", "Crop"], "b": ["Open", step]}
    assert f"cause is {cause}" in answer(make_record({"a": [[5, 300, 100]] * 3, "b": [[5, 150]] * 3}, names))


def test_the_list_of_differences_names_leaves_too():
    assert "b: Blur -60.0 µs" in words_of(with_views(a=80, b=40))


def test_a_costly_step_of_many_cheap_leaves_is_not_hidden():
    found = make_record({"a": [[50, 90]]}, {"a": ["Crop", "Policy"]})
    found.benchmarks[0].variants[0].steps[1] = Span("Policy", [Span("Shear"), Span("Rotate")])
    found.benchmarks[0].rows[0].attempts[0].inner_ns = 45_000, 45_000
    assert "slowest step is Crop, with 50.0 µs. The steps inside Policy take 90.0 µs together." in answer(found)


@pytest.mark.parametrize(("blur_us", "named"), [(900, "Blur"), (10, "Wrapper")])
def test_the_gap_between_median_and_mean_is_put_down_to_an_inner_step_only_if_that_explains_it(blur_us, named):
    found = make_record({"a": [100, 100, 100, 1000], "b": [100] * 4})
    found.benchmarks[0].variants[0].steps = [Span("Wrapper", [Span("Blur")])]
    for row in found.benchmarks[0].rows:
        row.attempts[0].inner_ns = (blur_us * 1000 if row.position == 3 else None,)
    assert f"{named}'s slow samples make the mean" in words_of(found)


def test_a_run_that_its_budget_cut_short_is_told_to_raise_that():
    found = make_record({"a": [10] * 3}, budget=1)
    found.benchmarks[0].planned, found.benchmarks[0].ended_by = 1000, Ending.BUDGET
    assert "too narrow. Raise --budget." in answer(found)
