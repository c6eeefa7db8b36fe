"""`kernels` from the command line, and its reports."""

import json
import random
import re
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import TINY, kernels_record, write

import transforms_bench
from transforms_bench.results.store import write_record

FEW = ["kernels", *TINY, "--only", "ClampBoundingBoxes,PILToTensor"]
BUILDS = ["--python", "a=python", "--python", "b=python"]


def test_one_build_gives_a_row_for_each_transform_and_a_column_for_each_input(cli):
    found = cli(*FEW, "--only", "Transform", "--format", "json", "--output", "run.json").benchmark
    assert (found["comparisons"], found["slowdown"], found["findings"], found["failures"]) == ([], [], [], [])
    assert found["kernels"]["inputs"] == ["PIL 64", "PIL 512", "boxes"]
    means = {variant["name"]: variant["total"]["mean"] for variant in found["variants"]}
    lines = cli("report", "run.json", "--format", "markdown").out.split("```")[2].splitlines()
    header, _, clamp, convert = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|")
    assert header == ["transform", "PIL 64", "PIL 512", "boxes"] and clamp[:3] == ["ClampBoundingBoxes", "", ""]
    assert float(convert[2].replace("ms", "e3")) == pytest.approx(means["PILToTensor, PIL 512"], rel=0.01)
    assert "Not timed (it is the base class of the others): Transform." in cli("report", "run.json").out
    assert len(cli("compare", "run.json", "run.json", "--format", "json").benchmark["changes"][0]["entries"]) == 3
    assert "kernels\n" in cli("list").out


@pytest.mark.usefixtures("forked")
def test_between_real_builds_outputs_are_audited_and_what_one_lacks_is_listed(cli, forked_other_python):
    write(
        "patch/sitecustomize.py",
        """
        from torchvision.transforms import v2
        v2.RandomInvert.forward = lambda self, image: image
        v2.ClampBoundingBoxes.__init__ = lambda self, needed: None
        """,
    )
    new = write("new.sh", f'#!/bin/sh\nPYTHONPATH={Path("patch").absolute()} exec {sys.executable} "$@"')
    new.chmod(0o755)
    only = "--only", "RandomInvert,Clamp*,ToTensor,GaussianNoise"
    sides = "--python", f"old={forked_other_python}", "--python", f"new={new.absolute()}"
    options = "--budget", 0.1, "--format", "json", "--output", "run.json"
    found = cli("kernels", *TINY, *only, *sides, *options, status=3).benchmark
    outputs = {(one["variant"].partition(",")[0], one["outputs"]) for one in found["comparisons"]}
    assert {one for one in outputs if one[0] != "GaussianNoise"} == {
        ("RandomInvert", "different"),
        ("ToTensor", "identical"),
    }
    assert [failure["variant"] for failure in found["failures"]] == ["ClampBoundingBoxes, boxes @ new"]
    unmatched = {one["variant"] for one in found["changes"][0]["unmatched"] if one["only_in"] == "new"}
    assert {"ClampKeyPoints, keypoints", "GaussianNoise, uint8 64"} <= unmatched
    words = cli("report", "run.json").words
    assert "Not timed in old (this torchvision lacks it): ClampKeyPoints." in words
    assert "ClampBoundingBoxes failed ClampKeyPoints only new" in words


def test_builds_with_other_releases_of_pillow_get_the_same_input(cli, forked_other_python, forked_python):
    Path("tall").mkdir()
    Image.frombytes("RGB", (427, 640), random.Random(0).randbytes(427 * 640 * 3)).save("tall/noise.png")
    sides = "--python", f"old={forked_other_python}", "--python", f"new={forked_python.path}"
    found = cli("kernels", "--images", "tall", "--only", "Identity", *sides, "--budget", 0.1, "--format", "json")
    assert found.benchmark["outputs"] == "identical"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["kernels", "segmentation"], "kernels runs alone"),
        (["segmentation", "--only", "Resize"], "--only chooses among"),
        (["kernels", "--only", "Transform"], "--only leaves nothing to time"),
        (["kernels", "--fail-on-regression"], "or --python NAME=PATH twice"),
        (["kernels", "--threads", "1,2"], "one value for --threads"),
        (["kernels", "--precision", 1], "cannot use --precision"),
        (["kernels", *BUILDS, "--rounds", 7], "Give 8 or more"),
        (["tune", "kernels"], "Run it without tune"),
        (["loader", "kernels"], "Run it without loader"),
        (["submit", "kernels", "--shards", 2, "--folder", "f"], "Run it without submit"),
    ],
)
def test_what_does_not_go_with_it_is_refused(refused, arguments, said):
    assert said in refused(*arguments, *TINY)


