"""Against the real Slurm that scripts/with-slurm starts."""

import os
import shlex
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
pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.slow]


@pytest.fixture(autouse=True)
def private_slurm():
    # Never a cluster that happens to be there.
    need(
        os.environ.get("TRANSFORMS_BENCH_PRIVATE_SLURM"), "no private Slurm: run scripts/with-slurm scripts/test --all"
    )
    yield
    slurm("scancel", "--me")


def slurm(*command):
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def job_of(shard):
    return read_json("run/submission.json")["jobs"][str(shard)]["id"]


def rows(shard):
    return saved(f"run/shards/shard-{shard:04}.json").rows


@pytest.mark.usefixtures("forked")
def test_an_array_merges_to_the_samples_of_an_unsharded_run(cli):
    study = ["detection-ssdlite", "--num-samples", 12]
    options = ["--partition", "main", "--constraint", "private", "--mem", "3G", "--setup", "touch set-up"]
    options += ["--sbatch", "parsable", "--sbatch", "job-name=mine", "--sbatch", "cpus-per-task=1"]
    assert "for 12 samples" in cli("submit", *study, "--shards", 4, "--folder", "my run", *options, "--wait").out
    cli(*study, "--output", "whole.json")
    merged, whole = (read_json(path)["benchmarks"][0] for path in ("my run/result.json", "whole.json"))
    assert saved_ids("my run/result.json") == saved_ids("whole.json") and Path("set-up").exists()
    assert slurm("squeue", "--noheader", "--states=all", "--name=mine", "--format=%T").count("COMPLET") == 4
    # The outputs' checksums show that each sample had the same seed. Each run keeps pictures of its own first ones.
    assert [one | {"pictures": 0} for one in merged["audit"]] == [one | {"pictures": 0} for one in whole["audit"]]


def hold(cli, *options):
    """Shard 0 stands still after six samples, and shard 1 waits for it."""
    gated_pipeline(), write("hold", "")
    cli("submit", *GATED, *options)
    wait_until(Path("waiting").exists)
    assert "1 running, 1 pending" in cli("status", "run").out
    assert "No shard is missing" in cli("submit", *GATED).err


def pre_empt():
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")


def test_a_shard_that_pre_emption_cancels_is_reported_and_completed(cli):
    """In fresh interpreters, which Slurm signals itself."""
    hold(cli, "--partition", "cancel")
    pre_empt()
    wait_until(lambda: len(rows(0)) == 6)
    Path("hold").unlink()
    wait_until(lambda: "1 done, 1 failed" in cli("status", "run", status=None).out)
    assert "preempted; 6 of 10 samples run/logs/" in cli("status", "run", status=3).words
    assert "stopped after 6 of 10" in cli("merge", "run", "--output", "partial.json", status=3).words
    before, other = rows(0), job_of(1)
    assert "Submitted 1 of 2" in cli("submit", *GATED, "--wait").err
    assert rows(0)[:6] == before and job_of(1) == other
    assert saved_ids("run/result.json") == list(range(1, 21))


@pytest.mark.parametrize("cause", ["time limit", "REQUEUE", "REQUEUE with a GraceTime"])
@pytest.mark.usefixtures("forked")
def test_a_requeued_shard_resumes(cli, cause):
    hold(cli, "--partition", "grace" if "GraceTime" in cause else "main")
    job = job_of(0)
    # A limit that is short from the start could come before the shard has measured anything.
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=1") if cause == "time limit" else pre_empt()
    wait_until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job) and len(rows(0)) == 6)
    before = rows(0)
    Path("hold").unlink()
    if cause == "time limit":
        wait_until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job))
        slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    assert "No shard is missing" in cli("submit", *GATED, "--wait").err
    assert rows(0)[:6] == before and saved_ids("run/result.json") == list(range(1, 21))


@pytest.mark.usefixtures("forked")
def test_slurms_variables_change_neither_the_job_nor_its_status(cli, monkeypatch):
    """As inside another job, at a site that exports nothing, and with a whole node, which has several CPUs."""
    variables = {"SBATCH_PARTITION": "absent", "SBATCH_EXPORT": "NONE", "SQUEUE_PARTITION": "urgent"}
    variables |= {"SLURM_JOB_ID": "99999", "SLURM_MEM_PER_CPU": "99999", "SLURM_CPU_BIND": "map_cpu:999"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    write(
        "mine.py",
        """
        import os
        if "SLURM_PROCID" in os.environ:
            open(os.environ["FROM_SETUP"] + os.environ["SLURM_PROCID"], "w").close()
        variants = {"a": [lambda image: image]}
        """,
    )
    options = ["--partition", "main", "--mem", "3G", "--exclusive", "--setup", "export FROM_SETUP=task-"]
    said = cli("submit", "mine.py", *TINY, "--shards", 1, "--folder", "run", *options, "--wait").err
    assert "SBATCH_PARTITION=absent in the environment is ignored" in said and "enclosing job 99999" in said
    assert [path.name for path in Path().glob("task-*")] == ["task-0"] and len(saved_ids("run/result.json")) == 4


def test_a_refused_job_is_a_clear_error(refused):
    message = refused("submit", "detection-hflip", *TINY, "--shards", 2, "--folder", "run", "--partition", "absent")
    assert "Slurm refused the job" in message and "partition" in message


def test_the_plain_sbatch_script(cli, monkeypatch, forked_python):
    installed = shlex.join([forked_python.path, str(Path(sys.executable).with_name("transforms-bench"))])
    write("bin/transforms-bench", f'#!/bin/sh\nexec {installed} "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    cli("cache", "detection-ssdlite", *TINY, "--output", "coco.samples")
    script = [ROOT / "scripts/array.sbatch", "shards", "detection-ssdlite", "--samples", "coco.samples"]
    array = slurm("sbatch", "--parsable", *script)
    # sbatch --wait looks only after 2, 10 and 42 seconds.
    states = ["squeue", "--noheader", "--array", f"--jobs={array}", "--format=%T"]
    wait_until(lambda: not slurm(*states))
    assert slurm(*states, "--states=all").split() == ["COMPLETED"] * 4
    cli("merge", "shards", "--output", "result.json")
    assert sorted(saved_ids("result.json")) == [1, 2, 3, 4]
