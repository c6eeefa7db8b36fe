"""`watch -- COMMAND`: what passes through, how the run ends, and the result."""

import csv
import json
import os
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import psutil
import pytest
from support import LATEST_RELEASE, ROOT, need, need_library, read_json, start, wait_until, write

import transforms_bench
from transforms_bench.runtime.process import usable_cpus

pytestmark = pytest.mark.usefixtures("forked")
SETUPS = ROOT / "tests" / "scripts" / "setups"
TRAINS = """
import os, pathlib, signal, sys, time, torch
from torch.utils.data import DataLoader

class Numbers:
    def __init__(self):
        self.transform = {transform}
    def __len__(self):
        return 24
    def __getitem__(self, index):
        return self.transform(index)

def double(number):
    return 2 * number

if __name__ == "__main__":
    {before}
    for number, batch in enumerate(DataLoader(Numbers(), 2, {options})):
        torch.ones(1, requires_grad=True).backward()
        {step}
    {after}
"""
HOLD = "number == 4 and (pathlib.Path('waiting').write_text(str(os.getpid())), time.sleep(600))"


def script(before="", step="", after="", options="num_workers=1", transform="double"):
    return write("train.py", TRAINS.format(**locals()))


def test_input_output_and_status_pass_through_and_the_report_is_on_stderr():
    train = script("os.mkdir('results')", after="print(input().upper(), sys.argv[1:]); sys.exit(7)")
    process = start("watch", sys.executable, train, "--batches", "--", "x", stdin=subprocess.PIPE)
    out, err = process.communicate("hello\n")
    assert (process.returncode, out) == (7, "HELLO ['--batches', '--', 'x']\n")
    assert "status 7" in err and "Next: " in err and len(list(Path("results").iterdir())) == 1


def test_every_format_renders_the_result_and_keeps_names_as_text(cli, watch, refused):
    found = watch(sys.executable, script(before="Numbers.__name__ = '=<b>*x*'"))
    (loader,) = found["loaders"]
    assert [loader[key] for key in ("rank", "trains", "batches", "samples", "workers")] == [0, True, 12, 24, 1]
    assert loader["steps"][0]["name"] == "double" and 0 < loader["wait_share"] < 1
    page = cli("report", "run.json", "--format", "html").out
    assert "Waiting and computing over time" in page and "=&lt;b&gt;" in page and "<b>*x" not in page
    assert "&lt;b&gt;\\*x\\*" in cli("report", "run.json", "--format", "markdown").out
    (row,) = csv.DictReader(cli("report", "run.json", "--format", "csv").out.splitlines())
    assert (row["name"], row["samples"]) == ("'=<b>*x*", "24")
    assert cli("report", "run.json").out in found["err"] and "samples/s" not in cli("report", "run.json", "--brief").out
    assert len(transforms_bench.load("run.json").times()["=<b>*x*"]["double"]) == loader["timed_samples"]
    assert "only `report` and `compare` open" in refused("merge", "run.json", "--output", "merged.json")
    assert "--fail-on-regression: a result of `watch`" in refused("report", "run.json", "--fail-on-regression")


def test_batches_ends_the_run_before_anything_is_saved(watch):
    before = "import atexit; atexit.register(pathlib.Path('checkpoint').touch)"
    step = "open('steps', 'a').write(f'{os.getpid()} ')"
    found = watch(sys.executable, script(before, step), options=["--batches", 5])
    process_ids = Path("steps").read_text().split()
    assert (found["ending"], found["loaders"][0]["batches"], len(process_ids)) == ("batches", 5, 5)
    assert not Path("checkpoint").exists()
    wait_until(lambda: not psutil.pid_exists(int(process_ids[0])), 10)


@pytest.mark.parametrize(
    ("crash", "status", "is_seen"),
    [("1 / 0", 1, True), ("os._exit(9)", 9, False), ("os.kill(os.getpid(), signal.SIGKILL)", 137, False)],
)
def test_a_crash_leaves_a_result(watch, crash, status, is_seen):
    found = watch(sys.executable, script(step=f"number == 4 and {crash}", options=""), status=status)
    assert found["loaders"][0]["batches"] in ([5] if is_seen else [4, 5])
    assert ("end-unseen" not in found["warnings"]) == is_seen


