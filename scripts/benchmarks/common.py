"""What the benchmarks share. Each prints its figures, and exits 1 if one misses its target."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = [sys.executable, "-m", "transforms_bench"]
SSDLITE_V2 = ["detection-ssdlite", "--input-types", "Tensor", "--api-versions", "v2", "--format", "json"]


@dataclass
class Finished:
    status: int
    seconds: float
    peak_mb: float
    output: str
    processor_seconds: float

    def benchmark(self) -> dict[str, Any]:
        return json.loads(self.output)["benchmarks"][0]


def execute(*command: object, allowed: tuple[int, ...] = (0,)) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode not in allowed:
            sys.exit(f"{command} ended with status {process.returncode}:\n{errors.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(process.returncode, seconds, peak_bytes / 1e6, output.read(), usage.ru_utime + usage.ru_stime)


def bench(*arguments: object, allowed: tuple[int, ...] = (0,)) -> Finished:
    return execute(*PROGRAM, *arguments, allowed=allowed)


class Targets:
    def __init__(self) -> None:
        self.missed = False

    def check(self, met: bool, figure: str, target: str) -> None:
        print(f"{'ok    ' if met else 'MISSED'} {figure} (target: {target})", flush=True)
        self.missed |= not met


def main(measure: Callable[[argparse.Namespace, Targets], None], **options: Any) -> None:
    """Runs `measure` in a scratch folder. Each keyword is a flag with its default; None makes it a required path."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    for name, default in options.items():
        kind = os.path.abspath if default is None else type(default)
        parser.add_argument(f"--{name}", type=kind, default=default, required=default is None)
    arguments, targets, home = parser.parse_args(), Targets(), Path.cwd()
    os.environ.pop("COCO_ROOT", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRANSFORMS_BENCH_CACHE"] = str(Path(folder, "cache"))
        os.chdir(folder)
        measure(arguments, targets)
        os.chdir(home)
    sys.exit(targets.missed)
