import csv
import io
import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from support import TINY, make_record, saved, start, warning_kinds, with_loader, write

import transforms_bench
from transforms_bench.api import Result
from transforms_bench.dispatch import summary_of
from transforms_bench.loader import EpochTimer
from transforms_bench.results.schema import Epoch
from transforms_bench.runtime.model.messages import Cut
from transforms_bench.runtime.variants.makers import collate_samples as collate

QUICK = [*TINY, "--batch-size", 2, "--epochs", 2, "--output", "run.json"]


@pytest.mark.parametrize("task", ["detection-ssdlite", "classification-eval", "segmentation"])
def test_each_kind_goes_through_real_workers(cli, task):
    arguments = ["--input-types", "Datapoint", "--workers", "0,2", "--format", "json"]
    rates = cli("loader", task, *QUICK, *arguments).benchmark["loader"]["rates"]
    assert [rate["workers"] for rate in rates] == [0, 2]
    benchmark = saved("run.json")
    # Two workers need four batches each, so the four samples come four times.
    assert benchmark.loader.samples == 16 and sorted(epoch.workers for epoch in benchmark.epochs) == [0, 0, 2, 2]
    for rate in rates:
        seconds = [epoch.seconds for epoch in benchmark.epochs if epoch.workers == rate["workers"]]
        assert rate["samples_per_second"] == pytest.approx(32 / sum(seconds)) and rate["peak_memory_mb"] > 50
    assert len(list(csv.DictReader(io.StringIO(cli("report", "run.json", "--format", "csv").out)))) == 4


@pytest.mark.parametrize(("method", "epochs"), [("spawn", 1), ("fork", 2)])
@pytest.mark.slow
def test_fresh_workers_run_lambdas_and_neighbours(forked, method, epochs):
    write(
        "code/helper.py",
        "import os\ndef log(image):\n print('chatter')\n open('calls', 'a').write(f'{os.getpid()} ')\n return image",
    )
    write("code/mine.py", "from helper import log\nvariants = {'a': [log, lambda image: image]}")
    options = ["--workers", 1, "--start-method", method, "--epochs", epochs]
    process = start("loader", "code/mine.py", *QUICK, *options, "--format", "json")
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert json.loads(out)["benchmarks"][0]["loader"]["start_method"] == method
    calls = Counter(map(int, Path("calls").read_text().split()))
    del calls[next(iter(calls))]  # The run's own process, which times the steps first.
    # Each timed epoch shares its one worker with its warm-up.
    assert list(calls.values()) == [8] * epochs


def test_a_variant_that_fails_in_a_worker(cli):
    write(
        "mine.py",
        """
        from torch.utils.data import get_worker_info
        variants = {"bad": [lambda image: 1 / 0 if get_worker_info() else image], "good": [lambda image: image]}
        """,
    )
    found = cli("loader", "mine.py", *QUICK, "--workers", 1, "--format", "json", status=3).benchmark
    assert "ZeroDivisionError" in found["failures"][0]["message"]
    assert [rate["variant"] for rate in found["loader"]["rates"]] == ["good"]


def test_its_options_are_keys_and_keywords_and_bind_a_resumed_run(cli, refused):
    write("mine.py", "variants = {'a': [lambda image: image]}")
    write("study.toml", 'task = "mine.py"\nworkers = [0]\nbatch-size = 3\nloader_rounds = 1\noutput = "run.json"')
    command = ["loader", "study.toml", *TINY, "--format", "json"]
    found = cli(*command).benchmark["loader"]
    assert (found["batch_size"], found["rounds"], [rate["workers"] for rate in found["rates"]]) == (3, 1, [0])
    assert "workers ([0] against [1])" in refused(*command, "--resume", "--workers", 1)
    assert "batch_size (3 against 2)" in refused(*command, "--resume", "--batch-size", 2)
    first = saved("run.json").epochs
    assert cli(*command, "--resume", "--epochs", 2).benchmark["loader"]["rounds"] == 2
    assert saved("run.json").epochs[:1] == first

    result = transforms_bench.loader({"a": [lambda image: image]}, num_samples=2, workers=0, batch_size=5, epochs=1)
    found = result.summary()["benchmarks"][0]["loader"]
    assert (found["batch_size"], found["rounds"]) == (5, 1)
    with pytest.raises(transforms_bench.InputError, match="option of loader"):
        transforms_bench.run("mine.py", workers=0)