COUNTS_SIGNALS = """
import pathlib, signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
pathlib.Path("waiting").touch()
while not seen:
    time.sleep(0.01)
time.sleep(0.6)
sys.exit(10 + len(seen))
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGALRM, signal.SIGPROF])
@pytest.mark.slow
def test_a_signal_reaches_the_command_once(send, number):
    # With -u, neither is forked, and so both are in one group as they would be.
    program = [sys.executable, "-u", "-m", "transforms_bench", "watch", "--"]
    command = [*program, sys.executable, "-u", write("counts.py", COUNTS_SIGNALS), str(int(number))]
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_until(Path("waiting").exists)
    send(process.pid, number)
    assert process.wait() == 11


@pytest.mark.parametrize("is_for_the_job", [False, True])
@pytest.mark.slow
def test_a_signal_reaches_a_command_in_a_group_of_its_own_once(is_for_the_job):
    counts = write("counts.py", "import os; os.setpgrp()" + COUNTS_SIGNALS)
    command = [sys.executable, "-u", "-m", "transforms_bench", "watch", "--", sys.executable, "-u", counts, "15"]
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_until(Path("waiting").exists)
    if is_for_the_job:
        for one in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
            one.terminate()
    else:
        os.killpg(process.pid, signal.SIGTERM)
    assert process.wait() == 11


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_is_reported(number, status):
    process = start("watch", "--output", "run.json", "--", sys.executable, script(step=HOLD, options=""))
    wait_until(Path("waiting").exists)
    process.send_signal(number)
    assert "Next: " in process.communicate()[1] and process.returncode == status
    assert read_json("run.json")["watched"]["processes"][0]["loaders"][0]["tally"]["batches"] >= 4


def test_spawned_workers_are_sampled_even_where_the_script_drops_our_variables(watch):
    train = script("del os.environ['PYTHONPATH']", options="num_workers=1, multiprocessing_context='spawn'")
    (loader,) = watch(sys.executable, train)["loaders"]
    assert loader["samples"] == 24 and loader["steps"][0]["name"] == "double"


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("import shutil; shutil.rmtree(os.environ['TRANSFORMS_BENCH_CACHE'] + '/watch')", "the loss of its folder"),
        ("sys.modules['transforms_bench.runtime.watch.loaders'].read_facts = None", "TypeError"),
    ],
)
def test_training_goes_on_where_watching_is_turned_off_and_the_answer_says_why(watch, before, cause):
    answer = watch(sys.executable, script(before, after="pathlib.Path('trained').touch()"))["err"]
    assert Path("trained").exists() and cause in " ".join(answer.split()) and "No DataLoader" not in answer


@pytest.mark.parametrize("broken", ["report.watch_report", "gathering.put_processes"])
def test_the_status_is_the_commands_when_we_fail(cli, monkeypatch, broken):
    module, name = broken.split(".")
    monkeypatch.setattr(import_module(f"transforms_bench.watch.{module}"), name, lambda *_: 1 / 0)
    assert "ZeroDivisionError" in cli("watch", "--", sys.executable, script(after="sys.exit(7)"), status=7).err


def test_a_long_run_gets_one_early_answer(cli, monkeypatch):
    monkeypatch.setattr(import_module("transforms_bench.watch.workflow"), "_FIRST_ANSWER_S", 0)
    monkeypatch.setattr(import_module("transforms_bench.watch.workflow"), "_SAVE_INTERVAL_S", 0.1)
    monkeypatch.setattr(import_module("transforms_bench.watch.answer"), "_LEAST_SECONDS", 0)
    said = []

    def say(_, message):
        said.append(message)
        Path("answered").touch()

    monkeypatch.setattr("transforms_bench.report.progress.LogProgress.say", say)
    step = "while number == 8 and not os.path.exists('answered'): time.sleep(0.05)"
    cli("watch", "--", sys.executable, script(step=step, after="time.sleep(0.5)"))
    (line,) = said
    assert line.startswith("transforms-bench: After ") and "Training" in line and "\n" not in line


def test_two_results_compare_by_one_ratio(cli, refused):
    for name in ("old", "new"):
        cli("watch", "--output", f"{name}.json", "--", sys.executable, script())
        result = read_json(f"{name}.json")
        result["watched"]["processes"][0]["training"] |= {"time_ns": {"old": 3, "new": 2}[name] * 10**9}
        write(f"{name}.json", json.dumps(result))
    found = json.loads(cli("compare", "old.json", "new.json", "--format", "json").out)["watched"]
    assert (found["ratio"], found["unit"], found["old"]["rate"]) == (pytest.approx(2 / 3), "samples", 8)
    assert "1.50 times as fast" in cli("compare", "old.json", "new.json").words
    assert transforms_bench.compare("old.json", "new.json").summary()["watched"] == found
    for format in ("html", "markdown", "csv"):
        assert "samples" in cli("compare", "old.json", "new.json", "--format", format).out
    assert "only one of the results" in refused("compare", "old.json", LATEST_RELEASE / "plain.json")
    assert "--fail-on-regression" in refused("compare", "old.json", "new.json", "--fail-on-regression")


def test_a_command_without_a_loader(watch):
    assert watch("true")["answer"]["next"]["kind"] == "reach-python"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give the command that trains"),
        (["--batches", 0, "--", "touch", "ran"], "--batches 0"),
        (["--", "python train.py"], "cannot run python train.py"),
        (["--", "python", "-I", "train.py"], "Leave -I out"),
        (["--output", "old.json", "--", "touch", "ran"], "old.json exists"),
        (["--output", "old.json", "--overwrite", "--", "touch", "ran", "old.json"], "never replaced"),
        (["--output", "old.json/run.json", "--", "touch", "ran"], "no folder"),
        (["--output", "page.html", "--", "touch", "ran"], "names the result"),
    ],
)
def test_bad_input_is_refused_before_the_command_runs(refused, arguments, words):
    write("old.json", "{}")
    assert words in refused("watch", *arguments) and not Path("ran").exists()


def test_the_ranks_of_torchrun(watch, photos, monkeypatch):
    # torchrun would add -u, with which the stand-in starts a fresh interpreter.
    rank = write("rank.sh", f'#!/bin/sh\nshift\nexec {sys.executable} "$@"')
    rank.chmod(0o755)
    monkeypatch.setenv("PYTHON_EXEC", str(rank.absolute()))
    monkeypatch.setenv("BATCH_SIZE", "2")
    command = ["sh", SETUPS / "torchrun.sh", sys.executable, SETUPS / "with_torchrun.py", photos]
    found = watch(*command, options=["--batches", 2])
    assert [(one["rank"], one["batches"]) for one in found["loaders"]] == [(0, 2), (1, 2)]
    assert found["training"]["ranks_wait_for_each_other"] and found["slowest_rank"] == found["training"]["rank"]


@pytest.mark.xdist_group("slurm")
def test_the_ranks_of_srun_and_the_end_of_its_job(watch):
    need(os.environ.get("TRANSFORMS_BENCH_PRIVATE_SLURM"), "no private Slurm: run scripts/with-slurm scripts/test")
    found = watch("srun", "--ntasks", 2, "--overcommit", sys.executable, script(), options=["--batches", 3])
    assert [(one["rank"], one["batches"]) for one in found["loaders"]] == [(0, 3), (1, 3)]
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]), 30)


@pytest.mark.slow
def test_lightnings_check_before_training_is_no_training(watch, photos, monkeypatch):
    need_library("lightning")
    monkeypatch.setenv("BATCH_SIZE", "4")
    loaders = watch(sys.executable, SETUPS / "with_lightning.py", photos)["loaders"]
    assert [(one["trains"], one["samples"], one["findings"]) for one in loaders] == [(False, 16, []), (True, 12, [])]


@pytest.mark.parametrize(("slow", "kind"), [("transform", "tune"), ("getitem", "slow-line")])
def test_the_next_step_fits_what_costs_most(watch, slow, kind):
    text = script(transform="lambda n: time.sleep(0.01) or n" if slow == "transform" else "double").read_text()
    if slow == "getitem":
        write("train.py", text.replace("return self.transform", "time.sleep(0.01); return self.transform"))
    assert watch(sys.executable, "train.py")["answer"]["next"]["kind"] == kind


LOOPS = "cycled phases restarted prefetched wrapped own_feed queued python_step step_in_generator"


@pytest.mark.parametrize("case", [*(f"loops.py {name}" for name in LOOPS.split()), "ranks.py"])
@pytest.mark.slow
def test_the_share_is_that_of_the_scripts_own_clock(cases, case):
    """Other tests share the processors, so scripts/benchmarks/watch.py holds it to 3 points."""
    file, *arguments = case.split()
    out, _ = start("watch", "--output", "run.json", "--", sys.executable, cases / file, *arguments).communicate()
    found = transforms_bench.load("run.json").summary()["watched"]
    assert found["wait_share"] == pytest.approx(float(out), abs=0.1)
    assert found["most_gain"] == pytest.approx(1 / (1 - found["wait_share"]))
    assert {one["trains"] for one in found["loaders"]} == {"own_feed" not in case}
    if "wrapped" in case:
        assert found["training"]["outside"][0]["line"].endswith("time.sleep(0.06)")
    if "ranks" in case:
        assert {one["processors"] for one in found["loaders"]} == {usable_cpus() / 4}
