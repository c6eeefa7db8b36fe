"""Does `watch` name the cause that a loader has, and no other?

The parts, which --only chooses among: `cases` runs causes.py in --cases, with and without `fixed`. `others` runs our
second set of scripts, with those that only look alike. `real` runs the training set-ups and each command in --commands,
a file with `NAME: COMMAND` on each line, or those that --names matches. They must get no finding of wrong samples, and
nine tenths of a sample must have a name.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

from common import main
from setups import SETUPS, real_setups
from watch import watched

WRONG_SAMPLES = {"unused-augmentation", "drawn-apart", "blended-labels", "odd-range"}
CASES = {
    "ordinary": None,
    "no_workers": "few-workers",
    "crop_last": "wasted-pixels",
    "small_patch": "wasted-pixels",
    "same_work": "repeated-work",
    "large_floats": "costly-sending",
    "own_lines": None,
    "in_module": None,
    "shared_split": "unused-augmentation",
    "mask_apart": "drawn-apart",
    "mask_blended": "blended-labels",
    "scaled_twice": "odd-range",
}


def training_loader(*command, options=()):
    return next(loader for loader in watched(*command, options=options)["loaders"] if loader["trains"])


def kinds(loader):
    return [finding["kind"] for finding in loader["findings"]]


def named_share(loader):
    stages = loader["stages"]
    return 1 - stages["other"] * (1 - sum(loader["line_shares"].values())) / sum(stages.values())


def cases(arguments, targets):
    for name, kind in CASES.items():
        command = sys.executable, Path(arguments.cases, "causes.py"), name
        loader = training_loader(*command)
        found, fixed = kinds(loader), kinds(training_loader(*command, "fixed")) if kind else []
        is_right = set(found) - {"few-workers"} == {kind} - {None, "few-workers"} and kind in (*found, None)
        is_right &= kind not in fixed and named_share(loader) >= 0.9
        if name == "own_lines":
            is_right &= "math.exp" in "".join(loader["slow_lines"].get("other", []))
        if name == "in_module":
            is_right &= sum(step["mean"] > 0 for step in loader["steps"]) == 4
        targets.check(is_right, f"{name}: {found}, {fixed} when fixed, {named_share(loader):.0%} named", kind or "none")


def others(arguments, targets):
    script = SETUPS.parent / "causes.py"
    for name, (kind, is_there) in runpy.run_path(str(script))["EXPECTED"].items():
        found = kinds(training_loader(sys.executable, script, "photos", name))
        is_right = (kind in found) == is_there and not WRONG_SAMPLES & set(found) - {kind}
        targets.check(is_right, f"{name}: {found}", kind if is_there else f"no {kind}")


def real(arguments, targets):
    commands = real_setups(Path("photos").absolute())
    lines = Path(arguments.commands).read_text().splitlines() if arguments.commands else []
    commands |= {line.partition(": ")[0]: shlex.split(line.partition(": ")[2]) for line in lines}
    for name, command in commands.items():
        if re.search(arguments.names, name):
            loader = training_loader(*command, options=("--batches", 24))
            figure = f"{name}: {kinds(loader)}, {named_share(loader):.0%} named"
            targets.check(not WRONG_SAMPLES & set(kinds(loader)) and named_share(loader) >= 0.9, figure, "90%")


def measure(arguments, targets):
    shutil.copytree(Path(arguments.coco, "train2017"), "photos/all")
    for part in (cases, others, real):
        if re.search(arguments.only, part.__name__):
            part(arguments, targets)


if __name__ == "__main__":
    main(measure, coco=None, cases=None, only="", commands="", names="")
