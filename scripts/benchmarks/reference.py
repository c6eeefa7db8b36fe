"""detection-ssdlite's ratios to `Tensor, v2` on real COCO against the expected ones; and on synthetic data."""

import argparse
from collections import defaultdict
from statistics import mean

from common import Targets, bench, main

MASKS = "Tensor, v2 [boxes,masks,labels]"
# By the mean, as measured without this harness on 178 COCO images with torchvision 0.29.1.
EXPECTED = {"Tensor, v1": 1.95, "PIL, v2": 1.01, "Datapoint, v2": 1.02, MASKS: 1.73, "like for like": 0.95}

Ratios = dict[str, list[tuple[float, float]]]


def ratios(seeds: int, *arguments: str) -> Ratios:
    """For each variant and seed, by the median and by the mean."""
    found: Ratios = defaultdict(list)
    for seed in range(seeds):
        variants = bench("detection-ssdlite", *arguments, "--seed", seed, "--format", "json").benchmark()["variants"]
        totals = {variant["name"].removesuffix(" [default]"): variant["total"] for variant in variants}
        for name, total in totals.items():
            found[name].append(tuple(total[key] / totals["Tensor, v2"][key] for key in ("median", "mean")))
    return found


def averages(pairs: list[tuple[float, float]]) -> list[float]:
    return [mean(column) for column in zip(*pairs, strict=True)]


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    coco, tensor = ["--coco", arguments.coco], ["--input-types", "Tensor"]
    real = ratios(arguments.seeds, *coco, "--target-keys", "default", "--target-keys", "boxes,masks,labels")
    real["like for like"] = ratios(arguments.seeds, *coco, *tensor, "--like-for-like")["Tensor, v1"]
    for name, expected in EXPECTED.items():
        by_median, by_mean = averages(real[name])
        seeds = ", ".join(f"{pair[1]:.2f}" for pair in real[name])
        figure = f"{name}: {by_median:.2f} by the median, {by_mean:.2f} by the mean ({seeds})"
        targets.check(abs(by_mean / expected - 1) <= 0.1, figure, f"{expected} by the mean, within 10%")
    synthetic = averages(ratios(arguments.seeds, "--synthetic", *tensor)["Tensor, v1"])
    for kind, made, wanted in zip(("median", "mean"), synthetic, averages(real["Tensor, v1"]), strict=True):
        figure = f"synthetic Tensor, v1 by the {kind}: {made:.2f}, {made / wanted - 1:+.1%} from real"
        targets.check(abs(made / wanted - 1) <= 0.15, figure, "within 15%")


if __name__ == "__main__":
    main(measure, coco=None, seeds=6)
