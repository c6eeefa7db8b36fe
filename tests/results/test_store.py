import json
import random
from pathlib import Path

import pytest
from support import FIXTURES, TINY, read_json, saved_ids, write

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
        (lambda text: json.dumps({**json.loads(text), "version": 3}), "newer format"),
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
    assert " differs: " not in cli("compare", "whole.json", "merged.json").out


def test_missing_shards_are_named_and_can_be_added(cli, refused, shards):
    words = cli("merge", shards[0], shards[2], "--output", "merged.json", status=3).words
    assert "shards 1 of 3 are missing" in words and "for 8 samples" in words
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
    words = cli("merge", *shards, "--output", "merged.json").words
    assert "2 nodes that differ in cpu, host" in words and "far Other CPU 4 b 3.000" in words


def test_a_partial_merge_of_another_study_is_kept(cli, refused, shards):
    cli("mine.py", *TINY, "--shard", "0/2", "--output", "foreign.json")
    cli("merge", "foreign.json", "--output", "merged.json", status=3)
    assert "--overwrite" in refused("merge", *shards, "--output", "merged.json")
