"""The harness's own cost: run time, the timer, memory and start-up."""

import argparse
import statistics
import sys
from pathlib import Path

from common import Targets, bench, execute, main

from transforms_bench.results.store import read_record

STEPS = """
import time

def empty(image):
    return image

def spin(image, clock=time.perf_counter_ns):
    end = clock() + 500_000
    while clock() < end:
        pass
    return image

variants = {"empty": [empty], "spin": [spin]}
"""
DECODE = """
import io, sys, time, zipfile
from PIL import Image

archive, seconds = zipfile.ZipFile(sys.argv[1]), 0
for name in archive.namelist():
    if name.endswith(".image"):
        encoded, start = archive.read(name), time.perf_counter()
        Image.open(io.BytesIO(encoded)).convert("RGB")
        seconds += time.perf_counter() - start
print(seconds)
"""


def seconds_run_again(path: str) -> float:
    """The steps' time in attempts that do not count. It depends on how often the machine disturbed the run."""
    rows = read_record(Path(path)).benchmarks[0].rows
    return sum(sum(attempt.steps_ns) for row in rows for attempt in row.attempts if not attempt.used) / 1e9


def measure(_: argparse.Namespace, targets: Targets) -> None:
    bench("cache", "detection-ssdlite", "--output", "warm.samples")
    run = bench("detection-ssdlite", "--output", "run.json", "--format", "json")
    steps = sum(variant["total"]["mean"] for variant in run.benchmark()["variants"]) * 1000 / 1e6
    importing = [sys.executable, "-c", "import torchvision.transforms.v2, pycocotools.mask"]
    imports = statistics.median(execute(*importing).seconds for _ in range(3))
    decode = float(execute(sys.executable, "-c", DECODE, "warm.samples").output)
    ratio = run.seconds / (imports + decode + steps)
    parts = f"{run.seconds:.1f} s against {imports:.1f} of imports, {decode:.1f} of decoding and {steps:.1f} of steps"
    parts += f"; disturbed samples ran again for {seconds_run_again('run.json'):.1f} s"
    targets.check(ratio <= 1.12, f"a run costs {ratio:.3f} times its work: {parts}", "1.12")

    for name, arguments, limit in (("--help", ["--help"], 0.5), ("report", ["report", "run.json"], 2)):
        seconds = statistics.median(bench(*arguments).seconds for _ in range(5))
        targets.check(seconds < limit, f"{name} takes {seconds:.2f} s", f"{limit} s")

    Path("steps.py").write_text(STEPS)
    variants = bench("steps.py", "--samples", "warm.samples", "--format", "json").benchmark()["variants"]
    empty, spin = (variant["total"]["median"] for variant in variants)
    targets.check(empty < 0.5, f"an empty step reads {empty:.2f} µs", "0.5 µs")
    targets.check(500 <= spin <= 505, f"a step that spins for 500 µs reads {spin:.1f} µs", "500 to 505 µs")

    # The quickest task that has five variants; and no warm heap, whose fixed size would flatter the ratio.
    task, peaks = ["detection-hflip", "--like-for-like", "--cold-heap"], []
    for count in (1000, 10_000):
        bench("cache", task[0], "--num-samples", count)
        peaks.append(bench(*task, "--num-samples", count, "--output", f"{count}.json").peak_mb)
    growth = f"{peaks[1] / peaks[0]:.3f} times that at 1,000 ({peaks[1]:.0f} against {peaks[0]:.0f} MB)"
    targets.check(peaks[1] <= 1.15 * peaks[0], f"peak memory at 10,000 samples is {growth}", "1.15")
    page = len(bench("report", "10000.json", "--format", "html").output) / 1e6
    targets.check(page < 3, f"the HTML report of 10,000 samples is {page:.2f} MB", "3 MB")


if __name__ == "__main__":
    main(measure)
