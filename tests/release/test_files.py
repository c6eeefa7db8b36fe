"""What each release wrote opens, merges and resumes as it did there. scripts/pin_release.py made the files."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from support import FIRST_RELEASE, LATEST_RELEASE, RELEASES, SECOND_RELEASE, read_json, write

import transforms_bench

# Each result that has its reports beside it. The intervals of two were corrected, and have tests of their own.
RESULTS = [
    pytest.param(release, path.stem, id=f"{release.name}-{path.stem}")
    for release in RELEASES
    for path in sorted(release.glob("*.json"))
    if (release, path.stem) not in [(FIRST_RELEASE, "python-control-sweep"), (SECOND_RELEASE, "kernels-gate")]
    and path.stem != "watched"
]
# The tables of quantiles and the matrix, each from the line under its header.
TABLES = re.compile(r"^transform +min.*\n((?:.+\n)+)|^Summary\n\n.*\n((?:.+\n)+)", re.M)
STUDY = ["mine.py", "--samples", "coco.samples", "--audit-samples", 2]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """Its files lie in the working directory."""
    return use_files_of(request.param)


def use_files_of(release):
    shutil.copytree(release, ".", dirs_exist_ok=True)
    return release


def differences(new, old, path=""):
    """Where `new` lacks or changes something that `old` has."""
    if isinstance(old, dict) and isinstance(new, dict):
        new = {"rechecked": 0} | new
        return [found for key in old for found in differences(new.get(key, "absent"), old[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [found for pair in zip(new, old, strict=True) for found in differences(*pair, path)]
    return [] if new == (pytest.approx(old, rel=1e-9) if isinstance(old, float) else old) else [path]


def table(text):
    def cell(value):
        return float(value) if value.replace(".", "").isdecimal() else value

    return [list(map(cell, row)) for row in csv.reader(io.StringIO(text))]


def assert_reports_as_released(cli, release, name, *command):
    found = {format: cli(*command, "--format", format, status=None).out for format in ("json", "csv", "text")}
    # Where the data has no more samples, the releases advised --num-samples, which cannot help.
    if release != LATEST_RELEASE:
        found["json"] = found["json"].replace(
            "The data has no more, so give it 100 or more", "Use 100 or more (--num-samples)"
        )
    assert differences(json.loads(found["json"]), read_json(f"expected/{name}.json")) == []
    assert differences(table(found["csv"]), table(Path(f"expected/{name}.csv").read_text())) == []
    text = Path(f"expected/{name}.txt").read_text("utf-8")
    if json.loads(found["json"])["benchmarks"][0]["dataset"]["kind"] != "dataset":
        assert TABLES.findall(found["text"]) == TABLES.findall(text)


@pytest.mark.parametrize(("folder", "name"), RESULTS)
def test_a_result_gives_the_same_reports_also_once_it_is_saved_again(cli, folder, name):
    use_files_of(folder)
    assert_reports_as_released(cli, folder, name, "report", f"{name}.json")
    transforms_bench.load(f"{name}.json").save("again.json")
    assert_reports_as_released(cli, folder, name, "report", "again.json")


def test_only_the_intervals_of_the_control_and_the_sweeps_are_corrected_between_builds(cli):
    """They now count the rounds, at the confidence of the run's other intervals."""
    use_files_of(FIRST_RELEASE)
    found, released = cli("report", "python-control-sweep.json", "--format", "json"), "expected/python-control-sweep"
    changed = {
        path.removeprefix(".benchmarks.") for path in differences(json.loads(found.out), read_json(f"{released}.json"))
    }
    assert changed == {"control.low", "control.high", "sweeps.points.low", "sweeps.points.high"}
    assert cli("report", "python-control-sweep.json", "--format", "csv").out == Path(f"{released}.csv").read_text()


def test_only_the_intervals_over_images_that_came_in_several_rounds_are_corrected(cli):
    """They now add the error of the images to that of the rounds, so none is narrower."""
    use_files_of(SECOND_RELEASE)
    found = json.loads(cli("report", "kernels-gate.json", "--format", "json").out)
    released = read_json("expected/kernels-gate.json")
    assert {path.rpartition(".")[2] for path in differences(found, released)} == {"low", "high"}
    for now, then in zip(*(one["benchmarks"][0]["comparisons"] for one in (found, released)), strict=True):
        assert now["low"] <= then["low"] and now["high"] >= then["high"]
    assert cli("report", "kernels-gate.json", "--format", "csv").out == Path("expected/kernels-gate.csv").read_text()


def test_a_result_of_watch_keeps_its_figures_and_says_what_it_lacks(cli):
    use_files_of(LATEST_RELEASE)
    transforms_bench.load("watched.json").save("again.json")
    released = Path("expected/watched.txt").read_text("utf-8")
    for name in ("watched.json", "again.json"):
        found = json.loads(cli("report", name, "--format", "json").out)
        assert differences(found, read_json("expected/watched.json")) == [".warnings"]
        assert [warning["kind"] for warning in found["warnings"]] == ["only-loaders"]
        assert f"waits for data {found['watched']['wait_share']:.0%} of" in released
        assert f"at most {found['watched']['most_gain']:.2f} times" in " ".join(released.split())
        assert cli("report", name, "--format", "csv").out == Path("expected/watched.csv").read_text()
        assert TABLES.search(released)[0] in cli("report", name, "--verbose").out
        assert 'class="chart"' in cli("report", name, "--format", "html").out


