"""A pipeline against its twin and a copy that is 5% slower: quiet, beside bursts, and on a saturated machine."""

import argparse
import contextlib
import itertools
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


BUSY = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


@contextlib.contextmanager
def neighbours(count: int, program: str = BURSTS) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", program, str(seed)]) for seed in range(count)]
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
    found: dict[str | None, list[Any]] = {None: [], arguments.release: []}
    for seed, checkout in itertools.product(range(arguments.runs), found):
        run = bench(*SSDLITE_V2, "--coco", arguments.coco, "--control", "--seed", seed, checkout=checkout)
        found[checkout].append(run.benchmark()["control"])
    scale = 100 * (run.benchmark()["dataset"]["num_samples"] / 1000) ** 0.5
    now, released = (
        scale * statistics.fmean((one["ratio"] - 1) ** 2 for one in side) ** 0.5 for side in found.values()
    )
    figure = f"{machine}: the A/A error at 1,000 samples is {now:.2f}%, and the release's {released:.2f}%"
    targets.check(now <= max(limit, released / 2), figure, f"{limit}%, or half the release's")
    alarms = sum(twin["verdict"] in ("faster", "slower") for twin in found[None])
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


def saturated(arguments: argparse.Namespace, targets: Targets) -> None:
    seconds: dict[str | None, list[float]] = {None: [0, 0], arguments.release: [0, 0]}
    for checkout in seconds:
        bench("cache", "detection-ssdlite", "--coco", arguments.coco, checkout=checkout)
    for _, busy, checkout in itertools.product(range(2), (False, True), seconds):
        with neighbours(4 * busy, BUSY):
            run = bench("detection-ssdlite", "--coco", arguments.coco, checkout=checkout)
        seconds[checkout][busy] += run.processor_seconds
    now, released = (busy / quiet for quiet, busy in seconds.values())
    figure = f"beside four busy processes: {now:.2f} times the quiet processor time, and the release {released:.2f}"
    targets.check(now <= 1.4, figure, "1.4")


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    for machine, busy, limit, detections in (("quiet", 0, 0.4, 1), ("bursts", 2, 0.6, 0.9)):
        with neighbours(busy):
            twins(arguments, targets, machine, limit)
            planted(arguments, targets, machine, detections * arguments.runs)
    saturated(arguments, targets)


if __name__ == "__main__":
    main(measure, coco=None, release=None, runs=10)
