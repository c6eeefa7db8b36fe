import itertools
import json
import random
import zipfile
from pathlib import Path

import pytest
from support import FIRST_RELEASE, FIXTURES, LATEST_RELEASE, TINY, read_json, saved_ids, write

import transforms_bench
from transforms_bench.results.store import read_record

RESULT = FIXTURES / "result-v1.json"


def test_a_result_of_version_1_opens_whole():
    result = transforms_bench.load(RESULT)
    rows = read_json(RESULT)["benchmarks"][0]["rows"]
    assert result.times()["Tensor, v2"]["RandomIoUCrop"].tolist() == [row["times_ns"][1][2] / 1000 for row in rows]
    result.save("again.json")
    assert read_record(Path("again.json")).benchmarks == read_record(RESULT).benchmarks
    assert read_json("again.json")["study"].items() >= read_json(RESULT)["study"].items()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text[:-50], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: '{"benchmarks": []}', "not a result file"),
        (lambda text: json.dumps({**json.loads(text), "version": 5}), "newer format"),
    ],
)
def test_bad_results(refused, change, said):
    assert said in refused("report", write("bad.json", change(RESULT.read_text("utf-8"))))


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_result_gives_a_report_or_a_clear_error(cli, version):
    transforms_bench.load(RESULT).save("new.json")
    rng, text = random.Random(0), json.dumps(read_json(RESULT if version == 1 else "new.json"))
    statuses = set()
    for _ in range(150):
        place = rng.randrange(len(text))
        write(
            "bad.json",
            text[:place] + rng.choice(["", "0", "-", "9" * 30, "x", "null,"]) + text[place + rng.randint(1, 9) :],
        )
        statuses.add(cli("report", "bad.json", status=None).status)
    assert statuses == {0, 2}


@pytest.fixture
def shards(cli):
    write("mine.py", "variants = {name: [lambda image: image] for name in 'ab'}")
    for index in range(3):
        cli("mine.py", "--num-samples", 12, "--shard", f"{index}/3", "--output", f"parts/shard-{index}.json")
    return [f"parts/shard-{index}.json" for index in range(3)]


def test_shards_merge_into_an_ordinary_result(cli, shards):
    assert "Results computed for 12 samples" in cli("merge", "parts", "--output", "merged.json").out
    cli("mine.py", "--num-samples", 12, "--output", "whole.json")
    assert saved_ids("merged.json") == saved_ids("whole.json")
    assert "different-" not in str(cli("compare", "whole.json", "merged.json", "--format", "json").warnings)


def test_missing_shards_are_named_and_can_be_added(cli, refused, shards):
    outcome = cli("merge", shards[0], shards[2], "--output", "merged.json", "--format", "json", status=3)
    assert (outcome.answer["next"]["kind"], outcome.benchmark["dataset"]["num_samples"]) == ("missing-shards", 8)
    assert "shards 1 of 3" in outcome.answer["cause"][-1]
    cli("merge", *shards, "--output", "merged.json")
    assert "--overwrite" in refused("merge", *shards, "--output", "merged.json")


def test_repeated_and_foreign_shards_are_refused(cli, refused, shards):
    assert "shard 0 is repeated" in refused("merge", *shards, shards[0], "--output", "merged.json")
    cli("mine.py", *TINY, "--shard", "1/3", "--output", "foreign.json")
    assert "another study" in refused("merge", shards[0], "foreign.json", "--output", "merged.json")
    assert "not a shard" in refused("merge", RESULT, "--output", "merged.json")


def test_nodes_that_differ_get_their_own_ratios(cli, shards):
    record = read_json(shards[1])
    record["environment"] |= {"host": "far", "cpu": "Other CPU"}
    for row in record["benchmarks"][0]["rows"]:
        row["attempts"] = [[0, [1000]], [1, [3000]]]
    write(shards[1], json.dumps(record))
    outcome = cli("merge", *shards, "--output", "merged.json", "--format", "json")
    far = outcome.benchmark["nodes"][1]
    assert (far["host"], far["num_samples"], far["comparisons"][0]["ratio"]) == ("far", 4, pytest.approx(3))
    assert "different-nodes" in outcome.warnings


