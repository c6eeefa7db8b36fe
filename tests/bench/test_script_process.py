"""A script runs in a process of its own, and its own training DataLoader is measured."""

import csv
import io
import json
import os
import sys
from pathlib import Path

import pytest
from support import saved, start, write

import transforms_bench

pytestmark = pytest.mark.usefixtures("forked")
HEADER = """
import os, sys, threading, time, torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, get_worker_info

class Numbers(Dataset):
    def __init__(self, size=24):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return torch.tensor([float(index)])

def log(name, text=""):
    with open(name, "a") as file:
        print(text, file=file)
"""
JSON = ["--format", "json"]
ONE_EPOCH = ["loader", "--epochs", 1, "--output", "run.json", *JSON]


def script(body, name="train.py"):
    """Its body begins on line 16."""
    return write(name, HEADER + "\n" + write(name, body).read_text())


def lines_of(name):
    return Path(name).read_text().splitlines()


def kinds(benchmark):
    return {warning["kind"] for warning in benchmark["warnings"]}


def test_it_runs_as_it_would_without_us(cli, monkeypatch):
    write("site/sitecustomize.py", "import builtins\nbuiltins.FROM_SITE = 'ran'")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    script(
        """
        import signal, sqlite3
        assert (__name__, sys.argv, FROM_SITE) == ("__main__", ["train.py", "--a", "b"], "ran")
        assert threading.current_thread() is threading.main_thread() and not any("startup" in p for p in sys.path)
        signal.signal(signal.SIGUSR1, print)
        log("process", os.getpid())
        connection = sqlite3.connect(":memory:")
        Numbers.__getitem__ = lambda self, index: connection.execute("select ?", (index,)).fetchone()[0]
        list(DataLoader(Numbers(), 4))
        """
    )
    outcome = cli("--script", "train.py", *JSON, "--", "--a", "b")
    assert outcome.benchmark["dataset"]["num_samples"] == 24 and lines_of("process") != [str(os.getpid())]
    assert outcome.err.index("set-up really runs") < outcome.err.index("Waiting for train.py")


CHECKS_FIRST = """
validation, unused, training = DataLoader(Numbers(40), 2), DataLoader(range(9)), DataLoader(Numbers(), 8, num_workers=1)
with torch.inference_mode():
    for _ in zip(range(int(sys.argv[1])), validation):
        pass
for batch in training if sys.argv[2:] else []:
    log("trained")
"""


def test_the_training_loader_is_taken_and_the_others_are_listed(cli):
    script(CHECKS_FIRST)
    found = cli("--script", "train.py", "--output", "run.json", *JSON, "--", 4, "train").benchmark
    assert found["dataset"]["num_samples"] == 24 and "not-training-loader" not in kinds(found)
    (loaders,) = found["dataset"]["loaders"]
    seen = [(one["number"], one["length"], one["workers"]) for one in (loaders["taken"], *loaders["others"])]
    assert seen == [(2, 24, 1), (1, 40, 0), (3, 9, 0)]
    assert loaders["taken"]["line"].startswith("train.py, line 20: for batch in training")
    assert "train.py, line 20" in cli("report", "run.json").words
    assert "--nth-loader 3" in cli("report", "run.json", "--verbose").words
    first = cli("--script", "train.py", "--nth-loader", 1, *JSON, "--", 4, "train").benchmark
    assert first["dataset"]["num_samples"] == 40 and "not-training-loader" not in kinds(first)
    assert not Path("trained").exists()


@pytest.mark.parametrize(("arguments", "why"), [([5, "train"], "more batches than a check"), ([2], "script ended")])
def test_a_loader_without_gradients_is_taken_with_a_warning(cli, arguments, why):
    script(CHECKS_FIRST)
    found = cli(*ONE_EPOCH, "--workers", 1, "--script", "train.py", "--", *arguments).benchmark
    assert found["dataset"]["loaders"][0]["taken"]["length"] == 40 and len(found["loader"]["rates"]) == 2
    assert any("does not look like training's" in one["message"] and why in one["message"] for one in found["warnings"])
    profile = cli("profile", "--script", "train.py", "--num-samples", 1, "--", *arguments).words
    assert why in profile and "length 40" in profile


