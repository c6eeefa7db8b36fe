"""Build comparisons, `compare` and the exit status, on made-up times."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import make_record, write

from transforms_bench.data.notes import FEWER_THAN_ASKED
from transforms_bench.results.schema import AuditedSample, Failure, Output
from transforms_bench.results.store import read_record, write_record
from transforms_bench.runtime.model.messages import Remark
from transforms_bench.runtime.model.names import DataKind, EndedBy, RemarkKind, VariantId

STEPS = ["Crop", "Flip", "Blur", "Noisy"]


def times(seed, factors=(1, 1, 1, 1)):
    spread = np.random.default_rng(seed).lognormal(0, (0.02, 0.02, 0.02, 1), (200, 4))
    return (spread * (1000, 100, 100, 10) * factors).tolist()


def save(name, record):
    write_record(record, Path(name))
    return name


def builds(factors):
    sides = {"a @ old": times(0), "a @ new": times(1, factors)}
    return save("builds.json", make_record(sides, dict.fromkeys(sides, STEPS), python={"old": "x", "new": "y"}))


def test_changes_are_classed_and_the_largest_comes_first(reported):
    outcome = reported("report", builds((1, 1.2, 0.7, 1)), "--fail-on-regression", status=1)
    verdicts = {entry["step"]: entry["verdict"] for entry in outcome.benchmark["changes"][0]["entries"]}
    assert verdicts == {"Blur": "faster", "Flip": "slower", "Crop": "same", "Total": "same", "Noisy": "unclear"}
    assert list(verdicts)[:2] == ["Blur", "Flip"] and outcome.benchmark["confidence"] == pytest.approx(0.99)
    assert (outcome.answer["kind"], outcome.answer["next"]["kind"]) == ("regressed", "profile")


def test_the_gate_passes_what_is_under_the_threshold(cli):
    cli("report", builds((1.03, 1, 1, 1)), "--fail-on-regression")
    cli("report", "builds.json", "--fail-on-regression", "--threshold", "2%", status=1)


def test_builds_that_ran_the_same_hiding_module_do_not_pass(cli):
    record = read_record(Path(builds((1, 1, 1, 1))))
    record.benchmarks[0].add_remarks([Remark(RemarkKind.SHADOW, "mylib from code/mylib.py")], 1)
    cli("report", "builds.json", "--fail-on-regression", status=0)
    assert "mylib" in cli("report", save("hidden.json", record), "--fail-on-regression", "--brief", status=3).out


def test_the_comment_has_its_verdict_first_and_details_folded(cli):
    text = cli("report", builds((1, 1.2, 1, 1)), "--format", "markdown").out
    in_view = re.sub("(?s)<details>.*?</details>", "", text)
    assert "'Flip in a'" in text.splitlines()[0] and "| a | Flip |" in in_view
    assert "| a | Crop |" in text and "| a | Crop |" not in in_view


def test_the_gate_between_the_variants_of_a_run(cli):
    save("run.json", make_record({"before": times(0), "after": times(1, (1.2, 1, 1, 1))}))
    cli("report", "run.json", "--fail-on-regression", status=1)
    cli("report", "run.json", "--fail-on-regression", "--baseline", "after")


def test_a_failure_is_not_a_pass(reported):
    record = make_record({"before": times(0), "after": times(1)})
    record.benchmarks[0].failures.append(Failure(1, "it broke"))
    assert reported("report", save("run.json", record), "--fail-on-regression", status=3).answer["kind"] == "incomplete"


def runs(factors=(1, 1, 1, 1)):
    return (make_record({"a": one}, {"a": STEPS}) for one in (times(0), times(1, factors)))


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "json", "html"])
def test_compare(cli, format):
    old, new = runs((1, 1.2, 1, 1))
    out = cli(
        "compare", save("old.json", old), save("new.json", new), "--fail-on-regression", "--format", format, status=1
    ).out
    assert "Flip" in out
    cli("compare", "old.json", "new.json")
    # This way round, only the noisy step's estimate is past 5%.
    cli("compare", "new.json", "old.json", "--fail-on-regression", status=3)
    cli("compare", "new.json", "old.json", "--fail-on-regression", "--threshold", 19)


def test_compare_warns_of_other_data_machines_and_studies(reported):
    old, new = runs()
    assert reported("compare", save("old.json", old), save("new.json", new)).warnings == ["separate-runs"]
    new.benchmarks[0].dataset.fingerprint, new.environment["cpu"], new.study.process.threads = "other", "Other CPU", [2]
    warnings = reported("compare", save("old.json", old), save("new.json", new)).warnings
    assert warnings[-3:] == ["different-data", "different-machine", "different-study"]


@pytest.mark.parametrize(
    ("field", "value", "how"),
    [
        ("kind", DataKind.COCO, "synthetic against coco"),
        ("size", 1000, "200 against 1,000"),
        ("size", 200, "as many, but not the same"),
    ],
)
def test_compare_says_how_the_samples_differ(cli, field, value, how):
    old, new = runs()
    new.benchmarks[0].dataset.fingerprint = "other"
    setattr(new.benchmarks[0].dataset, field, value)
    assert f"({how})" in cli("compare", save("old.json", old), save("new.json", new)).words


def test_compare_flags_a_changed_output(reported):
    old, new = runs()
    for checksum, record in enumerate((old, new)):
        record.benchmarks[0].audit.append(AuditedSample(0, {0: Output([3, 2, 2], "uint8", checksum, "")}, []))
    outcome = reported("compare", save("old.json", old), save("new.json", new))
    assert (outcome.benchmark["outputs"], outcome.answer["next"]["kind"]) == ("different", "different-pixels")


def test_compare_names_a_changed_type(reported):
    old, new = runs()
    for checksum, (record, dtype) in enumerate(((old, "uint8"), (new, "float32"))):
        record.benchmarks[0].audit.append(AuditedSample(0, {0: Output([3, 2, 2], dtype, checksum, "")}, []))
    (finding,) = reported("compare", save("old.json", old), save("new.json", new)).benchmark["findings"]
    assert "uint8 3x2x2 to float32 3x2x2" in finding["message"]


def test_more_samples_are_not_advised_where_the_data_has_no_more(reported):
    record = make_record({"a @ old": [1, 9, 1, 9], "a @ new": [9, 1, 9, 1]}, python={"old": "x", "new": "y"})
    record.benchmarks[0].dataset.notes = [f"1,000 {FEWER_THAN_ASKED}"]
    assert reported("report", save("run.json", record)).answer["next"]["code"].endswith("mine.py --rounds 8")


def test_compare_needs_a_shared_variant(refused):
    assert "share no" in refused("compare", *(save(f"{name}.json", make_record({name: times(0)})) for name in "ab"))


def test_a_gate_that_saw_nothing_says_so(reported):
    save("run.json", make_record({"before": [40, 20, 30], "after": [10, 50, 20]}))
    assert reported("report", "run.json", "--fail-on-regression").answer["kind"] == "inconclusive"


def test_what_is_unclear_but_past_the_threshold_fails_the_gate_and_is_named(cli, reported):
    answer = reported("report", builds((1, 1, 1, 1.35)), "--fail-on-regression", status=3).answer
    assert answer["kind"] == "likely-regressed" and "'Noisy in a'" in answer["result"]
    cli("report", "builds.json")
    cli("report", builds((1, 1.2, 1, 1.35)), "--fail-on-regression", status=1)
    save("run.json", make_record({"before": [10, 50, 20], "after": [40, 20, 30]}))
    assert "'after'" in reported("report", "run.json", "--fail-on-regression", status=3).answer["result"]


def test_a_sure_regression_exits_1_although_another_task_was_not_judged(cli):
    record, short = make_record({"a": times(0), "b": times(1, (2, 1, 1, 1))}), make_record({"a": [1], "b": [9]})
    short.benchmarks[0].task, short.benchmarks[0].ended_by = "short.py", EndedBy.BUDGET
    record.benchmarks.append(short.benchmarks[0]), record.task_paths.append("short.py")
    cli("report", save("run.json", record), "--fail-on-regression", status=1)


def test_a_crash_is_not_a_regression(cli, monkeypatch):
    monkeypatch.setattr("transforms_bench.cli.commands.read_any_record", lambda _: 1 / 0)
    assert "ZeroDivisionError" in cli("report", "run.json", status=3).err


def swept(**means):
    """Each keyword is a variant, with its mean time at each point of a sweep."""
    names = [(name, size) for name, both in means.items() for size in range(len(both))]
    record = make_record({f"{name}{size}": [means[name][size]] * 20 for name, size in names})
    for variant, (name, size) in zip(record.benchmarks[0].variants, names, strict=True):
        variant.id, variant.labels = VariantId(name, (("threads", str(size + 1)),)), {"threads": size + 1}
    return save("run.json", record)


def test_under_a_sweep_the_gate_compares_at_the_same_point(cli):
    found = cli("report", swept(a=(100, 400), b=(100, 400)), "--fail-on-regression", "--format", "json").benchmark
    pairs = [(one["variant"], one["baseline"]) for one in found["comparisons"]]
    assert pairs == [("b (threads=1)", "a (threads=1)"), ("b (threads=2)", "a (threads=2)")]
    found = cli("report", swept(a=(400, 100), b=(400, 130)), "--fail-on-regression", "--format", "json", status=1)
    assert [one["verdict"] for one in found.benchmark["comparisons"]] == ["same", "slower"]


def test_no_point_of_a_sweep_is_advised_in_place_of_another(reported):
    alone = reported("report", swept(a=(400, 300, 100))).answer
    assert alone["kind"] == "measured" and "threads=3 in place of 1, that takes 0.250 times" in alone["cause"][1]
    assert reported("report", swept(a=(400, 100), b=(400, 100))).answer["kind"] == "same"


def test_a_gate_that_could_judge_nothing_exits_3(cli, reported):
    unmatched = make_record({"a @ old": times(0), "b @ new": times(1)}, python={"old": "x", "new": "y"})
    for record in (None, make_record({"a": times(0)}), make_record({"a": [1], "b": [9]}), unmatched):
        path = save("run.json", record) if record else swept(a=(100, 400))
        assert reported("report", path, "--fail-on-regression", status=3).answer["kind"] == "not-judged"
        cli("report", path)


def test_a_strict_gate_passes_nothing_that_is_unclear(cli, refused, reported):
    strict = "--fail-on-regression", "--strict"
    assert reported("report", builds((1, 1, 1, 1)), *strict, status=3).answer["kind"] == "inconclusive"
    cli("report", builds((1, 1.2, 1, 1)), *strict, status=1)
    cli("report", save("run.json", make_record({"before": times(0), "after": times(1)})), *strict)
    old, new = runs()
    cli("compare", save("old.json", old), save("new.json", new), *strict, status=3)
    for command in (["report", "run.json"], ["compare", "old.json", "new.json"], ["detection-hflip"]):
        assert "Add --fail-on-regression" in refused(*command, "--strict")


def test_a_task_that_the_budget_left_without_an_interval_is_no_pass(reported):
    record, short = make_record({"a": times(0), "b": times(1)}), make_record({"a": [1], "b": [9]}).benchmarks[0]
    short.task, short.ended_by = "short.py", EndedBy.BUDGET
    record.benchmarks.append(short), record.task_paths.append("short.py")
    assert reported("report", save("run.json", record), "--fail-on-regression", status=3).answer["kind"] == "not-judged"


@pytest.mark.parametrize("ending, remedy", [(None, "--rounds 8 --num-samples 16"), (EndedBy.BUDGET, "--budget")])
def test_mostly_unclear_changes_name_the_limit_that_ended_the_run(reported, ending, remedy):
    sides = {"a @ old": [1, 9, 1, 9], "a @ new": [9, 1, 9, 1]}
    record = make_record(sides, python={"old": "x", "new": "y"})
    record.benchmarks[0].ended_by = ending
    step = reported("report", save("builds.json", record)).answer["next"]
    assert step["kind"] == "mostly-unclear" and remedy in step["text"] + step["code"]


@pytest.mark.parametrize("place", ["1, 1", "301, 7"])
def test_compare_sees_one_changed_value_anywhere_in_a_large_output(cli, place):
    for name, value in (("old", 0), ("new", 1)):
        step = f"def step(_):\n    image = torch.zeros(3, 900, 900)\n    image[0, {place}] = {value}\n    return image"
        write("mine.py", f"import torch\n{step}\nvariants = {{'a': [step]}}")
        cli("mine.py", "--num-samples", 2, "--output", f"{name}.json")
    assert cli("compare", "old.json", "new.json", "--format", "json").benchmark["outputs"] == "different"


def test_a_renamed_variant_does_not_pass_the_gate(cli):
    def gate(*names, options=(), status):
        record = make_record(
            {name: [100] * 20 for name in ("a @ old", "a @ new", *names)}, python={"old": "x", "new": "y"}
        )
        cli("report", save("run.json", record), "--fail-on-regression", *options, status=status)

    gate("b @ old", "c @ new", status=3)
    gate("b @ old", status=0)
    gate("b @ old", options=["--strict"], status=3)
    gate("c @ new", options=["--strict"], status=0)
