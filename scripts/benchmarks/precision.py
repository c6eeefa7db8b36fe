"""How long the example of docs/pipelines.md measures until --precision 1 is reached."""

import argparse
import json
import math
import re
import statistics
import sys
from pathlib import Path

from common import Targets, execute, main

PAGE = Path(__file__).resolve().parents[2] / "docs/pipelines.md"
# Runs the command line, and prints the seconds from the start of measuring to the end of the report.
TIMED = """
import sys, time
from transforms_bench.cli.main import main

class Stamped:
    def __init__(self):
        self.start = None
    def write(self, text):
        self.start = self.start or (time.monotonic() if text.startswith("Measuring") else None)
    def __getattr__(self, name):
        return getattr(sys.__stderr__, name)

sys.stderr = stamped = Stamped()
main(sys.argv[1:])
print(time.monotonic() - stamped.start)
"""


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    Path("mine.py").write_text(re.search(r"^# mine.py\n(.*?)```", PAGE.read_text(), re.S | re.M)[1])
    seconds = []
    for seed in range(arguments.runs):
        options = "mine.py", "--coco", arguments.coco, "--precision", 1, "--seed", seed, "--format", "json"
        report, _, last = execute(sys.executable, "-c", TIMED, *options).output.strip().rpartition("\n")
        (benchmark,) = json.loads(report)["benchmarks"]
        missed = any(warning["kind"] == "precision-missed" for warning in benchmark["warnings"])
        seconds.append(math.inf if missed else float(last))
    median = statistics.median(seconds)
    within = f"{sum(one <= 5 for one in seconds)} of {arguments.runs} within 5 s"
    targets.check(median <= 5, f"settled in a median of {median:.1f} s, {within}", "5 s")


if __name__ == "__main__":
    main(measure, coco=None, runs=10)