def test_a_partial_merge_of_another_study_is_kept(cli, refused, shards):
    cli("mine.py", *TINY, "--shard", "0/2", "--output", "foreign.json")
    cli("merge", "foreign.json", "--output", "merged.json", status=3)
    assert "--overwrite" in refused("merge", *shards, "--output", "merged.json")


def test_a_merge_is_the_same_for_any_order(cli, shards):
    record = read_json(shards[2])
    record["environment"]["host"] = "far"
    write(shards[2], json.dumps(record))
    for number, order in enumerate(itertools.permutations(shards)):
        cli("merge", *order, "--output", f"{number}.json")
    assert len({Path(f"{number}.json").read_bytes() for number in range(6)}) == 1


def test_a_merge_never_replaces_a_shard(refused, shards):
    before = Path(shards[0]).read_bytes()
    Path("link.json").symlink_to(shards[0])
    for sources, output in ((shards, shards[0]), (["parts"], shards[0]), (shards, "link.json")):
        assert "holds shard 0/3" in refused("merge", *sources, "--output", output, "--overwrite")
    assert Path(shards[0]).read_bytes() == before


JUNK = [None, True, -1, 0, 1, 7, 2**31 - 1, 1e308, "", "x", "Total", [], [[]], [0], {}, {"0": 0}]


def spoil(rng, content):
    """Changes or removes one value, at a depth that is chosen evenly."""
    parent, key = None, None
    while isinstance(content, dict | list) and content and (parent is None or rng.random() < 0.85):
        parent, key = content, rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
        key = "benchmarks" if isinstance(content, dict) and "benchmarks" in content and rng.random() < 0.6 else key
        content = content[key]
    parent.pop(key) if rng.random() < 0.2 else parent.__setitem__(key, rng.choice(JUNK))


@pytest.mark.parametrize("name", ["python-control-sweep", "loader", "shard-0", "failed", "new"])
def test_a_hand_edited_result_gives_a_report_or_a_clear_error(cli, name):
    source = FIRST_RELEASE / f"{name}.json"
    if name == "new":
        write("mine.py", "variants = {'a': [lambda image: (image, 1)], 'b': [lambda image: (image, 2, object())]}")
        cli("mine.py", *TINY, "--control", "--shard", "0/1", "--output", source := "new.json")
    transforms_bench.load(source).save("newest.json")
    rng, statuses = random.Random(0), set()
    commands = [["report", "--format", format] for format in ("text", "markdown", "csv", "json")]
    commands += [["compare", source], ["merge", "--output", "merged.json", "--overwrite"]]
    for number in range(150):
        spoil(rng, content := read_json(source if number % 3 == 0 else "newest.json"))
        command = ["report", "--format", "html"] if number % 60 == 1 else rng.choice(commands)
        outcome = cli(*command, write("bad.json", json.dumps(content)), status=None)
        assert "Traceback" not in outcome.err, outcome.err
        statuses.add(outcome.status)
    assert {0, 2} <= statuses


def test_a_hand_edited_sample_file_runs_or_gives_a_clear_error(cli):
    with zipfile.ZipFile(LATEST_RELEASE / "coco.samples") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng, statuses = random.Random(0), set()
    for _ in range(60):
        name = rng.choice(["manifest.json"] * 3 + ["0/0.json"])
        spoil(rng, content := json.loads(members[name]))
        with zipfile.ZipFile("bad.samples", "w") as archive:
            for member, data in (members | {name: json.dumps(content)}).items():
                archive.writestr(member, data)
        outcome = cli(
            "detection-hflip", "--samples", "bad.samples", "--num-samples", 4, "--input-types", "Datapoint", status=None
        )
        assert "Traceback" not in outcome.err, outcome.err
        statuses.add(outcome.status)
    assert statuses == {0, 2}
