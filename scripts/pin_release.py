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
FAILING = 'variants = {"bad": [lambda image: 1 / 0], "good": [lambda image: image]}\n'
SWEEP = 'task = "mine.py"\n\n[sweep]\nimage_size = [16, [32, 48]]\n'
INTERFACE = """
import json, transforms_bench
from transforms_bench.cli.parsers import COMMANDS, make_parser

def flags(command):
    actions = make_parser(command)._actions
    return {flag: action.nargs != 0 for action in actions for flag in action.option_strings}

print(json.dumps({"names": transforms_bench.__all__, "flags": {name: flags(name) for name in COMMANDS}}, indent=1))
"""
DATA = "--samples coco.samples --audit-samples 2"
BUILDS = "--python old=python.sh --python new=python.sh --rounds 4"
RUNS = {
    "plain": f"detection-ssdlite {DATA}",
    "control": f"mine.py {DATA} --control",
    "python": f"mine.py {DATA} {BUILDS}",
    "python-control-sweep": f"sweep.toml {DATA} {BUILDS} --control",
    "sweep": f"sweep.toml {DATA}",
    "precision": f"mine.py {DATA} --precision 0.001 --max-passes 2 --like-for-like",
    "failed": f"failing.py {DATA}",
    "loader": "loader mine.py --samples coco.samples --workers 0,1 --batch-size 4 --rounds 2 --target-rate 100000",
    "partial": f"mine.py {DATA}",
    "shard-0": f"mine.py {DATA} --shard 0/2",
    "shard-1": f"mine.py {DATA} --shard 1/2",
}


def write_dataset() -> None:
    """The four clean test images, three times over."""
    shutil.copytree(CLEAN / "images", "coco/images")
    content = json.loads((CLEAN / "annotations.json").read_text())
    for key, ids in (("images", ["id"]), ("annotations", ["id", "image_id"])):
        content[key] = [{**one, **{name: one[name] + n for name in ids}} for n in (0, 100, 200) for one in content[key]]
    Path("coco/annotations.json").write_text(json.dumps(content))


def main(checkout: Path, folder: Path) -> None:
    def release(arguments: str, **environment: str) -> str:
        command = [sys.executable, "-m", "transforms_bench", *arguments.split()]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment).stdout

    def keep_reports(name: str, command: str) -> None:
        for format, suffix in (("json", "json"), ("csv", "csv"), ("text", "txt")):
            Path(f"expected/{name}.{suffix}").write_text(release(f"{command} --format {format}"))

    scratch = tempfile.mkdtemp()
    os.chdir(scratch)
    os.environ |= {"PYTHONPATH": str(checkout), "TRANSFORMS_BENCH_CACHE": f"{scratch}/cache"}
    for name, text in (("mine.py", PIPELINE), ("failing.py", FAILING), ("sweep.toml", SWEEP)):
        Path(name).write_text(text)
    Path("python.sh").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    Path("python.sh").chmod(0o755)
    write_dataset()
    release("cache detection-ssdlite --coco coco --output coco.samples")
    for name, arguments in RUNS.items():
        release(f"{arguments} --output {name}.json", STOP_AT_CALL="14" if name == "partial" else "0")
    release(f"submit mine.py {DATA} --shards 2 --folder submission --executor local")
    for name in ("submission/result.json", "submission/shards/shard-0001.json", "python.sh"):
        Path(name).unlink()
    for path in [*Path().glob("*/submission.lock"), *Path().rglob("__pycache__"), *map(Path, ("coco", "cache"))]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree("submission/logs")

    def neutral(data: bytes) -> bytes:
        return data.replace(scratch.encode(), b"/data").replace(f'"{platform.node()}"'.encode(), b'"laptop"')

    for path in [*Path().rglob("*.json"), *Path().rglob("*.toml")]:
        path.write_bytes(neutral(path.read_bytes()))
    for path in Path().rglob("*.samples"):
        with zipfile.ZipFile(path) as archive:
            members = [(member, archive.read(member)) for member in archive.infolist()]
        with zipfile.ZipFile(path, "w") as archive:
            for member, data in members:
                archive.writestr(member, neutral(data))

    Path("expected").mkdir()
    for name in RUNS:
        keep_reports(name, f"report {name}.json")
    keep_reports("compare", "compare control.json precision.json")
    release("merge shard-0.json shard-1.json --output merged.json")
    keep_reports("merged", "report merged.json")
    Path("expected/interface.json").write_bytes(subprocess.check_output([sys.executable, "-c", INTERFACE]))
    shutil.move(scratch, folder)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
