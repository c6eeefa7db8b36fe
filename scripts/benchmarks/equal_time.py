"""The A/A error of this checkout and of a release, taking turns, when each measures for the same time."""

import argparse
import math
import statistics

from common import SSDLITE_V2, Targets, bench, main


def root_mean_square(values: list[float]) -> float:
    return math.sqrt(statistics.fmean(value**2 for value in values))


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    # No run reaches this precision, so the budget ends each.
    options = ["--control", "--budget", arguments.seconds, "--precision", 1e-6, "--max-passes", 1000]
    found: dict[str | None, list[dict]] = {None: [], arguments.release: []}
    for seed in range(arguments.runs):
        for checkout in list(found)[:: -1 if seed % 2 else 1]:
            run = bench(*SSDLITE_V2, "--coco", arguments.coco, "--seed", seed, *options, checkout=checkout)
            found[checkout].append(run.benchmark())
    errors = {}
    for checkout, runs in found.items():
        twins = [run["control"] for run in runs]
        errors[checkout] = 100 * root_mean_square([twin["ratio"] - 1 for twin in twins])
        width = 100 * root_mean_square([(twin["high"] - twin["low"]) / 2 for twin in twins])
        count = statistics.fmean(run["measurements"] for run in runs)
        side = "the release" if checkout else "now"
        print(f"  {side}: error {errors[checkout]:.3f}%, intervals of +/-{width:.3f}%, {count:.0f} measurements")
    # Each error is uncertain by 1 / sqrt(2 * runs) of itself.
    ratio = errors[None] / errors[arguments.release]
    doubt = 2 / math.sqrt(arguments.runs)
    targets.check(ratio <= 1, f"the A/A error is {ratio:.2f} times the release's (+/-{doubt:.0%})", "no larger")


if __name__ == "__main__":
    main(measure, coco=None, release=None, runs=40, seconds=4.0)
