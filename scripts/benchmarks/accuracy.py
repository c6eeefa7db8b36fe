"""A pipeline against its twin and a copy that is 5% slower, on a quiet machine and beside bursts of work."""

import argparse
import contextlib
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from common import SSDLITE_V2, Targets, bench, main
from planted import slowed, ssdlite_steps

import transforms_bench

BURSTS = """
import os, random, sys, time

rng, parent = random.Random(sys.argv[1]), os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + rng.uniform(0.2, 3)
    while time.monotonic() < end:
        bytes(4_000_000).count(1)
    time.sleep(rng.uniform(0.2, 3))
"""


@contextlib.contextmanager
def neighbours(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", BURSTS, str(seed)]) for seed in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def summary(variants: dict[str, Any], **options: Any) -> dict[str, Any]:
    options |= {"kind": "detection", "audit_samples": 0}
    return transforms_bench.run(variants, progress=False, **options).summary()["benchmarks"][0]


def twins(arguments: argparse.Namespace, targets: Targets, machine: str, limit: float) -> None:
    options = *SSDLITE_V2, "--coco", arguments.coco, "--control"
    runs = [bench(*options, "--seed", seed).benchmark() for seed in range(arguments.runs)]
    scale = 100 * (runs[0]["dataset"]["num_samples"] / 1000) ** 0.5
    error = scale * statistics.fmean((run["control"]["ratio"] - 1) ** 2 for run in runs) ** 0.5
    targets.check(error <= limit, f"{machine}: the A/A error at 1,000 samples is {error:.2f}%", f"{limit}%")
    alarms = sum(run["control"]["verdict"] in ("faster", "slower") for run in runs)
    targets.check(not alarms, f"{machine}: the twin is called faster or slower {alarms} times", "never")


def planted(arguments: argparse.Namespace, targets: Targets, machine: str, detections: float) -> None:
    steps, data = ssdlite_steps(), {"coco": arguments.coco}
    # The wrap step is put first by the harness, so the others are slowed a little more to make up for it.
    alone = summary({"plain": steps}, **data)["variants"][0]
    share = 0.05 * alone["total"]["mean"] / (alone["total"]["mean"] - alone["steps"][0]["mean"])
    variants = {"plain": steps, "planted": [slowed(step, share) for step in steps]}
    found = [summary(variants, seed=seed, **data)["comparisons"][0] for seed in range(arguments.runs)]
    caught, mean = sum(one["verdict"] == "slower" for one in found), statistics.fmean(one["ratio"] for one in found)
    figure = f"{machine}: 5% is called slower in {caught} of {arguments.runs}, and reads {mean:.3f}"
    targets.check(caught >= detections, figure, f"{detections:g}")


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    for machine, busy, limit, detections in (("quiet", 0, 0.4, 1), ("bursts", 2, 0.6, 0.9)):
        with neighbours(busy):
            twins(arguments, targets, machine, limit)
            planted(arguments, targets, machine, detections * arguments.runs)


if __name__ == "__main__":
    main(measure, coco=None, runs=10)
