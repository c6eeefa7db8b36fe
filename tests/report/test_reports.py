"""Whole reports, against the files in reports/. Only here does a test know a report's sentences.

After changing one, run `scripts/test tests/report/test_reports.py --renew-reports`, and read the difference.
"""

import io
import json
import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support import LATEST_RELEASE, TINY, kernels_record, make_record, write
from watched_results import MS, process, result_of

import transforms_bench
from transforms_bench import Findings, Result
from transforms_bench.options.commands import follow_up
from transforms_bench.profile import Profile, profile_report
from transforms_bench.report.formats import export
from transforms_bench.results.schema import AuditedSample, Observation
from transforms_bench.runtime.model.names import Agreement, AuditFindingKind, DataKind, Format
from transforms_bench.runtime.model.records import OutsideWait
from transforms_bench.tune.report import DiskNeed, Fix, LoaderGain, Tuned, Tuning, tuning_report

FOLDER = Path(__file__).parent / "reports"


def main_job():
    rng = np.random.default_rng(0)
    crop = rng.lognormal(7, 1.5, 100).round()
    steps = {
        "Tensor, v1": {"ConvertCocoPolysToMask": 7500, "RandomIoUCrop": 1.02 * crop, "ConvertImageDtype": 300},
        "Tensor, v2": {"WrapCocoSampleForTransforms": 170, "RandomIoUCrop": crop, "ToDtype": 250},
    }
    times = {name: np.stack(np.broadcast_arrays(*own.values()), 1).tolist() for name, own in steps.items()}
    record = make_record(times, {name: list(own) for name, own in steps.items()})
    record.command = "transforms-bench detection-ssdlite --coco coco --format text"
    (benchmark,) = record.benchmarks
    benchmark.task, benchmark.dataset.kind = "detection-ssdlite", DataKind.COCO
    benchmark.dataset.notes = ["images without annotations, skipped: 3 (first: 9.jpg)"]
    seen = [
        Observation(AuditFindingKind.TARGETS, "masks", [0], [1], paths=['[1]["masks"]']),
        Observation(AuditFindingKind.INCONSISTENT, "mask-size", [0], [], "masks 480x640, image 419x599"),
    ]
    benchmark.audit = [AuditedSample(n, {}, seen[: 2 - n], {Agreement.DIFFERENT: [(0, 1)]}) for n in range(2)]
    return Result(record)


def builds():
    sides = {"a @ old": [[1000, 100, 50]] * 100, "a @ new": [[1000, 200, 25]] * 100}
    record = make_record(sides, dict.fromkeys(sides, ("Crop", "Flip", "Blur")), python={"old": "x", "new": "y"})
    record.command += " --python old=x --python new=y --fail-on-regression"
    record.interpreters = {side: record.environment | {"torchvision": side} for side in ("old", "new")}
    return Result(record)


def kernels():
    record = kernels_record(lambda case, build, *_: 150 if (case, build) == ("T1, PIL 64", "new") else 100)
    record.command = "transforms-bench kernels --only 'T*' --python old=a --python new=b"
    return Result(record)


def with_validation():
    whole = process(processors=2, facts={"workers": 2}, work_ns=8000 * MS, batch={"fetch_ns": 78 * MS})
    whole.loaders.append(replace(process(wait_ns=500 * MS).loaders[0], trains=False))
    whole.training.validation_ns = 1500 * MS
    return result_of(whole)


def stored(name):
    return lambda: transforms_bench.load(LATEST_RELEASE / f"{name}.json")


def printed(name, kind, report):
    found = msgspec.json.decode((LATEST_RELEASE / f"expected/{name}.json").read_bytes(), type=kind)
    return lambda: Findings(lambda: report(found))