@pytest.mark.parametrize(
    "body",
    [
        "class Own(DataLoader):\n    def __iter__(self):\n        return self._get_iterator()\nlist(Own(Numbers()))",
        "class Mixin:\n    __iter__ = lambda _: iter([1])\nclass Own(Mixin, DataLoader): ...\nlist(Own(Numbers()))",
        "class Own(DataLoader):\n    def __iter__(self):\n        yield from super().__iter__()\n"
        "thread = threading.Thread(target=list, args=[Own(Numbers())])\nthread.start()\nthread.join()",
    ],
    ids=["own iterator", "from a mixin", "in a thread"],
)
def test_a_subclass_is_seen(cli, body):
    (loaders,) = cli("--script", script(body), *JSON).benchmark["dataset"]["loaders"]
    assert (loaders["taken"]["loader_class"], loaders["reason"], loaders["others"]) == ("Own", "trains", [])


def test_the_rate_as_configured_comes_first_and_a_count_that_fails_is_a_warning(cli):
    script(
        """
        import sqlite3
        def connect(_):
            get_worker_info().dataset.connection = sqlite3.connect(":memory:")
        Numbers.__getitem__ = lambda self, index: self.connection.execute("select ?", (index,)).fetchone()[0]
        list(DataLoader(Numbers(), 4, num_workers=2, worker_init_fn=connect))
        """
    )
    found = cli(*ONE_EPOCH, "--workers", "0,1", "--num-samples", 8, "--script", "train.py").benchmark
    assert [(rate["workers"], rate["as_configured"]) for rate in found["loader"]["rates"]] == [(2, True), (1, False)]
    assert [epoch.samples for epoch in saved("run.json").epochs] == [24, 24]
    assert any("no rate with 0 workers: AttributeError" in one["message"] for one in found["warnings"])
    rows = csv.DictReader(io.StringIO(cli("report", "run.json", "--format", "csv").out))
    assert [row["as_configured"] for row in rows] == ["True", "False"]
    assert "samples/s with 2 workers." in cli("report", "run.json", "--brief").words


def test_an_option_changes_only_the_other_rates_and_a_resumed_run_adds_to_each(cli):
    script("list(DataLoader(Numbers(), 4))")
    command = [*ONE_EPOCH, "--workers", 0, "--batch-size", 6, "--script", "train.py"]
    rates = cli(*command).benchmark["loader"]["rates"]
    assert [(rate["batch_size"], rate["as_configured"]) for rate in rates] == [(4, True), (6, False)]
    assert cli(*command, "--resume", "--epochs", 2).benchmark["loader"]["rounds"] == 2
    assert len(saved("run.json").epochs) == 4


def test_workers_inherit_nothing_that_we_fetched(cli):
    script(
        """
        class Lazy(IterableDataset):
            opened_in = None
            def __iter__(self):
                self.opened_in = self.opened_in or os.getpid()
                assert self.opened_in == os.getpid()
                yield from torch.zeros(3, 5, 3, 4, 4)
        list(DataLoader(Lazy(), None, num_workers=1))
        """
    )
    found = cli(*ONE_EPOCH, "--script", "train.py").benchmark
    assert [rate["workers"] for rate in found["loader"]["rates"]] == [1, 0, 2] and found["loader"]["batch_size"] == 5
    assert found["dataset"]["num_samples"] == 15


def test_the_rates_stand_where_the_steps_cannot_be_timed(cli):
    script(
        """
        main = os.getpid()
        Numbers.__getitem__ = lambda self, index: 1 / (os.getpid() - main)
        list(DataLoader(Numbers(), 4, num_workers=1))
        """
    )
    (rate,) = cli(*ONE_EPOCH, "--workers", 1, "--script", "train.py", status=3).benchmark["loader"]["rates"]
    assert rate["predicted"] is None and "steps were not timed" in cli("report", "run.json", "--format", "html").words


@pytest.mark.slow
def test_spawned_workers_run_neither_the_body_nor_the_exit_handlers():
    script(
        """
        import atexit, multiprocessing
        atexit.register(log, "at exit")
        def start(_):
            log("start method", multiprocessing.get_start_method())
        if __name__ == "__main__":
            log("body")
            list(DataLoader(Numbers(), 8, num_workers=1, worker_init_fn=start, multiprocessing_context="spawn"))
        """
    )
    out, err = start(*ONE_EPOCH, "--workers", 1, "--script", "train.py").communicate()
    assert json.loads(out)["benchmarks"][0]["loader"]["start_method"] == "spawn" and "Traceback" not in err
    assert lines_of("start method")[:2] == ["spawn"] * 2 and len(lines_of("body")) == 1 and not Path("at exit").exists()