def saved_gate(true, transforms=60):
    record = kernels_record(lambda case, build, *_: 100 * (true(case) if build == "new" else 1), transforms)
    write_record(record, Path("run.json"))


def test_a_gate_leads_with_what_changed_and_counts_the_rest(cli):
    saved_gate(
        lambda case: {"T30, uint8 64": 1.2, "T30, PIL 64": 1.1, "T40, PIL 64": 2, "T5, PIL 64": 0.5}.get(case, 1)
    )
    text = cli("report", "run.json", "--format", "markdown", "--fail-on-regression", "--strict", status=1).out
    in_view = re.sub("(?s)<details>.*?</details>", "", text)
    assert re.findall(r"T\d+", in_view.splitlines()[0]) == ["T40", "T30"]
    rows = [("T40", "PIL 64"), ("T30", "uint8 64"), ("T30", "PIL 64"), ("T5", "PIL 64")]
    assert re.findall(r"\| (T\d+) \| (\w+ 64)", in_view) == rows
    entries = json.loads(cli("report", "run.json", "--format", "json").out)["benchmarks"][0]["changes"][0]["entries"]
    assert len(entries) == 120 and all(one["variant"] == f"{one['transform']}, {one['input']}" for one in entries)
    page = cli("report", "run.json", "--format", "html").out
    tints = {text: tint for tint, text in re.findall(r'background: rgba\(([^)]*)\)">([^<]*)<', page)}
    assert tints["+100%"] == "230, 159, 0, 1.00" and tints["-50%"].startswith("86,") and tints["."].endswith("0.00")
    assert tints["."][-4:] < tints["+10%"][-4:] < tints["+20%"][-4:]


def test_cases_that_were_screened_out_pass_a_strict_gate(reported):
    saved_gate(lambda _: 1)
    assert reported("report", "run.json", "--fail-on-regression", "--strict").answer["kind"] == "no-regression"


def test_a_gate_that_ends_before_it_can_judge_does_not_pass(reported):
    record = kernels_record(lambda case, build, *_: 300 if (case, build) == ("T1, PIL 64", "new") else 100)
    del record.benchmarks[0].rows[16:]
    write_record(record, Path("run.json"))
    answer = reported("report", "run.json", "--fail-on-regression", status=3).answer
    assert answer["kind"] == answer["next"]["kind"] == "cut-short"


def test_a_strict_gate_does_not_pass_a_build_that_has_lost_a_case(cli):
    (benchmark,) = (record := kernels_record(lambda *_: 100)).benchmarks
    benchmark.variants.pop()
    for row in benchmark.rows:
        row.attempts = tuple(one for one in row.attempts if one.variant < len(benchmark.variants))
    write_record(record, Path("run.json"))
    (changes,) = cli("report", "run.json", "--fail-on-regression", "--format", "json").benchmark["changes"]
    assert [one["only_in"] for one in changes["unmatched"]] == ["old"]
    strict = cli("report", "run.json", "--fail-on-regression", "--strict", "--format", "json", status=3)
    assert strict.answer["next"]["kind"] == "unmatched"


def test_compare_picks_builds(cli, refused):
    saved_gate(lambda case: 2 if case == "T1, PIL 64" else 1, transforms=2)
    found = transforms_bench.compare("run.json", "run.json", old_build="new", new_build="old").summary()
    entries = found["benchmarks"][0]["changes"][0]["entries"]
    assert [(one["variant"], one["ratio"]) for one in entries if one["ratio"] != 1] == [("T1, PIL 64", 0.5)]
    assert [side["torchvision"] for side in found["interpreters"].values()] == ["new", "old"]
    cli("compare", "run.json", "run.json", "--old-build", "old", "--new-build", "new", "--fail-on-regression", status=1)
    assert "or --new-build" in refused("compare", "run.json", "run.json", "--old-build", "old")
    assert "Did you mean 'old'" in refused("compare", "run.json", "run.json", "--new-build", "olt")
