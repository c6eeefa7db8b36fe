"""The engine with a fake clock, so that every figure is known."""

import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support import write

import transforms_bench
from transforms_bench.bench.schedule import Budget
from transforms_bench.runtime.runner import LocalRunner
from transforms_bench.runtime.timing.timer import Usage


class Machine:
    def __init__(self):
        self.now = self.lost = self.waits = 0

    def step(self, cost_us, name="step", lost_us=lambda: 0):
        def step(image):
            lost = lost_us() * 1000
            self.now += round((cost_us(image) if callable(cost_us) else cost_us) * 1000) + lost
            self.lost += lost
            return image

        step.__name__ = name
        return step


@pytest.fixture
def machine(monkeypatch):
    fake = Machine()
    parts = {"clock": lambda: fake.now, "usage": lambda: Usage(fake.now, fake.now - fake.lost, fake.waits)}
    monkeypatch.setattr("transforms_bench.runtime.runner.LocalRunner", partial(LocalRunner, **parts))
    return fake


@pytest.fixture
def run(tmp_path):
    """Runs on images whose widths are 1, 2, 3 and so on."""

    def run(variants, count=5, **options):
        (tmp_path / "images").mkdir(exist_ok=True)
        for width in range(1, count + 1):
            Image.new("RGB", (width, 4)).save(tmp_path / "images" / f"{width}.png")
        return transforms_bench.run(variants, images="images", progress=False, **{"audit_samples": 0, **options})

    return run


def benchmark(result):
    return result.summary()["benchmarks"][0]


