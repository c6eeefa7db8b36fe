"""--against in a git copy of the installed torchvision, and the manual's recipe for `git bisect run`."""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from common import Targets, bench, execute, main

ONLY = "RandomHorizontalFlip,Normalize,CenterCrop"
# It is added to the end of the class's own file.
SLOWER = """
def _slower(self, *inputs):
    import time

    start = time.perf_counter_ns()
    output = Transform.__call__(self, *inputs)
    end = start + (time.perf_counter_ns() - start) * 1.15
    while time.perf_counter_ns() < end:
        pass
    return output

Normalize.__call__ = _slower
"""
PIPELINE = "from torchvision.transforms import v2\nfrom blurs import blur\nvariants = {'mine': [v2.Resize(64), blur]}"
BLUR = (
    "from PIL import ImageFilter\ndef blur(image):\n    return [image.filter(ImageFilter.BLUR) for _ in range({})][0]"
)


def git(*arguments: str) -> str:
    return execute("git", "-c", "user.name=test", "-c", "user.email=", *arguments).output.strip()


def commit(subject: str) -> str:
    git("add", "--all")
    git("commit", "--message", subject)
    return git("rev-parse", "HEAD")


def kernels(arguments: argparse.Namespace, targets: Targets) -> None:
    installed = Path(importlib.util.find_spec("torchvision").origin).parent
    for folder in installed.parent.glob("torchvision*"):
        shutil.copytree(folder, folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    Path(".gitignore").write_text("*.so*\nversion.py\nresults\n")
    commit("As installed")

    def gate(seed: int) -> tuple[int, set[str], float]:
        options = "--only", ONLY, "--seed", seed, "--fail-on-regression", "--format", "json"
        run = bench("kernels", "--against", "HEAD", *options, allowed=(0, 1, 3))
        slower = {one["step"] for one in run.benchmark()["changes"][0]["entries"] if one["verdict"] == "slower"}
        print(f"       status {run.status}, {slower or ''} {run.benchmark()['rounds']} rounds, {run.seconds:.0f} s")
        return run.status, slower, run.seconds

    passed = sum(gate(seed)[0] == 0 for seed in range(arguments.runs))
    targets.check(passed == arguments.runs, f"with no change, {passed} of {arguments.runs} pass", "all")
    with open("torchvision/transforms/v2/_misc.py", "a") as file:
        file.write(SLOWER)
    for status, slower, seconds in map(gate, range(arguments.slowed)):
        is_right = (status, slower) == (1, {"Normalize"}) and seconds < 60
        targets.check(is_right, f"with Normalize 15% slower: {slower}, in {seconds:.0f} s", "only that, in 60 s")


def bisect(arguments: argparse.Namespace, targets: Targets) -> None:
    Path("mine.py").write_text(PIPELINE)
    Path(".gitignore").write_text("results\n")
    commits = []
    for number in range(17):
        # The first commit that the search comes to cannot be judged.
        Path("blurs.py").write_text(
            f"{BLUR.format(4 if number < 11 else 5)}  # {number}\n{'import none' * (number == 8)}"
        )
        commits.append(commit(f"Change {number}"))
    git("tag", "v1.0", commits[0])
    manual = (Path(__file__).resolve().parents[2] / "docs/builds.md").read_text("utf-8")
    recipe = re.search(r"git bisect start.*?(?=```)", manual, re.DOTALL)[0]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.run(["sh", "-c", recipe], env=os.environ | {"PATH": path}, capture_output=True, text=True).stdout
    found = re.search(r"(\w+) is the first \W?bad\W? commit", said)
    number = found and commits.index(found[1])
    targets.check(number == 11, f"of 16 commits, bisect finds number {number}, in {said.count('running')} runs", "11")


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    scratch = Path.cwd()
    for part in (kernels, bisect):
        if arguments.only in part.__name__:
            (scratch / part.__name__).mkdir()
            os.chdir(scratch / part.__name__)
            git("init")
            part(arguments, targets)


if __name__ == "__main__":
    main(measure, runs=10, slowed=3, only="")
