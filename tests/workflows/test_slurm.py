"""Against the real Slurm that scripts/with-slurm starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TINY, gated_pipeline, need, read_json, saved, saved_ids, wait_until, write

GATED = [
    "gated.py",
    "--num-samples",
    20,
    "--audit-samples",
    0,
    "--shards",
    2,
    "--folder",
    "run",
    "--array-parallelism",
    1,
]

# They share one queue.
pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(autouse=True)
def private_slurm():
    # Never a cluster that happens to be there.
    need(os.environ.get("TRANSFORMS_BENCH_PRIVATE_SLURM"), "no private Slurm: run scripts/with-slurm scripts/test")
    yield
    slurm("scancel", "--me")


def slurm(*command):
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def job_of(shard):
    return read_json("run/submission.json")["jobs"][str(shard)]["id"]


def rows(shard):
    return saved(f"run/shards/shard-{shard:04}.json").rows


def test_an_array_merges_to_the_samples_of_an_unsharded_run(cli):
    study = ["detection-ssdlite", "--num-samples", 12]
    options = ["--partition", "main", "--constraint", "private", "--mem", "3G", "--setup", "touch set-up"]
    assert "for 12 samples" in cli("submit", *study, "--shards", 4, "--folder", "my run", *options, "--wait").out
    cli(*study, "--output", "whole.json")
    merged, whole = (read_json(path)["benchmarks"][0] for path in ("my run/result.json", "whole.json"))
    assert saved_ids("my run/result.json") == saved_ids("whole.json") and Path("set-up").exists()
    # The outputs' checksums show that each sample had the same seed. Each run keeps pictures of its own first ones.
    assert [one | {"pictures": 0} for one in merged["audit"]] == [one | {"pictures": 0} for one in whole["audit"]]


@pytest.fixture
def held(cli):
    """Shard 0 stands still after six samples, and shard 1 waits for it."""
    gated_pipeline(), write("hold", "")
    cli("submit", *GATED)
    wait_until(Path("waiting").exists)
    assert "1 running, 1 pending" in cli("status", "run").out
    assert "No shard is missing" in cli("submit", *GATED).err


def test_a_cancelled_shard_is_reported_and_completed(cli, held):
    slurm("scancel", job_of(0))
    wait_until(lambda: len(rows(0)) == 6)
    Path("hold").unlink()
    wait_until(lambda: "1 done, 1 failed" in cli("status", "run", status=None).out)
    assert "cancelled; 6 of 10 samples run/logs/" in cli("status", "run", status=3).words
    assert "stopped after 6 of 10" in cli("merge", "run", "--output", "partial.json", status=3).words
    before, other = rows(0), job_of(1)
    assert "Submitted 1 of 2" in cli("submit", *GATED, "--wait").err
    assert rows(0)[:6] == before and job_of(1) == other
    assert saved_ids("run/result.json") == list(range(1, 21))


@pytest.mark.parametrize("cause", ["pre-empted", "out of time"])
def test_a_requeued_shard_resumes(cli, held, cause):
    job = job_of(0)
    # The second is the warning that Slurm sends shortly before the time limit.
    slurm(*(["scontrol", "requeue", job] if cause == "pre-empted" else ["scancel", "--signal=USR2", job]))
    wait_until(lambda: len(rows(0)) == 6)
    before = rows(0)
    Path("hold").unlink()
    assert "No shard is missing" in cli("submit", *GATED, "--wait").err
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert rows(0)[:6] == before and saved_ids("run/result.json") == list(range(1, 21))


def test_a_refused_job_is_a_clear_error(refused):
    message = refused("submit", "detection-hflip", *TINY, "--shards", 2, "--folder", "run", "--partition", "absent")
    assert "Slurm refused the job" in message and "partition" in message


def test_the_plain_sbatch_script(cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    cli("cache", "detection-ssdlite", *TINY, "--output", "coco.samples")
    slurm("sbatch", "--wait", ROOT / "scripts/array.sbatch", "shards", "detection-ssdlite", "--samples", "coco.samples")
    cli("merge", "shards", "--output", "result.json")
    assert sorted(saved_ids("result.json")) == [1, 2, 3, 4]
