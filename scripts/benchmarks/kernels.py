"""All of `kernels`: for one build, and as a gate between two, with and without one transform made slower."""

import argparse
import sys
from collections import Counter

from common import Finished, Targets, bench, main
from planted import patched_python

# A different one in each run: from a few µs to many ms, and from one kind of input to all.
PLANTED = ("Resize", "RandomHorizontalFlip", "Normalize", "GaussianBlur", "ConvertBoundingBoxFormat")


def gate(arguments: argparse.Namespace, seed: int, planted: str | None) -> tuple[Finished, set[str]]:
    # The planting itself costs a few µs, so the old side has it too.
    old, new = (patched_python(planted, share) if planted else sys.executable for share in (0, 0.15))
    sides = "--python", f"old={old}", "--python", f"new={new}"
    options = "--coco", arguments.coco, "--seed", seed, "--fail-on-regression", "--format", "json"
    run = bench("kernels", *sides, *options, allowed=(0, 1, 3))
    entries = run.benchmark()["changes"][0]["entries"]
    named = {entry["transform"] for entry in entries if entry["verdict"] in ("slower", "faster")}
    own = [f"{entry['ratio']:.2f} {entry['verdict']}" for entry in entries if entry["transform"] == planted]
    verdicts = dict(Counter(entry["verdict"] for entry in entries))
    print(
        f"  {planted or 'the same'}: {named or ''} {verdicts}, {run.benchmark()['rounds']} rounds, {run.seconds:.0f} s",
        *own,
        sep="; ",
        flush=True,
    )
    return run, named


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    alone = bench("kernels", "--coco", arguments.coco, "--format", "json")
    targets.check(
        alone.seconds < 180, f"{len(alone.benchmark()['variants'])} cases in one build: {alone.seconds:.0f} s", "180 s"
    )
    same, slowed = [], []
    for seed, planted in enumerate(PLANTED[: arguments.runs]):
        slowed.append(gate(arguments, 2 * seed, planted))
        same.append(gate(arguments, 2 * seed + 1, None))
    failed = sum(run.status != 0 for run, _ in same)
    targets.check(not failed, f"the same interpreter: {failed} of {len(same)} fail", "none")
    right = sum(run.status == 1 and named == {planted} for (run, named), planted in zip(slowed, PLANTED, strict=False))
    targets.check(right == len(slowed), f"15% slower: {right} of {len(slowed)} fail, on that transform alone", "all")
    seconds = [run.seconds for run, _ in same + slowed]
    targets.check(max(seconds) < 600, f"a gate takes {min(seconds):.0f} to {max(seconds):.0f} s", "600 s")


if __name__ == "__main__":
    main(measure, coco=None, runs=5)
