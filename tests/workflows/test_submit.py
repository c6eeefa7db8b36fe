"""What needs no Slurm."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import RELEASE, ROOT, TINY, data_of, saved_ids, write

from transforms_bench.workflows.cluster.slurm import minutes

SUBMIT = ["submit", "detection-ssdlite", "--shards", 4, "--folder", "my run"]


def test_the_dry_run_prints_the_script_and_writes_nothing(cli):
    options = (
        "--partition cpu --account lab --time 1:30:00 --mem 8G --cpus 2 --gpus 1 --exclusive --array-parallelism 2"
    )
    extra = ["--constraint", "a&b", "--setup", "module load x", "--sbatch", "qos=low", "--sbatch", "comment=$(rm x)"]
    script = cli(*SUBMIT, *options.split(), *extra, "--dry-run").out
    expected = "partition=cpu account=lab time=90 mem=8G cpus-per-task=2 gpus-per-node=1 exclusive array=0-3%2 qos=low"
    for option in [*expected.split(), "requeue", "constraint='a&b'", "comment='$(rm x)'"]:
        assert f"#SBATCH --{option}\n" in script
    assert "\nmodule load x\n" in script and "wckey" not in script and not list(Path().iterdir())
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


def test_a_study_holds_scheduler_options_and_flags_override_them(cli):
    script = cli("submit", ROOT / "configs/cluster.toml", "--folder", "run", "--mem", "2G", "--dry-run").out
    assert "--array=0-19%10\n" in script and "--mem=2G\n" in script and "--time=60\n" in script


@pytest.mark.parametrize(
    ("time", "expected"), [("5", 5), ("5:30", 6), ("2:00:00", 120), ("1-2", 1560), ("1-0:5", 1445)]
)
def test_times(time, expected):
    assert minutes(time) == expected


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--time", "1h"], "--time 1h"),
        (["--sbatch", "array=1-9"], "--sbatch array"),
        (["--partition", "a\nrm x"], "line break"),
        (["--precision", "1"], "--precision"),
        (["--shards", "0"], "--shards"),
        (["--folder", "100%"], "--folder"),
        ([*TINY, "--shards", "5", "--executor", "local"], "more than the 4 samples"),
        ([*TINY, "--baseline", "nobody", "--executor", "local"], "no variant 'nobody'"),
    ],
)
def test_bad_input(refused, arguments, said):
    assert said in refused(*SUBMIT, *arguments)


def test_without_slurm_nothing_runs(refused, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "--executor local" in refused(*SUBMIT) and not list(Path().iterdir())


def test_the_local_executor_runs_a_frozen_copy_and_then_only_what_is_missing(cli, refused, dataset):
    write("code/parts/steps.py", "def same(image): return image")
    write(
        "code/mine.py", "def late(image):\n from parts.steps import same\n return same(image)\nvariants = {'a': [late]}"
    )
    submit = ["submit", "code/mine.py", *data_of(dataset), "--shards", 2, "--folder", "run", "--executor", "local"]
    assert "Results computed for 4 samples" in cli(*submit).out
    assert "2 done" in cli("status", "run").out
    assert "differs in seed" in refused(*submit, "--seed", 1)
    write("code/parts/steps.py", "def same(image): return None")
    assert "differs in code" in refused(*submit)

    shutil.rmtree("code"), shutil.rmtree(dataset)
    kept = Path("run/shards/shard-0000.json").read_bytes()
    Path("run/shards/shard-0001.json").unlink()
    assert "submit run/frozen-study.toml" in cli("status", "run", status=3).out
    assert "Running 1 of 2" in cli("submit", "run/frozen-study.toml").err
    assert sorted(saved_ids("run/result.json")) == [1, 2, 3, 4]
    assert Path("run/shards/shard-0000.json").read_bytes() == kept


def test_an_output_that_holds_another_studys_partial_merge_is_refused_before_any_job(cli, refused):
    cli("merge", RELEASE / "shard-0.json", "--output", "merged.json", status=3)
    assert "--overwrite" in refused(*SUBMIT, *TINY, "--executor", "local", "--output", "merged.json")
    assert not Path("my run/shards").exists()


def test_a_failed_variant_shows_in_the_status(cli):
    write("mine.py", "variants = {'bad': [lambda _: 1 / 0], 'good': [lambda image: image]}")
    cli("submit", "mine.py", *TINY, "--shards", 1, "--folder", "run", "--executor", "local", status=3)
    words = cli("status", "run", status=3).words
    assert "'bad' failed: ZeroDivisionError" in words and Path(words.split("by zero ")[1].split()[0]).is_file()


def test_status_without_slurm_shows_what_the_files_say(cli, monkeypatch):
    job = '{"executor": "slurm", "id": "7", "log": "7.out"}'
    write("run/submission.json", '{"shards": 1, "identity": {}, "jobs": {"0": ' + job + "}}")
    monkeypatch.setenv("PATH", "")
    outcome = cli("status", "run", status=3)
    assert "1 unknown" in outcome.out and "cannot ask Slurm" in outcome.err