@pytest.mark.parametrize(("dataset", "rates"), [("TensorDataset(torch.zeros(8))", 2), ("Numbers()", 1)])
def test_a_script_without_a_guard_is_not_run_again_in_spawned_workers(cli, dataset, rates):
    # Preloading saves each worker the seconds of importing torch.
    script(f"torch.multiprocessing.set_forkserver_preload(['torch'])\nlog('body')\nlist(DataLoader({dataset}, 4))")
    found = cli(*ONE_EPOCH, "--workers", 1, "--start-method", "forkserver", "--script", "train.py").benchmark
    assert len(lines_of("body")) == 1 and len(found["loader"]["rates"]) == rates
    assert ("if __name__" in str(found["warnings"])) == (rates == 1)


def test_two_scripts_are_two_variants_on_the_same_samples(cli):
    body = """
        log("starts", sys.argv[1])
        Numbers.__getitem__ = lambda self, index: log("{name}.asked", index) or torch.tensor([index])
        list(DataLoader(Numbers(), 4, {options}))
    """
    script(body.format(name="old", options="sampler=[5, 3, 9, 1]"), "old/train.py")
    script(
        body.format(name="new", options="num_workers=1, collate_fn=lambda batch: -torch.stack(batch)"), "new/train.py"
    )
    scripts = ["--script", "old/train.py", "--script", "new/train.py"]
    found = cli(*scripts, "--rounds", 2, *JSON, "--", "shared").benchmark
    assert set(lines_of("old.asked")) == set(lines_of("new.asked")) == {"5", "3", "9", "1"}
    assert lines_of("starts") == ["shared"] * 4 and found["rounds"] == 2 and found["judged_end_to_end"]
    (comparison,) = found["comparisons"]
    assert (comparison["variant"], comparison["baseline"]) == ("new/train.py", "old/train.py")
    assert comparison["outputs"] == "different" and "different-loading" in kinds(found)


def test_loader_compares_two_scripts_as_they_are_configured(cli):
    split = "part, _ = torch.utils.data.random_split(Numbers(), [16, 8])\n"
    script(split + "list(DataLoader(part, 4))", "before.py")
    script(split + "list(DataLoader(part, 8, num_workers=1))", "after.py")
    write("study.toml", 'script = ["before.py", "after.py"]\nrounds = 2\nworkers = [0]\nloader_rounds = 2')
    found = cli("loader", "study.toml", *JSON).benchmark
    assert found["outputs"] == "identical"
    loader = found["loader"]
    before, after = (rate for rate in loader["rates"] if rate["as_configured"])
    assert [(one["workers"], one["batch_size"]) for one in (before, after)] == [(0, 4), (1, 8)]
    (comparison,) = loader["comparisons"]
    assert comparison["ratio"] == pytest.approx(before["samples_per_second"] / after["samples_per_second"])


@pytest.mark.parametrize(
    ("command", "name"),
    [(["{python}", "-m", "train"], "train"), (["./launch"], "launch"), (["sh", "-c", "{python} train.py; :"], "sh")],
)
def test_a_command_is_anything_that_starts_python(cli, command, name):
    script("list(DataLoader(Numbers(), 4))")
    write("launch", f'#!/bin/sh\n{sys.executable} -c "import torch"\n{sys.executable} train.py\ntouch after').chmod(
        0o755
    )
    words = [word.format(python=sys.executable) for word in command]
    assert cli(*JSON, "--command", "--", *words).benchmark["variants"][0]["name"] == name
    assert not Path("after").exists()


def test_a_command_as_a_keyword_and_in_a_study(cli):
    code = "from torch.utils.data import DataLoader; list(DataLoader(range(6)))"
    assert len(transforms_bench.run(command=[sys.executable, "-c", code]).sample_ids()) == 6
    write("study.toml", f"command = {json.dumps(f'{sys.executable} -c {code!r}')}")
    assert cli("study.toml", *JSON).benchmark["dataset"]["num_samples"] == 6


