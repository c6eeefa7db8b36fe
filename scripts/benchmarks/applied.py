"""Does each gain that `tune` tells of a script come with a file, and show in `watch --apply`?

It tunes the real set-ups and the small scripts in --cases, and then watches each train with and without the file, in
turns. Ultralytics must be installed beside the `libraries` extra.
"""

import json
import re
import statistics
import sys
from pathlib import Path

from common import bench, main
from setups import real_setups

CASES = ["tune_late_setting", "tune_no_guard", "tune_two_transforms"]
TOLERANCE = 0.1


def watched_rate(command, *options):
    bench("watch", *options, "--output", "watched.json", "--overwrite", "--", *command)
    loaders = json.loads(bench("report", "watched.json", "--format", "json").output)["watched"]["loaders"]
    training = next(loader for loader in loaders if loader["trains"])
    assert training["applied"] == bool(options)
    return training["samples_per_second"]


def measure(arguments, targets):
    # Each image several times, so that one epoch is long enough to time.
    images = Path("photos/all").absolute()
    images.mkdir(parents=True)
    for file in Path(arguments.coco, "train2017").glob("*.jpg"):
        for copy in range(arguments.copies):
            (images / f"{copy}-{file.name}").symlink_to(file)
    commands = {name: ([sys.executable, Path(arguments.cases, f"{name}.py"), images], "exact") for name in CASES}
    commands |= {name: (command, arguments.tolerance) for name, command in real_setups(images.parent).items()}
    for name, (command, tolerance) in commands.items():
        if not re.search(arguments.only, name):
            continue
        Path("faster.py").unlink(missing_ok=True)
        run = bench(
            "tune", "--tolerance", tolerance, "--output", "faster.py", "--format", "json", "--command", "--", *command
        )
        (tuned,) = json.loads(run.output)["tuned"]
        if not tuned["rewrites"]:
            print(f"       {name}: nothing worth changing, in {run.seconds:.0f} s", *tuned["rejected"], flush=True)
            continue
        gains = []
        for number in range(arguments.runs):
            turns = [(), ("--apply", "faster.py")][:: 1 if number % 2 else -1]
            rates = {bool(options): watched_rate(command, *options) for options in turns}
            gains.append(rates[True] / rates[False])
        told, seen = 1 / tuned["end_to_end"]["ratio"], statistics.geometric_mean(gains)
        error = statistics.stdev(gains) / len(gains) ** 0.5
        figure = f"{name}: told {told:.2f} in {run.seconds:.0f} s, watched {seen:.2f} ± {error:.2f}. "
        figure += " ".join([f"Outputs {tuned['outputs']}.", *tuned["notes"]])
        targets.check(abs(seen / told - 1) <= TOLERANCE, figure, f"within {TOLERANCE:.0%}")


if __name__ == "__main__":
    main(measure, coco=None, cases=None, runs=3, copies=3, tolerance="close", only="")
