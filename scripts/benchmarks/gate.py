"""--fail-on-regression between two interpreters: the same on both sides, then with ToDtype slower on one."""

import argparse
import sys
from statistics import fmean

from common import SSDLITE_V2, Finished, Targets, bench, main
from planted import patched_python


def gate(arguments: argparse.Namespace, share: float, seed: int) -> Finished:
    sides = (
        "--python",
        f"old={sys.executable}",
        "--python",
        f"new={patched_python('ToDtype', share) if share else sys.executable}",
    )
    options = "--coco", arguments.coco, "--seed", seed, "--fail-on-regression", *sides
    run = bench(*SSDLITE_V2, *options, allowed=(0, 1, 3))
    rounds = run.benchmark().get("rounds", 8)
    print(
        f"  {share:.0%}: {named(run)}, {rounds} rounds, {run.seconds:.0f} s",
        flush=True,
    )
    return run


def named(run: Finished) -> list[str]:
    return [entry["step"] for entry in run.benchmark()["changes"][0]["entries"] if entry["verdict"] == "slower"]


def tally(runs: list[Finished]) -> str:
    statuses, seconds = [run.status for run in runs], fmean([run.seconds for run in runs] or [0])
    return f"{statuses.count(1)} of {len(runs)} fail and {statuses.count(3)} are unsure, in {seconds:.0f} s"


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    for share, expected in ((0.1, ["ToDtype"]), (0, [])):
        runs = [gate(arguments, share, seed) for seed in range(arguments.runs)]
        right = all(named(run) == expected and (run.status == 1) == bool(expected) for run in runs)
        right &= sum(run.status == 3 for run in runs) <= len(runs) / 10
        figure = f"ToDtype {share:.0%} slower: {tally(runs)}"
        targets.check(
            right, figure, "all fail, on ToDtype alone" if share else "none fails, and at most a tenth are unsure"
        )


if __name__ == "__main__":
    main(measure, coco=None, runs=10)
