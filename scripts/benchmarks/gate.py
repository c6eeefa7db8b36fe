"""--fail-on-regression between two interpreters: the same on both sides, then with ToDtype 10% slower on one."""

import argparse
import shlex
import sys
from pathlib import Path

from common import Targets, bench, main

# A stand-in for a patched build. It runs the worker that it is given.
PATCHED = f"""
import runpy, sys
from torchvision.transforms import v2

slowed = runpy.run_path({str(Path(__file__).resolve().with_name("planted.py"))!r})["slowed"]
v2.ToDtype.__call__ = slowed(v2.ToDtype.__call__, 0.1)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    wrapper = Path("patched.sh").absolute()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", PATCHED])} "$@"\n')
    wrapper.chmod(0o755)
    bench("cache", "detection-ssdlite", "--num-samples", arguments.samples, "--output", "drawn.samples")
    study = ["detection-ssdlite", "--samples", "drawn.samples", "--input-types", "Tensor", "--api-versions", "v2"]
    study += ["--fail-on-regression", "--format", "json", "--python", f"old={sys.executable}"]
    for case, other, expected in (
        ("the same interpreter", sys.executable, []),
        ("ToDtype 10% slower", wrapper, ["ToDtype"]),
    ):
        failed = right = 0
        for seed in range(arguments.runs):
            run = bench(*study, "--python", f"new={other}", "--seed", seed, allowed=(0, 1))
            entries = run.benchmark()["changes"][0]["entries"]
            named = [entry["step"] for entry in entries if entry["verdict"] == "slower"]
            failed, right = failed + run.status, right + (named == expected and run.status == len(expected))
            step = next(entry for entry in entries if entry["step"] == "ToDtype")
            interval = f"{step['ratio']:.3f} ({step['low']:.3f} to {step['high']:.3f})"
            print(
                f"{case} {seed}: exit {run.status}, named {named}, ToDtype {interval}, {run.seconds:.0f} s", flush=True
            )
        figure = f"{case}: {failed} of {arguments.runs} gates failed; {right} named just the right steps"
        targets.check(right == arguments.runs, figure, "all fail, on ToDtype" if expected else "none fails")


if __name__ == "__main__":
    main(measure, runs=10, samples=1000)
