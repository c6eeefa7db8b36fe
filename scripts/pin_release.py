"""Has a release write the fixtures that every later one must open:  pin_release.py CHECKOUT FOLDER

CHECKOUT is a clone at the release's commit, and FOLDER a new folder under tests/fixtures. The files hold what the
release wrote, except that the paths and the host's name are replaced.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

CLEAN = Path(__file__).resolve().parent.parent / "tests/fixtures/coco-dialects/clean"
PIPELINE = """\
import os
import signal

from torchvision.transforms import v2

seen = []


def stop_early(image):
    seen.append(None)
    if len(seen) == int(os.environ.get("STOP_AT_CALL", 0)):
        signal.raise_signal(signal.SIGINT)
    return image


variants = {"flip": [v2.ToImage(), v2.RandomHorizontalFlip(), stop_early], "plain": [v2.ToImage()]}
"""
NESTED = """\
import torch
from torchvision.transforms import v2

from transforms_bench import untimed

flips = [v2.RandomHorizontalFlip(), v2.RandomApply([v2.RandomHorizontalFlip(1)]), v2.RandomHorizontalFlip()]
variants = {
    "twice": [v2.ToImage(), *flips, lambda image: {"image": image, "ids": [1, 2]}],
    "other": [untimed(v2.ToImage()), *flips, lambda image: {"image": image, "ids": [1, int(torch.randint(3, 9, ()))]}],
}
"""
SCRIPT = """\
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T

steps = T.Compose([T.ToTensor(), T.Normalize([0.5], [0.2]), T.Resize((600, 600)), T.CenterCrop(16)])
if __name__ == "__main__":
    for batch in DataLoader(datasets.FakeData(12, (3, 32, 32), transform=steps), 4):
        pass
"""
TRAINING = """\
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms as T

steps = T.Compose([T.Resize((300, 300)), T.RandomCrop(16), T.ToTensor()])
training, other, validation = (datasets.FakeData(size, (3, 32, 32), transform=steps) for size in (48, 64, 8))
weight = torch.ones(1, requires_grad=True)
if __name__ == "__main__":
    for epoch in range(2):
        for (images, _), _ in zip(DataLoader(training, 4, num_workers=1), DataLoader(other, 4)):
            (images * weight).sum().backward()
            time.sleep(0.002)
        with torch.no_grad():
            list(DataLoader(validation, 4))
"""
FILES = {
    "mine.py": PIPELINE,
    "training.py": TRAINING,
    "nested.py": NESTED,
    "train.py": SCRIPT,
    "failing.py": 'variants = {"bad": [lambda image: 1 / 0], "good": [lambda image: image]}\n',
    "sweep.toml": 'task = "mine.py"\n\n[sweep]\nimage_size = [16, [32, 48]]\n',
}
INTERFACE = """
import inspect, json, transforms_bench
from transforms_bench.cli.parsers import COMMANDS, make_parser

def flags(command):
    actions = make_parser(command)._actions
    return {flag: action.nargs != 0 for action in actions for flag in action.option_strings}

def arguments(function):
    listed = inspect.signature(function).parameters.values()
    return [str(one.replace(annotation=one.empty)) for one in listed]

