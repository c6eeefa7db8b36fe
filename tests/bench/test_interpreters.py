"""--python, with real worker processes."""

import json
import shlex
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import TINY, gated_pipeline, saved, saved_ids, start, wait_until, write

QUICK = [*TINY, "--rounds", 2, "--format", "json", "--output", "run.json"]


def wrapper(name, *lines):
    script = write(name, "\n".join(["#!/bin/sh", *lines, f'exec {shlex.quote(sys.executable)} "$@"']))
    script.chmod(0o755)
    return script.absolute()


def sides(*lines):
    return ["--python", f"old={sys.executable}", "--python", f"new={wrapper('new side.sh', *lines)}"]


@pytest.mark.slow
def test_builds_are_compared_step_by_step_with_their_outputs(cli, monkeypatch):
    monkeypatch.setenv("FROM_USER", "yes")
    write(
        "mine.py",
        """
        import os
        from torchvision.transforms import v2
        assert os.environ["FROM_USER"] == "yes"
        open("processes", "a").write(f"{os.getpid()}\\n")
        def chatter(image):
            os.write(1, b"\\x00 not a message\\n")
            return image
        variants = {"a": [v2.ToImage(), chatter] + [v2.functional.invert] * ("NEW" in os.environ)}
        """,
    )
    outcome = cli("mine.py", *QUICK, *sides("echo hello", "export NEW=1 MALLOC_ARENA_MAX=1"))
    (changes,), (finding,) = outcome.benchmark["changes"], outcome.benchmark["findings"]
    named = {entry["step"]: entry["transform"] for entry in changes["entries"]}
    assert named == {"ToImage": "ToImage", "chatter": "chatter", "Total": None}
    assert changes["unmatched"] == [{"variant": "a", "step": "invert", "only_in": "new"}]
    assert (finding["kind"], finding["variants"], finding["across_builds"]) == ("different-pixels", ["a @ new"], True)
    processes = set(map(int, Path("processes").read_text().split()))
    assert len(processes) == 4 and not any(map(psutil.pid_exists, processes))
    assert [row.round for row in saved("run.json").rows] == [0, 0, 1, 1]
    words = cli("report", "run.json").words
    assert "allocator default MALLOC_ARENA_MAX=1" in words and outcome.answer["next"]["kind"] == "different-pixels"
    picked = cli("compare", "run.json", "run.json", "--old-build", "old", "--new-build", "new", "--format", "json")
    assert [(one["variant"], one["outputs"]) for one in picked.benchmark["comparisons"]] == [("a @ new", "different")]


@pytest.mark.usefixtures("forked")
def test_a_worker_that_dies_once_loses_nothing(cli):
    write(
        "mine.py",
        """
        import itertools, os
        calls = itertools.count()
        def step(image):
            if "NEW" in os.environ and next(calls) == 9 and not os.path.exists("died"):
                open("died", "w").close()
                os._exit(9)
            return image
        variants = {"a": [step]}
        """,
    )
    found = cli("mine.py", *QUICK, *sides("export NEW=1")).benchmark
    assert sorted(saved_ids("run.json")) == [1, 2, 3, 4]
    assert any("ended with status 9" in warning["message"] for warning in found["warnings"])


@pytest.mark.parametrize(
    ("fault", "said"),
    [("os.abort()", "Aborted"), ("signal.pthread_sigmask(0, [signal.SIGALRM]), time.sleep(600)", "--time-limit")],
)
@pytest.mark.usefixtures("forked")
@pytest.mark.slow
def test_a_variant_that_kills_or_hangs_its_worker_is_given_up(cli, fault, said):
    write(
        "mine.py",
        f"import os, signal, time\nvariants = {{'bad': [lambda _: ({fault})], 'good': [lambda image: image]}}",
    )
    found = cli("mine.py", *QUICK, "--python", f"only={sys.executable}", "--time-limit", 1, status=3).benchmark
    assert [failure["variant"] for failure in found["failures"]] == ["bad @ only"]
    assert said in found["failures"][0]["message"] and len(saved_ids("run.json")) == 4