def test_another_environment_needs_neither_this_package_nor_pycocotools(cli, forked_other_python):
    script(
        """
        import importlib.machinery
        assert not importlib.machinery.PathFinder.find_spec("transforms_bench")
        sys.modules["pycocotools"] = sys.modules["pycocotools.mask"] = None
        log("starts")
        list(DataLoader(Numbers(), 4, num_workers=1))
        """
    )
    other = ["--python", f"other={forked_other_python}"]
    found = json.loads(cli(*ONE_EPOCH, *other, "--command", "--", "python", "train.py").out)
    assert found["environment"]["torchvision"].startswith("0.21") and len(lines_of("starts")) == 1
    assert [rate["variant"] for rate in found["benchmarks"][0]["loader"]["rates"]] == ["train.py @ other"] * 3


def test_processes_that_a_script_starts_all_load_and_the_first_rank_is_timed(cli):
    script(
        """
        def work(rank):
            os.environ.update(RANK=str(rank), LOCAL_WORLD_SIZE="2")
            Numbers.__getitem__ = lambda self, index: log(f"rank {rank}") or index
            list(DataLoader(Numbers(8 + rank), 4))
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
        """
    )
    (loaders,) = cli(*ONE_EPOCH, "--workers", 0, "--script", "train.py").benchmark["dataset"]["loaders"]
    assert (loaders["rank"], loaders["processes"], loaders["taken"]["length"]) == (0, 2, 8)
    # The batches whose memory is measured, and an epoch.
    assert len(lines_of("rank 1")) == 2 * 9


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--command"], "after --"),
        (["--command", "--", "no-such-program"], "cannot run no-such-program"),
        (["--command", "--script", "train.py", "--", "x"], "Give one of them"),
        (["segmentation", "--command", "--", "python"], "measured alone"),
        (["--command", "--", "python", "-W", "ignore", "-uI", "train.py"], "Leave -I out"),
        (["--command", "--", "python3", "-E", "train.py"], "Leave -E out"),
        (["tune", "--script", "train.py", "--script", "train.py"], "one script at a time"),
        (["loader", "segmentation", "--python", "a=python"], "without --script, --command or --against"),
        (["--script", "train.py", "--output", "a.json", "--overwrite", "--", "--config=a.json"], "source file"),
        (["--script", "train.py", "--output", "train.py", "--overwrite"], "source file"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(refused, arguments, said):
    script("log('ran')"), write("a.json", "{}")
    assert said in refused(*arguments) and not Path("ran").exists() and Path("a.json").read_text() == "{}"


CHECK = "with torch.no_grad():\n    {}\n"
IN_THREAD = "thread = threading.Thread(target=next, args=[(batch for _ in 'a' for batch in DataLoader(Numbers(40)))])"


@pytest.mark.parametrize(
    "before",
    [
        CHECK.format("next(iter(DataLoader(Numbers(40))))")
        + "helper = torch.multiprocessing.get_context('fork').Process(target=int)\nhelper.start()\nhelper.join()\n",
        CHECK.format(f"{IN_THREAD}; thread.start(); thread.join()"),
    ],
    ids=["a forked helper ends", "a thread fetches ahead"],
)
def test_a_check_before_training_is_not_taken(cli, before):
    found = cli("--script", script(before + "list(DataLoader(Numbers()))"), *JSON).benchmark
    assert found["dataset"]["num_samples"] == 24


def test_a_script_that_fails_after_its_check_is_not_measured(refused):
    script(CHECK.format("next(iter(DataLoader(Numbers())))") + "sys.exit('no checkpoint')")
    assert "exited with 1" in refused("--script", "train.py")


def test_a_spawned_rank_counts_as_behind_its_scripts_guard(tmp_path):
    """Its program is `python -c`, and none of the script's top level is running."""
    guarded = write("guarded.py", "def work(): ...\nif __name__ == '__main__':\n    work()")
    check = "from transforms_bench.runtime.hook.stop import _is_behind_guard\nfound = _is_behind_guard(file)"
    scope = {"__name__": "__main__", "file": str(guarded)}
    exec(check, scope)
    assert scope["found"]