def tuned():
    def fix(kind, text, outputs, speed_up, **more):
        return Fix(kind, text, outputs, speed_up, speed_up - 0.05, speed_up + 0.05, **{"line": "train.py:20"} | more)

    adopting = "from faster import speed_up\nspeed_up(loader)"
    fixes = [
        fix("keep-decoded", "keep decoded images", "same", 1.6, file="results/tune-1/keep_decoded.py", edit=adopting),
        fix("workers", "4 workers", "other-draws", 1.4, edit="num_workers=4"),
        fix("steps", "faster steps", "close", 1.2, file="results/tune-1/close.py", order="[Resize, ToTensor]"),
    ]
    fixes[0].rewrites = ["keep-decoded"]
    fixes[1].low, fixes[1].high = 1.12, 1.76
    together = fix("together", "keep decoded images, faster steps, 4 workers", "other-draws", 2.9)
    disk, place = DiskNeed(1.1, 5000, "cache/decoded/Photos-1", 6.9, 80), "just below train.py, line 20"
    one = Tuned("train.py", "train.py", fixes, together, disk=disk, loader=LoaderGain(2, 300, 300), edit_place=place)
    tuning = msgspec.json.decode((LATEST_RELEASE / "expected/tune.json").read_bytes(), type=Tuning)
    tuning.tuned = [one]
    return Findings(lambda: tuning_report(tuning))


OUTSIDE = {"outside": [OutsideWait("mix", "train.py, line 9: batch = mix(batch)", 2990 * MS)]}
REPORTS = {
    "main-job": main_job,
    "builds": builds,
    "kernels": kernels,
    "script": stored("script"),
    "loader": stored("script-loader"),
    "failed": stored("failed"),
    "compare": lambda: transforms_bench.compare(LATEST_RELEASE / "control.json", LATEST_RELEASE / "precision.json"),
    "profile": printed("profile", Profile, profile_report),
    "tune": tuned,
    "watch": with_validation,
    "watch-gpu": lambda: result_of(process(busy=0.1, training={"device": "cuda"})),
    "watch-no-wait": lambda: result_of(process(wait_ns=30 * MS, body_ns=6000 * MS)),
    "watch-finding": lambda: result_of(process(0, sampler_ns=2000 * MS), process(1, sampler_ns=2000 * MS)),
    "watch-outside": lambda: result_of(
        process(wait_ns=10 * MS, body_ns=3990 * MS, stall_ns=3000 * MS, training=OUTSIDE)
    ),
}
FILES = [f"{name}.txt" for name in REPORTS] + ["builds.md", "main-job.verbose.txt", "watch.verbose.txt"]


@pytest.mark.parametrize("file", FILES)
def test_a_report_reads_as_its_file(request, file):
    format = "markdown" if file.endswith(".md") else "text"
    text = REPORTS[file.partition(".")[0]]().report(format, verbose="verbose" in file)
    if request.config.getoption("--renew-reports"):
        (FOLDER / file).write_text(text, "utf-8")
    assert text == (FOLDER / file).read_text("utf-8")


def test_no_file_is_left_over():
    assert sorted(path.name for path in FOLDER.iterdir()) == sorted(FILES)


@pytest.mark.parametrize("name", REPORTS)
def test_the_answer_ends_the_text_and_begins_the_others(name):
    found = REPORTS[name]()
    assert found.report().endswith(found.report(brief=True))
    assert found.report("markdown").startswith(found.report("markdown", brief=True))
    assert found.report("html").startswith(found.report("html", brief=True).partition("</body>")[0])
    start = " ".join(found.summary()["answer"]["result"].split()[:5])
    assert any(line.startswith(start) for line in found.report().splitlines()[-13:])


@pytest.mark.parametrize("name", REPORTS)
def test_verbose_only_adds(name):
    found = REPORTS[name]()
    assert set(found.report().split()) < set(found.report(verbose=True).split())


def test_the_share_of_the_masks_is_that_of_the_step_that_makes_them():
    summary = main_job().summary()
    share = 7500 / summary["benchmarks"][0]["variants"][0]["total"]["mean"]
    assert re.findall(r"\d+%", " ".join(summary["answer"]["cause"])) == [f"{share:.0%}"]


