"""A pipeline against its twin and against a copy that is 5% slower, on a quiet machine and on a busy one."""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import torch
from common import Targets, bench, main
from planted import slowed
from torchvision.transforms import v2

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


def summary(variants: dict[str, Any], seed: int, **options: Any) -> dict[str, Any]:
    options |= {"kind": "detection", "samples": "drawn.samples", "seed": seed, "audit_samples": 0}
    return transforms_bench.run(variants, progress=False, **options).summary()["benchmarks"][0]


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    bench("cache", "detection-ssdlite", "--num-samples", arguments.samples, "--output", "drawn.samples")
    steps = [v2.PILToTensor(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    steps.append(v2.SanitizeBoundingBoxes())
    # The wrap step is put first by the harness, so the others are slowed a little more to make up for it.
    alone = summary({"plain": steps}, 0, num_samples=100)["variants"][0]
    share = 0.05 * alone["total"]["mean"] / (alone["total"]["mean"] - alone["steps"][0]["mean"])
    variants = {"plain": steps, "planted": [slowed(step, share) for step in steps]}
    runs = arguments.runs
    for machine, busy, tolerance, detections in (("quiet", 0, 0.01, runs), ("busy", 2, 0.02, 0.9 * runs)):
        twins, planted, in_turn = [], [], []
        with neighbours(busy):
            for seed in range(runs):
                found = summary(variants, seed, control=True)
                twins.append(found["control"]), planted.append(found["comparisons"][0])
                first, second = (summary({"plain": steps}, seed)["variants"][0]["total"]["mean"] for _ in range(2))
                in_turn.append(second / first)
                print(
                    f"{machine} {seed}: twin {twins[-1]['ratio']:.4f} {twins[-1]['verdict']}, "
                    f"planted {planted[-1]['ratio']:.4f} {planted[-1]['verdict']}, "
                    f"one after the other {in_turn[-1]:.3f}, {found['remeasured']} measured again",
                    flush=True,
                )
        for method, ratios in (("one after the other", in_turn), ("interleaved", [twin["ratio"] for twin in twins])):
            close = sum(abs(ratio - 1) <= tolerance for ratio in ratios)
            span = f"{min(ratios):.3f} to {max(ratios):.3f}"
            figure = f"{machine}, {method}: A/A {span}, {close} of {runs} within {tolerance:.0%}"
            if method == "interleaved":
                targets.check(close >= 0.9 * runs, figure, "9 of 10")
            else:
                print(f"       {figure}")
        alarms = sum(twin["verdict"] in ("faster", "slower") for twin in twins)
        targets.check(not alarms, f"{machine}: the twin is called faster or slower {alarms} times", "never")
        caught = sum(comparison["verdict"] == "slower" for comparison in planted)
        targets.check(caught >= detections, f"{machine}: 5% is called slower in {caught} of {runs}", f"{detections:g}")


if __name__ == "__main__":
    main(measure, runs=10, samples=1000)