@pytest.mark.slow
def test_a_suspended_job_gives_no_variant_up(forked):
    gated_pipeline(), write("hold", "")
    options = ["--num-samples", 8, "--audit-samples", 0, "--rounds", 2, "--time-limit", 1, "--output", "run.json"]
    process = start("gated.py", *options, "--python", f"only={sys.executable}")
    wait_until(Path("waiting").exists)
    program = forked.process_of(process.pid)
    (client,) = program.children(recursive=True)
    job = [program, forked.process_of(client.pid)]
    for one in job:
        one.suspend()
    time.sleep(4.2)
    Path("hold").unlink()
    for one in job:
        one.resume()
    assert process.communicate() and process.returncode == 0 and len(saved_ids("run.json")) == 8


def test_no_worker_outlives_a_killed_run(forked):
    write("mine.py", "import pathlib\nvariants = {'a': [lambda _: (pathlib.Path('busy').touch(), sum(range(10**13)))]}")
    process = start("mine.py", *QUICK, *sides())
    wait_until(Path("busy").exists)
    program = forked.process_of(process.pid)
    clients = program.children(recursive=True)
    workers = [forked.process_of(client.pid) for client in clients]
    program.kill()
    process.communicate()

    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(workers) == 2
    wait_until(lambda: not any(map(alive, workers)), 30)


def test_unfit_interpreters_are_refused(refused):
    def message(path):
        return refused("classification-eval", *TINY, "--python", f"x={path}")

    assert "no interpreter at absent" in message("absent")
    assert "status 7; its last output: broken" in message(wrapper("broken.sh", "echo broken; exit 7"))
    write("old/torch.py", ""), write("old/torchvision.py", "__version__ = '0.17.2'")
    assert "torchvision 0.17.2" in message(wrapper("old.sh", "export PYTHONPATH=old"))
    write("bare/torch.py", "raise ImportError('none here')")
    assert "cannot import torch" in message(wrapper("bare.sh", "export PYTHONPATH=bare"))


def test_another_torchvision_runs_every_kind_of_task(cli, forked_other_python, forked):
    tasks = ["detection-ssdlite", "detection-lsj", "classification-complex", "segmentation"]
    builds = "--python", f"old={forked_other_python}", "--python", f"new={forked.folder}"
    summary = json.loads(cli(*tasks, *QUICK, *builds).out)
    assert summary["interpreters"]["old"]["torchvision"] != summary["interpreters"]["new"]["torchvision"]
    assert all(len(benchmark["comparisons"]) == 5 for benchmark in summary["benchmarks"])


def test_no_package_leaks_into_another_environment(refused, other_python):
    write("mine.py", "import msgspec")
    assert "No module named 'msgspec'" in refused("mine.py", *TINY, "--python", f"old={other_python}")


@pytest.mark.usefixtures("forked")
def test_a_neighbour_that_hides_the_builds_own_module_is_named(cli):
    write("installed/mylib.py", ""), write("code/mylib.py", ""), write("code/helper.py", "")
    write("code/mine.py", "import helper, mylib\nvariants = {'a': [lambda image: image]}")
    side = wrapper("side.sh", f"export PYTHONPATH={Path('installed').absolute()}")
    found = cli("code/mine.py", *QUICK, "--num-samples", 1, "--python", f"new={side}").benchmark
    (message,) = (warning["message"] for warning in found["warnings"] if warning["kind"] == "shadowed-module")
    assert (
        f"mylib from {Path('code/mylib.py').absolute()}, not the installed {Path('installed/mylib.py').absolute()}"
        in message
    )


def test_windows_is_told_that_it_has_no_other_interpreters(refused, monkeypatch):
    monkeypatch.setattr("transforms_bench.bench.workers.sys", SimpleNamespace(platform="win32"))
    assert "does not work on Windows" in refused("detection-hflip", *TINY, "--python", "old=envs/old")