def test_variants_in_memory_are_forked_where_forkserver_is_the_default(monkeypatch):
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: ["forkserver", "fork", "spawn"])
    result = transforms_bench.loader({"a": [lambda image: image]}, num_samples=2, workers=1, batch_size=1, epochs=1)
    found = result.summary()["benchmarks"][0]["loader"]
    assert found["start_method"] == "fork" and len(found["rates"]) == 1


def test_no_worker_is_forked_once_a_step_has_started_cuda(cli, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(EpochTimer, "_add_epoch", lambda _, planned: asked.append(planned.cell.setup.start_method))
    cli("loader", write("mine.py", "variants = {'a': [lambda image: image]}"), *QUICK, "--workers", 1)
    assert set(asked) == {saved("run.json").loader.start_method} == {"spawn"}


def test_collation():
    assert collate([(torch.zeros(3, 2),)] * 4)[0].shape == (4, 3, 2)
    assert type(collate([{"image": torch.zeros(3, 2), "bboxes": torch.zeros(1, 4)}] * 4)) is list
    for batch in ([(torch.zeros(3, 2), {"boxes": torch.zeros(1, 4)})] * 4, [(torch.zeros(n), n) for n in range(4)]):
        assert [(type(column), len(column)) for column in collate(batch)] == [(tuple, 4)] * 2


def report(target, workers=(1, 2)):
    seconds = dict(zip(workers, ([1, 1.5], [0.78125] * 2), strict=True))
    record = with_loader(make_record({"a": [8000] * 100}), seconds, target_rate=target)
    return summary_of(record).benchmarks[0].loader, Result(record).summary()


def test_rates_are_exact():
    (one, two) = report(None)[0].rates
    assert (one.samples_per_second, one.fastest_round, one.predicted, one.efficiency) == (80, 100, 100, 1)
    assert (two.samples_per_second, two.predicted, two.efficiency) == (128, 200, 0.8)


def test_workers_for_a_target_rate():
    for target, workers, is_estimate in ((100, 2, False), (1000, 16, True)):
        loader, summary = report(target)
        assert [(one.workers, one.estimate) for one in loader.workers_needed] == [(workers, is_estimate)]
        assert f" {workers} workers" in summary["answer"]["next"]["text"]


def test_more_workers_than_processors_are_warned_of():
    assert "oversubscribed" in set(warning_kinds(report(None, (1, 8))[1])) - set(warning_kinds(report(None)[1]))


def compared(before, after):
    """Two scripts' epochs of 100 samples, each given by its seconds and its other fields."""
    record = with_loader(make_record({"before": [1000] * 9, "after": [1000] * 9}), {1: []})
    record.benchmarks[0].epochs = [
        Epoch(variant, 1, seconds, samples=100, as_configured=True, **fields)
        for variant, epochs in enumerate([before, after])
        for seconds, fields in epochs
    ]
    (comparison,) = summary_of(record).benchmarks[0].loader.comparisons
    return round(comparison.ratio, 2), comparison.verdict


def test_scripts_are_compared_by_the_epochs_that_a_long_training_would_have():
    usual = [(2.0, {}), (2.02, {}), (1.98, {})]
    assert compared(usual, usual) == (1, "unclear")
    assert compared(usual, [(2.0, {"has_one_time_start": True}), (0.995, {}), (1.005, {})]) == (0.5, "faster")
    assert compared(usual, [(1.5, {"cut": Cut(1.0, 50, None)})] * 3) == (0.5, "unclear")
