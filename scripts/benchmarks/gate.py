"""--fail-on-regression between two interpreters: the same on both sides, then with ToDtype slower on one."""

import argparse
import sys
from statistics import fmean

from common import SSDLITE_V2, Finished, Targets, bench, main
from planted import patched_python


def gate(arguments: argparse.Namespace, share: float, seed: int, *more: object, released: bool = False) -> Finished:
    sides = (
        "--python",
        f"old={sys.executable}",
        "--python",
        f"new={patched_python('ToDtype', share) if share else sys.executable}",
    )
    options = "--coco", arguments.coco, "--seed", seed, "--fail-on-regression", *sides, *more
    run = bench(*SSDLITE_V2, *options, allowed=(0, 1, 3), checkout=arguments.release if released else None)
    rounds = run.benchmark().get("rounds", 8)
    print(
        f"  {'release' if released else 'now'}, {share:.0%}: {named(run)}, {rounds} rounds, {run.seconds:.0f} s",
        flush=True,
    )
    return run


def named(run: Finished) -> list[str]:
    return [entry["step"] for entry in run.benchmark()["changes"][0]["entries"] if entry["verdict"] == "slower"]


def tally(runs: list[Finished]) -> str:
    statuses, seconds = [run.status for run in runs], fmean([run.seconds for run in runs] or [0])
    return f"{statuses.count(1)} of {len(runs)} fail and {statuses.count(3)} are unsure, in {seconds:.0f} s"


def large_regression(arguments: argparse.Namespace, targets: Targets) -> None:
    pairs = [(gate(arguments, 0.3, seed), gate(arguments, 0.3, seed, "--rounds", 8)) for seed in range(arguments.timed)]
    chosen, fixed = map(list, zip(*pairs, strict=True))
    released = [gate(arguments, 0.3, 0, released=True)]
    ratio = sum(run.seconds for run in chosen) / sum(run.seconds for run in fixed)
    figure = f"30% slower: {tally(chosen)}, {ratio:.2f} of the time of --rounds 8; of the release's, {tally(released)}"
    targets.check(ratio <= 0.6 and all(run.status == 1 for run in chosen), figure, "0.6")


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    if arguments.timed:
        large_regression(arguments, targets)
    for share, expected in ((0.1, ["ToDtype"]), (0, [])):
        now, released = [], []
        for seed in range(arguments.runs):
            now.append(gate(arguments, share, seed))
            released += [gate(arguments, share, seed, released=True)] if seed < arguments.beside else []
        right = all(named(run) == expected and (run.status == 1) == bool(expected) for run in now)
        right &= sum(run.status == 3 for run in now) <= len(now) / 10
        figure = f"ToDtype {share:.0%} slower: {tally(now)}; of the release's, {tally(released)}"
        targets.check(
            right, figure, "all fail, on ToDtype alone" if share else "none fails, and at most a tenth are unsure"
        )


if __name__ == "__main__":
    main(measure, coco=None, release=None, runs=10, beside=2, timed=5)