public = {name: getattr(transforms_bench, name) for name in transforms_bench.__all__}
functions = {name: one for name, one in public.items() if inspect.isfunction(one)}
for name, kind in public.items():
    if inspect.isclass(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        functions |= {f"{name}.{method}": one for method, one in methods if not method.startswith("_")}
interface = {
    "names": transforms_bench.__all__,
    "flags": {name: flags(name) for name in COMMANDS},
    "arguments": {name: arguments(one) for name, one in functions.items()},
}
print(json.dumps(interface, indent=1))
"""
DATA = "--samples coco.samples --audit-samples 2"
BUILDS = "--python old=python.sh --python new=python.sh"
KERNELS = "kernels --samples coco.samples --only ClampBoundingBoxes,PILToTensor,Transform"
# Each saves a result.
RUNS = {
    "plain": f"detection-ssdlite {DATA}",
    "control": f"mine.py {DATA} --control",
    "python": f"mine.py {DATA} {BUILDS} --rounds 4",
    "python-control-sweep": f"sweep.toml {DATA} {BUILDS} --rounds 4 --control",
    "sweep": f"sweep.toml {DATA}",
    "precision": f"mine.py {DATA} --precision 0.001 --max-passes 2 --like-for-like",
    "failed": f"failing.py {DATA}",
    "loader": "loader mine.py --samples coco.samples --workers 0,1 --batch-size 4 --rounds 2 --target-rate 100000",
    "partial": f"mine.py {DATA}",
    "shard-0": f"mine.py {DATA} --shard 0/2",
    "shard-1": f"mine.py {DATA} --shard 1/2",
    "nested": f"nested.py {DATA}",
    "decoders": f"mine.py {DATA} --decoders pil,draft",
    "script": "--script train.py --audit-samples 2",
    "script-loader": "loader --script train.py --workers 0,1 --epochs 2",
    "kernels": KERNELS,
    "kernels-gate": f"{KERNELS} {BUILDS} --rounds 8 --threshold 1 --fail-on-regression",
    "watched": "watch -- ./python.sh training.py",
}
# These save none, so only their fields can be held to. Each is kept with its command.
REPORTS = {
    "profile": "profile mine.py --samples coco.samples --num-samples 2",
    "tune": "tune --script train.py --tolerance close",
}
SUFFIXES = {"json": "json", "csv": "csv", "text": "txt"}


def write_dataset() -> None:
    """The four clean test images, three times over."""
    shutil.copytree(CLEAN / "images", "coco/images")
    content = json.loads((CLEAN / "annotations.json").read_text())
    for key, ids in (("images", ["id"]), ("annotations", ["id", "image_id"])):
        content[key] = [{**one, **{name: one[name] + n for name in ids}} for n in (0, 100, 200) for one in content[key]]
    Path("coco/annotations.json").write_text(json.dumps(content))


def release(arguments: str, **environment: str) -> str:
    command = [sys.executable, "-m", "transforms_bench", *arguments.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment).stdout


def keep_reports(name: str, command: str) -> None:
    for format, suffix in SUFFIXES.items():
        Path(f"expected/{name}.{suffix}").write_text(release(f"{command} --format {format}"))


def measure() -> None:
    for name, text in FILES.items():
        Path(name).write_text(text)
    Path("python.sh").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    Path("python.sh").chmod(0o755)
    write_dataset()
    release("cache detection-ssdlite --coco coco --output coco.samples")
    for name, arguments in RUNS.items():
        own, dashes, command = arguments.partition(" -- ")
        release(f"{own} --output {name}.json{dashes}{command}", STOP_AT_CALL="14" if name == "partial" else "0")
    release(f"submit mine.py {DATA} --shards 2 --folder submission --executor local")
    Path("expected").mkdir()
    for name, command in REPORTS.items():
        keep_reports(name, command)
    Path("expected/commands.json").write_text(json.dumps(REPORTS, indent=1))
    for name in ("submission/result.json", "submission/shards/shard-0001.json", "python.sh"):
        Path(name).unlink()
    for path in [*Path().glob("*/submission.lock"), *Path().rglob("__pycache__"), *map(Path, ("coco", "cache"))]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree("submission/logs")


def remove_local_names(paths: dict[str, str]) -> None:
    def neutral(data: bytes) -> bytes:
        for path, replacement in paths.items():
            data = data.replace(path.encode(), replacement.encode())
        data = data.replace(f'"{platform.node()}"'.encode(), b'"laptop"')
        return data.replace(f"- {platform.node()},".encode(), b"- laptop,")

    for pattern in ("*.json", "*.toml", "*.txt", "*.csv"):
        for path in Path().rglob(pattern):
            path.write_bytes(neutral(path.read_bytes()))
    for path in Path().rglob("*.samples"):
        with zipfile.ZipFile(path) as archive:
            members = [(member, archive.read(member)) for member in archive.infolist()]
        with zipfile.ZipFile(path, "w") as archive:
            for member, data in members:
                archive.writestr(member, neutral(data))


def report() -> None:
    for name in RUNS:
        keep_reports(name, f"report {name}.json")
    keep_reports("compare", "compare control.json precision.json")
    keep_reports("compare-kernels", "compare kernels.json kernels-gate.json --new-build new")
    release("merge shard-0.json shard-1.json --output merged.json")
    keep_reports("merged", "report merged.json")
    Path("expected/interface.json").write_bytes(subprocess.check_output([sys.executable, "-c", INTERFACE]))


def main(checkout: Path, folder: Path) -> None:
    scratch = tempfile.mkdtemp()
    os.chdir(scratch)
    os.environ |= {"PYTHONPATH": str(checkout), "TRANSFORMS_BENCH_CACHE": f"{scratch}/cache"}
    measure()
    remove_local_names({scratch: "/data", str(checkout): "/release", sysconfig.get_path("purelib"): "/site-packages"})
    report()
    shutil.move(scratch, folder)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
