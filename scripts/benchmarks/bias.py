"""Whether an uneven change, planted in real steps, reads as large as it is."""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from common import Targets, main
from planted import ssdlite_steps

import transforms_bench

# From a sample's own generator, the milliseconds that are added to it.
CHANGES: dict[str, Callable[[random.Random], float]] = {
    "1 ms on 1 sample in 10": lambda rng: 1.0 if rng.random() < 0.1 else 0.0,
    "extra work with a heavy tail": lambda rng: 0.1 * rng.lognormvariate(0, 1),
}


class Planted:
    """Spins for a time that follows from the sample's seed, and keeps that time for each seed."""

    def __init__(self, change: Callable[[random.Random], float]) -> None:
        self._change = change
        self.added_us: dict[float, float] = {}

    def __call__(self, *sample: Any) -> Any:
        # The harness seeds this generator for each sample, and the other steps draw from torch's.
        key = random.random()
        self.added_us[key] = 1000 * self._change(random.Random(key))
        # Only now, so that both variants pay for the draw above.
        end = time.perf_counter_ns() + 1000 * self.added_us[key]
        while time.perf_counter_ns() < end:
            pass
        return sample


def bias(change: Callable[[random.Random], float], coco: str, seed: int) -> float:
    """The ratio that the run reports, less the one that the planted times make."""
    planted = Planted(change)
    steps = [step for step in ssdlite_steps() if type(step).__name__ != "RandomIoUCrop"]
    variants = {"plain": [*steps, Planted(lambda _: 0)], "planted": [*steps, planted]}
    options = {"coco": coco, "seed": seed, "precision": 1e-9, "max_passes": 10, "audit_samples": 0}
    found = transforms_bench.run(variants, kind="detection", progress=False, **options).summary()["benchmarks"][0]
    assert len(planted.added_us) == found["measurements"]
    true = 1 + statistics.fmean(planted.added_us.values()) / found["variants"][0]["total"]["mean"]
    return found["comparisons"][0]["ratio"] / true - 1


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    for name, change in CHANGES.items():
        errors = [100 * bias(change, arguments.coco, seed) for seed in range(arguments.runs)]
        mean = statistics.fmean(errors)
        doubt = 2 * statistics.stdev(errors) / math.sqrt(len(errors))
        targets.check(abs(mean) <= 0.3, f"{name}: a bias of {mean:+.2f}% (+/-{doubt:.2f})", "0.3%")


if __name__ == "__main__":
    main(measure, coco=None, runs=10)