def test_two_results_compare(cli, release):
    assert_reports_as_released(cli, release, "compare", "compare", "control.json", "precision.json")


def test_two_results_of_kernels_compare(cli):
    command = "compare", "kernels.json", "kernels-gate.json", "--new-build", "new"
    assert_reports_as_released(cli, use_files_of(LATEST_RELEASE), "compare-kernels", *command)


def fields(content, path=""):
    """The path of every key."""
    if isinstance(content, list):
        return {found for item in content for found in fields(item, path)}
    if not isinstance(content, dict):
        return set()
    return {found for key, value in content.items() for found in (f"{path}.{key}", *fields(value, f"{path}.{key}"))}


@pytest.mark.parametrize("name", ["profile", "tune"])
@pytest.mark.slow
def test_a_command_that_saves_no_result_keeps_its_fields(cli, forked, name, tunes_clock):
    use_files_of(LATEST_RELEASE)
    command = read_json("expected/commands.json")[name].split()
    found = json.loads(cli(*command, "--format", "json").out)
    gone = fields(read_json(f"expected/{name}.json")) - fields(found)
    # The changelog has the upgrade step of each.
    assert {field.split(".")[2] for field in gone} <= {"not_importable", "ideas", "costs"}
    assert table(cli(*command, "--format", "csv").out)[0] == table(Path(f"expected/{name}.csv").read_text())[0]


def test_shards_merge(cli, release):
    command = "merge", "shard-0.json", "shard-1.json", "--output", "m", "--overwrite"
    assert_reports_as_released(cli, release, "merged", *command)


def as_if_run_here(path):
    here = transforms_bench.run({"a": [lambda image: image]}, num_samples=1).summary()["environment"]
    write(path, json.dumps({**read_json(path), "environment": here}))


def test_a_partial_result_resumes(cli, release):
    as_if_run_here("partial.json")
    assert not json.loads(cli(*STUDY, "--output", "partial.json", "--resume", "--format", "json").out)["partial"]
    before = Path("expected/partial.csv").read_text()
    assert cli("report", "partial.json", "--format", "csv").out.startswith(before)
    assert transforms_bench.load("partial.json").sample_ids() == transforms_bench.load("plain.json").sample_ids()


def test_a_finished_result_of_kernels_resumes(cli):
    use_files_of(LATEST_RELEASE)
    as_if_run_here("kernels.json")
    options = "--samples coco.samples --only ClampBoundingBoxes,PILToTensor,Transform --output kernels.json --resume"
    assert cli("kernels", *options.split(), "--format", "csv").out == Path("expected/kernels.csv").read_text()


def test_a_finished_loader_result_resumes_with_its_figures(cli, release):
    as_if_run_here("loader.json")
    options = "--workers 0,1 --batch-size 4 --epochs 2 --target-rate 100000 --output loader.json --resume --format csv"
    assert cli("loader", *STUDY[:3], *options.split()).out == Path("expected/loader.csv").read_text()


@pytest.mark.parametrize(
    "study",
    [["submission/frozen-study.toml"], [*STUDY, "--shards", 2, "--folder", "submission", "--executor", "local"]],
    ids=["frozen", "first command"],
)
@pytest.mark.usefixtures("forked")
def test_a_submission_goes_on_with_its_missing_shard(cli, release, study):
    as_if_run_here(shard := "submission/shards/shard-0000.json")
    before = transforms_bench.load(shard).times()["flip"]["Total"].tolist()
    assert "1 done, 1 failed" in cli("status", "submission", status=3).out
    assert "Running 1 of 2" in cli("submit", *study).err
    assert transforms_bench.load("submission/result.json").times()["flip"]["Total"].tolist()[::2] == before


def test_a_submission_refuses_an_option_that_came_after_it(refused):
    use_files_of(FIRST_RELEASE)
    assert "differs in keep_mode" in refused("submit", "submission/frozen-study.toml", "--keep-mode")


def test_a_sample_file_runs_with_the_same_samples(cli, release):
    found = cli("detection-ssdlite", "--samples", "coco.samples", "--output", "new.json", "--format", "json").benchmark
    assert found["dataset"] == read_json("expected/plain.json")["benchmarks"][0]["dataset"]
    assert "The data differs" not in cli("compare", "plain.json", "new.json").words


def test_outputs_with_another_kind_of_checksum_are_unchecked(cli, release):
    cli(*STUDY, "--output", "new.json")
    for old, expected in ((release / "control.json", "unchecked"), ("new.json", "identical")):
        found = cli("compare", old, "new.json", "--format", "json").benchmark
        assert found["audited_samples"] and not found["findings"]
        assert {one["outputs"] for one in found["comparisons"]} == {expected}