def test_tables_and_matrix_are_exact(machine, run):
    rising, falling = (
        machine.step(lambda i: 100 * i.width, "rising"),
        machine.step(lambda i: 1000 // i.width, "falling"),
    )
    assert str(run({"two": [rising, falling], "one": [machine.step(350, "flat")]})).startswith(
        """\
############################################################
variants
############################################################
variant='two'

transform      min    25% quantile    median    75% quantile    max    mean
-----------  -----  --------------  --------  --------------  -----  ------
rising         100             200       300             400    500     300
falling        200             250       333             500   1000     457
-----------  -----  --------------  --------  --------------  -----  ------
Total          633             650       700             700   1100     757

Results computed for 5 samples and reported in µs
------------------------------------------------------------
variant='one'

transform      min    25% quantile    median    75% quantile    max    mean
-----------  -----  --------------  --------  --------------  -----  ------
flat           350             350       350             350    350     350
-----------  -----  --------------  --------  --------------  -----  ------
Total          350             350       350             350    350     350

Results computed for 5 samples and reported in µs
------------------------------------------------------------
Summary

            [a]    [b]
--------  -----  -----
two  [a]   1.00   2.00
one  [b]   0.50   1.00

Slowdown computed as row / column
"""
    )


def test_variants_share_each_sample_and_its_draws_in_a_balanced_order(machine, run):
    calls = []

    def spy(name, image):
        calls.append((name, image.width, float(torch.rand(1)), np.random.rand(), random.random()))
        return image

    run({name: [partial(spy, name)] for name in "abc"}, count=12)
    warm_up, timed = calls[:15], calls[15:]
    turns = [timed[start : start + 3] for start in range(0, len(timed), 3)]
    assert len(warm_up) == 15 and len(turns) == 12
    assert all(len({call[1:] for call in turn}) == 1 for turn in turns)
    assert len({turn[0][2:] for turn in turns}) == 12
    assert Counter(turn[0][0] for turn in turns) == {"a": 4, "b": 4, "c": 4}


def test_a_disturbed_sample_is_measured_again(machine, run):
    losses = iter([0] * 7 + [9000])
    found = benchmark(run({"a": [machine.step(100, lost_us=lambda: next(losses, 0))], "b": [machine.step(100)]}))
    assert (found["remeasured"], found["disturbed"], found["variants"][0]["total"]["max"]) == (1, 0, 100)
    assert "busy-machine" not in [warning["kind"] for warning in found["warnings"]]


def test_measuring_again_is_bounded_and_nothing_is_dropped(machine, run):
    calls = []
    found = benchmark(run({"a": [machine.step(100, lost_us=lambda: calls.append(1) or 5000)]}))
    assert len(calls) == 5 + 5 * 4
    assert (found["dataset"]["num_samples"], found["disturbed"]) == (5, 5)
    assert "busy-machine" in [warning["kind"] for warning in found["warnings"]]


def test_a_slow_or_sleeping_step_is_not_disturbed(machine, run):
    def sleep():
        machine.waits += 1
        return 50_000

    slow = machine.step(lambda image: 1e6 if image.width == 3 else 10)
    found = benchmark(run({"slow": [slow], "sleeps": [machine.step(0, lost_us=sleep)]}))
    assert found["remeasured"] == 0
    assert [variant["total"]["max"] for variant in found["variants"]] == [1e6, 50_000]
    assert found["slowest"][0]["sample_id"] == "3.png"


def test_the_control_is_a_hidden_twin_of_the_baseline(machine, run):
    result = run({"a": [machine.step(100)], "b": [machine.step(300)]}, control=True, baseline="b")
    found = benchmark(result)
    assert found["control"] == {"ratio": 1, "low": 1, "high": 1, "verdict": "same"}
    assert [(one["variant"], one["baseline"], one["verdict"]) for one in found["comparisons"]] == [("a", "b", "faster")]
    assert "control" not in result.report("csv") and list(result.times()) == ["a", "b"]


def test_precision_adds_passes_with_fresh_seeds_until_it_is_reached(machine, run):
    noisy = machine.step(lambda _: 100 + 40 * random.random())
    found = benchmark(run({"a": [machine.step(120)], "b": [noisy]}, count=30, precision=2))
    (comparison,) = found["comparisons"]
    assert 1 < found["passes"] < 10 and found["dataset"]["num_samples"] == 30
    assert (comparison["high"] - comparison["low"]) / 2 / comparison["ratio"] <= 0.02


def test_passes_over_one_image_are_not_independent_samples(machine, run):
    variants = {"a": [machine.step(100)], "b": [machine.step(lambda image: 20 * image.width)]}
    once, often = (benchmark(run(variants, count=10, precision=1, max_passes=passes)) for passes in (1, 4))
    assert often["passes"] == 4 and "precision-missed" in [warning["kind"] for warning in often["warnings"]]
    assert often["comparisons"][0]["low"] == pytest.approx(once["comparisons"][0]["low"])


def test_a_sample_has_the_same_draws_in_any_shard(machine, monkeypatch):
    monkeypatch.setattr(random, "step", machine.step(lambda _: random.randrange(10**6)), raising=False)
    write("mine.py", "import random\nvariants = {'a': [random.step]}")

    def draws(**options):
        result = transforms_bench.run("mine.py", num_samples=7, **options)
        return list(zip(result.sample_ids(), result.times()["a"]["Total"], strict=True))

    assert sorted(pair for index in range(3) for pair in draws(shard=f"{index}/3")) == sorted(draws())


def test_a_sweep_shows_how_cost_grows(machine, run):
    variants = {"a": [machine.step(lambda image: image.width * image.height)]}
    result = run(variants, sweep={"image_size": [10, 20, 40]}, audit_samples=2)
    assert not benchmark(result)["outputs_compared"]
    (sweep,) = benchmark(result)["sweeps"]
    assert [point["ratio"] for point in sweep["points"]] == [1, 4, 16]
    assert sweep["exponent"] == pytest.approx(1)


def test_the_control_does_not_favour_the_baseline(machine, run):
    last = [None]

    def faster_when_warm(name):
        def cost(_):
            warm, last[0] = last[0] == name, name
            return 80 if warm else 100

        return [machine.step(cost)]

    found = benchmark(run({name: faster_when_warm(name) for name in "ab"}, count=200, control=True))
    assert found["comparisons"][0]["ratio"] == pytest.approx(1, abs=0.02)


def test_a_failure_is_not_repeated_for_the_twin(machine, run):
    found = benchmark(run({"bad": [lambda _: 1 / 0], "good": [machine.step(1)]}, control=True))
    assert [failure["variant"] for failure in found["failures"]] == ["bad"] and found["control"]["ratio"] == 1


def test_a_budget_gives_a_complete_result_and_is_shared_by_the_tasks(machine, monkeypatch, cli):
    monkeypatch.setattr("transforms_bench.bench.run.Budget", partial(Budget, clock=lambda: machine.now / 1e9))
    monkeypatch.setattr(random, "step", machine.step(1e6), raising=False)
    files = [write(f"{name}.py", "import random\nvariants = {'a': [random.step]}") for name in "xy"]
    cli(*files, *["--budget", "40", "--num-samples", "50", "--output", "run.json"])
    summary = transforms_bench.load("run.json").summary()
    assert (
        machine.now == 40e9
        and not summary["partial"]
        and [one["ended_by"] for one in summary["benchmarks"]] == ["budget"] * 2
    )
    found = [(one["ended_by"], one["audited_samples"], one["measurements"]) for one in summary["benchmarks"]]
    assert found == [("budget", 5, 15)] * 2


def test_a_dataset_that_stops_before_its_first_batch_is_still_collated(machine, monkeypatch):
    monkeypatch.setattr("transforms_bench.bench.run.Budget", partial(Budget, clock=lambda: machine.now / 1e9))

    class Slow(torch.utils.data.Dataset):
        __len__, __getitem__ = lambda _: 100, lambda _, index: machine.step(1e6)(index)

    loader = torch.utils.data.DataLoader(Slow(), 64, collate_fn=machine.step(8000))
    found = benchmark(transforms_bench.run(loader, budget=12, audit_samples=0, progress=False))
    assert (found["measurements"], found["variants"][0]["stages"]["collate"]) == (10, 800)


def test_a_ratio_that_drifts_is_told_of(machine, run):
    def kinds(cost):
        found = benchmark(run({"a": [machine.step(1000)], "b": [machine.step(cost)]}, count=150))
        return [warning["kind"] for warning in found["warnings"]]

    assert kinds(lambda _: 1000 + 100 * random.random()) == []
    start = machine.now
    assert kinds(lambda _: 1000 + 100 * (machine.now - start > 2e8)) == ["drift"]