@pytest.mark.parametrize(
    ("environment", "has_colour"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_a_terminal_gets_colour_and_lines_of_its_width(monkeypatch, environment, has_colour):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    monkeypatch.setattr(os, "environ", environment)
    report = with_validation()._make_report().shown(brief=True, verbose=False)
    control, terminal = pty.openpty()
    with open(control), open(terminal, "w") as stream:
        getattr(termios, "tcsetwinsize", lambda *_: pytest.skip("it needs Python 3.11"))(terminal, (24, 70))
        (text,) = export(report, Format.TEXT, stream)
    (in_a_log,) = export(report, Format.TEXT, io.StringIO())
    plain = re.sub(r"\x1b\[\d+m", "", text)
    assert (plain != text) == has_colour and plain.split() == in_a_log.split()
    assert max(map(len, plain.splitlines())) <= 70 < max(map(len, in_a_log.splitlines()))


@pytest.mark.parametrize(
    ("command", "changes", "expected"),
    [
        ("a.py --images=x --format html --control", ["profile"], "profile a.py --images=x"),
        ("run a.py --num-samples 9 --control", ["run", "--num-samples", "99"], "a.py --control --num-samples 99"),
        (
            "loader --script t.py --workers 1,2 --num-samples 9 -- --workers 3",
            ["tune"],
            "tune --script t.py -- --workers 3",
        ),
        ("--command --brief -- python 'a b.py'", ["tune"], "tune --command -- python 'a b.py'"),
        ("tune a.py --tolerance close", ["tune", "--output", "f.py"], "tune a.py --tolerance close --output f.py"),
        ("--script t.py --python a=b", ["tune"], ""),
    ],
)
def test_a_follow_up_keeps_what_is_measured(command, changes, expected):
    assert follow_up(f"transforms-bench {command}", *changes) == (expected and f"transforms-bench {expected}")


@pytest.mark.parametrize(
    ("arguments", "step"),
    [
        (["detection-hflip", "--input-types", "PIL"], "different-targets"),
        (["classification-eval", "--input-types", "PIL", "--api-versions", "v2", "--seed", 3], "tune decoders"),
        (["classification-eval", "--input-types", "Datapoint", "--python", f"a={sys.executable}"], "profile decoders"),
        (
            ["loader", "classification-eval", "--input-types", "Datapoint", "--workers", 0, "--epochs", 1],
            "tune decoders",
        ),
        (["kernels", "--only", "PILToTensor,Identity"], "profile"),
        (["profile", "classification-eval", "detection-hflip", "--variant", "b"], "tune"),
    ],
)
@pytest.mark.slow
def test_the_advised_command_works(cli, reported, tunes_clock, arguments, step):
    """Where two steps are named, the machine decides whether decoding costs most."""
    found = reported(*arguments, *TINY).answer["next"]
    assert found["kind"] in step.split()
    then = json.loads(cli(*shlex.split(found["code"])[1:], "--format", "json").out)
    assert then["answer"]["next"] != found


def test_of_several_tasks_a_follow_up_keeps_one():
    command = "transforms-bench detection-ssd mine/a.py --coco x"
    assert follow_up(command, "profile", task="a.py") == "transforms-bench profile mine/a.py --coco x"


def test_a_profile_of_two_builds_answers_for_the_second():
    found = msgspec.json.decode((LATEST_RELEASE / "expected/profile.json").read_bytes(), type=Profile)
    old = msgspec.structs.replace(found.variants[0], name="old")
    found.variants, found.interpreters = (
        [old, msgspec.structs.replace(old, name="new", steps=old.steps[:1])],
        {"old": {}, "new": {}},
    )
    assert profile_report(found).answer.result.startswith("'new'")


def test_the_variant_that_is_advised_is_the_one_that_profile_takes(cli):
    record = make_record({"a": [10] * 50, "b c": [20] * 50})
    write("mine.py", "variants = {'a': [lambda x: x], 'b c': [lambda x: x]}")
    words = shlex.split(Result(record).summary()["answer"]["next"]["code"])[1:]
    assert [one["name"] for one in json.loads(cli(*words, *TINY, "--format", "json").out)["variants"]] == ["b c"]
