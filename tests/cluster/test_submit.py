"""What needs no Slurm."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIRST_RELEASE, ROOT, TINY, data_of, gated_pipeline, read_json, saved_ids, start, wait_until, write

from transforms_bench.cluster.folder import Folder
from transforms_bench.cluster.job import run_job
from transforms_bench.cluster.slurm import minutes
from transforms_bench.runtime.model.names import InputError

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


def directives(cli, *arguments):
    lines = cli(*SUBMIT, *arguments, "--dry-run").out.splitlines()
    return [line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")]


@pytest.mark.parametrize(
    "option",
    [
        *["cpus-per-task=7", "job-name=mine", "gpus-per-node=a100:2", "time=7", "mem=1G", "partition=other"],
        *["account=other", "constraint=other", "exclusive=user", "open-mode=truncate", "wckey=mine", "requeue"],
    ],
)
def test_an_sbatch_option_appears_once_and_wins(cli, option):
    ours = "--partition cpu --account lab --constraint fast --mem 8G --cpus 2 --gpus 1 --exclusive"
    found = directives(cli, *ours.split(), "--sbatch", option)
    names = [one.partition("=")[0] for one in found]
    assert option in found and len(names) == len(set(names))


@pytest.mark.parametrize(
    ("option", "ours", "replaced"),
    [
        ("gres=gpu:a100:1", "gpus-per-node=1", True),
        ("gpus=1", "gpus-per-node=1", True),
        ("gres=scratch:10G", "gpus-per-node=1", False),
        ("tres-per-task=gres/gpu:1", "gpus-per-node=1", True),
        ("mem-per-cpu=1G", "mem=8G", True),
        ("cpus-per-gpu=4", "cpus-per-task=1", True),
    ],
)
def test_another_way_to_ask_for_a_resource_replaces_ours(cli, option, ours, replaced):
    found = directives(cli, "--device", "cuda", "--mem", "8G", "--sbatch", option)
    assert option in found and (ours not in found) == replaced


def test_an_abbreviation_is_refused_since_it_would_stand_twice(refused):
    assert "short for partition" in refused(*SUBMIT, "--partition", "a", "--sbatch", "part=b", "--dry-run")
    assert "short for output" in refused(*SUBMIT, "--sbatch", "out=b", "--dry-run")


def test_the_step_is_one_task_with_the_jobs_cpus_and_environment(cli):
    script = cli(*SUBMIT, "--sbatch", "cpus_per_task=3", "--dry-run").out
    (step,) = (line for line in script.splitlines() if line.startswith("srun"))
    assert {"--ntasks=1", "--export=ALL", "--cpus-per-task=3"} <= set(step.split())


@pytest.fixture
def fake_slurm(monkeypatch):
    """Commands that note their arguments and environment, and print the file `NAME.answer`."""
    for name in ("sbatch", "squeue", "srun"):
        write(f"bin/{name}", f'#!/bin/sh\necho "$@" >{name}.arguments\nenv >{name}.env\ncat {name}.answer\n').chmod(
            0o755
        )
    write("sbatch.answer", "Submitted batch job 41\n"), write("squeue.answer", "41|PENDING|Priority\n")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


ONE_SHARD = ["submit", "detection-hflip", *TINY, "--shards", 1, "--folder", "run"]


@pytest.mark.parametrize("answer", ["41;east", "Welcome to 2 clusters\nSubmitted batch job 41 on cluster east"])
def test_status_asks_the_cluster_that_took_the_job(cli, fake_slurm, answer):
    write("sbatch.answer", answer), write("squeue.answer", "CLUSTER: east\n41|PENDING|Priority\n")
    assert "as job 41." in cli(*ONE_SHARD, "--sbatch", "clusters=east,west").err
    assert "1 pending" in cli("status", "run").out
    assert "--clusters=east" in Path("squeue.arguments").read_text().split()


@pytest.mark.parametrize("answer", ["Submitted batch job 41 (cost: 3 hours)\n2026", "queued as job 41.", "note\n41\n"])
def test_the_id_is_found_among_a_sites_own_words(cli, fake_slurm, answer):
    write("sbatch.answer", answer)
    assert "as job 41." in cli(*ONE_SHARD).err


def test_a_job_that_the_folder_does_not_list_runs_nothing(cli, fake_slurm, monkeypatch):
    """As where `submit` was killed just after sbatch, and then run again."""
    cli(*ONE_SHARD)
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setenv("SLURM_JOB_ID", "40")
    with pytest.raises(InputError, match="does not list job 40"):
        run_job(Folder(Path("run")))
    assert not Path("run/shards").exists()


@pytest.mark.parametrize(
    "sent, restarts, scontrol, requeued, error",
    [
        ("USR2", 0, 0, True, ""),
        ("INT", 0, 0, False, ""),
        ("USR2", 100, 0, False, "restarted 100 times"),
        ("USR2", 0, 1, True, "would not requeue"),
    ],
)
def test_a_job_is_requeued_only_on_slurms_warning(monkeypatch, sent, restarts, scontrol, requeued, error):
    write("bin/scontrol", f'#!/bin/sh\necho "$@" > asked\nexit {scontrol}\n').chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7"), monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
    shard = ["sh", "-c", f"kill -{sent} $PPID; exec sleep {0 if sent == 'INT' else 60}"]
    code = f"from transforms_bench.cluster import job; job._command_of = lambda *_: {shard}; job.run_job(None)"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert Path("asked").exists() == requeued
    assert error in ended.stderr if error else not ended.stderr


def test_variables_reach_sbatch_beside_other_resources(cli, fake_slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_GPUS", "1"), monkeypatch.setenv("SLURM_CLUSTERS", "a,b")
    cli(*ONE_SHARD, "--sbatch", "gres=scratch:1")
    passed = Path("sbatch.env").read_text().splitlines()
    assert {"SBATCH_GPUS=1", "SBATCH_CLUSTERS=a,b"} <= set(passed) and "SLURM_CLUSTERS=a,b" not in passed


def test_variables_only_fill_in_what_the_script_leaves_open_and_are_named(cli, fake_slurm, monkeypatch):
    applied = ["SBATCH_ACCOUNT", "SBATCH_EXPORT", "SLURM_HINT"]
    ignored = ["SBATCH_PARTITION", "SBATCH_TIMELIMIT", "SBATCH_ARRAY_INX", "SBATCH_MEM_PER_CPU", "SBATCH_NO_REQUEUE"]
    left_out = ["SLURM_CPU_BIND", "SRUN_CPUS_PER_TASK"]
    for name in [*applied, *ignored, *left_out, "SLURM_CONF"]:
        monkeypatch.setenv(name, "1")
    said = cli(*ONE_SHARD, "--partition", "cpu", "--mem", "1G").err
    assert all(f"{name}=1 in the environment applies" in said for name in applied)
    assert all(f"{name}=1 in the environment is ignored" in said for name in ignored)
    assert f"do not inherit {', '.join(left_out)}" in said
    passed = {line.partition("=")[0] for line in Path("sbatch.env").read_text().splitlines()}
    assert {*applied, "SLURM_CONF"} <= passed and not passed & {*ignored, *left_out}


def test_a_submit_that_got_no_job_has_no_claim_on_the_folder(cli, refused, fake_slurm):
    write("sbatch.answer", "")
    assert "Slurm refused" in refused(*ONE_SHARD)
    write("sbatch.answer", "41")
    assert "Submitted 1 of 1" in cli(*ONE_SHARD, "--seed", 1).err
    assert "differs in seed" in refused(*ONE_SHARD)


GATED = ["submit", "gated.py", "--num-samples", 20, "--audit-samples", 0, "--shards", 2, "--folder", "run"]


def test_a_killed_submit_does_not_block_the_next(cli, refused, forked):
    gated_pipeline(), write("hold", "")
    with start(*GATED, "--executor", "local") as first:
        wait_until(Path("waiting").exists)
        assert "another submit is at work" in refused(*GATED, "--executor", "local")
        forked.process_of(first.pid).send_signal(signal.SIGKILL)
    assert "1 running, 1 failed" in cli("status", "run", status=3).out
    # The killed process's id now belongs to another.
    record = read_json("run/submission.json")
    record["jobs"]["1"]["id"], record["jobs"]["1"]["process"]["id"] = "1", 1
    write("run/submission.json", json.dumps(record))
    with start(*GATED, "--executor", "local") as second:
        assert any("Waiting for shard 0" in line for line in second.stderr)
        Path("hold").unlink()
        assert "Running 1 of 2" in second.communicate()[1] and second.returncode == 0
    assert saved_ids("run/result.json") == list(range(1, 21))


def test_without_file_locks_the_files_of_killed_processes_block_nothing(cli, fake_slurm, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    for marker in ("run/submission.lock", ".run.json.lock"):
        write(marker, "1\nanother-node\n")
    assert "Submitted 1 of 1" in cli(*ONE_SHARD).err
    cli("detection-hflip", *TINY, "--output", "run.json")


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
        (["--sbatch", "quiet"], "--sbatch quiet"),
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


@pytest.mark.usefixtures("forked")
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
    cli("merge", FIRST_RELEASE / "shard-0.json", "--output", "merged.json", status=3)
    assert "--overwrite" in refused(*SUBMIT, *TINY, "--executor", "local", "--output", "merged.json")
    assert not Path("my run/shards").exists()


@pytest.mark.usefixtures("forked")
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
