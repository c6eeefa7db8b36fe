"""What `tune` gains on real images. Each written file is timed again, taking turns with its original."""

import argparse
import json
import runpy
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from common import Targets, bench, main
from torchvision import datasets
from torchvision.transforms import v2

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
TARGETS = {"detection-ssdlite": 3.0, "imagenet-train": 1.4, "imagenet-eval": 1.6, "SimCLR": 2.1}
HUGGING_FACE = """
import pathlib, runpy, sys
import datasets, torch

augment = runpy.run_path(sys.argv[2])["variants"]["imagenet-train"]
files = sorted(map(str, pathlib.Path(sys.argv[1]).glob("*.jpg")))
dataset = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())

def prepare(batch):
    return {"pixel_values": [augment(image.convert("RGB")) for image in batch["image"]]}

list(torch.utils.data.DataLoader(dataset.with_transform(prepare), 16))
"""


def speed_up(original: Any, tuned: Any, samples: list[tuple[Any, ...]]) -> float:
    seconds = [0.0, 0.0]
    for number, inputs in enumerate(samples):
        for side in (number % 2, 1 - number % 2):
            torch.manual_seed(number)
            start = time.perf_counter()
            (original, tuned)[side](*inputs)
            seconds[side] += time.perf_counter() - start
    return seconds[0] / seconds[1]


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    torch.set_num_threads(1)
    images = Path(arguments.coco, "train2017")
    coco = datasets.CocoDetection(images, Path(arguments.coco, "annotations/instances_train2017.json"))
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco)
    with_boxes = [pair for pair in map(wrapped.__getitem__, range(len(coco))) if "boxes" in pair[1]]
    alone = [(image,) for image, _ in with_boxes]
    close, cases = ["--tolerance", "close", "--coco", arguments.coco], {}
    ssdlite = [v2.PILToTensor(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    cases["detection-ssdlite"] = (
        ["detection-ssdlite", *close[2:]],
        [*ssdlite, v2.SanitizeBoundingBoxes()],
        with_boxes * 3,
    )
    for file, samples in (("trained_with.py", alone), ("trained_with_boxes.py", with_boxes)):
        for name, pipeline in runpy.run_path(str(CONFIGS / file))["variants"].items():
            cases[name] = [CONFIGS / file, "--variant", name, *close], pipeline, samples
    Path("hugging_face.py").write_text(HUGGING_FACE)
    script = [*close[:2], "--script", "hugging_face.py", "--", images, CONFIGS / "trained_with.py"]
    cases["Hugging Face"] = script, cases["imagenet-train"][1], alone

    gains = {}
    for number, (name, (what, original, samples)) in enumerate(cases.items()):
        if arguments.only not in name:
            continue
        run = bench("tune", "--format", "json", "--output", file := Path(f"faster_{number}.py").absolute(), *what)
        (tuned,) = json.loads(run.output)["tuned"]
        original = v2.Compose(original) if isinstance(original, list) else original
        gains[name] = speed_up(original, runpy.run_path(str(file))["pipeline"], samples) if file.exists() else 1.0
        least, rewrites = TARGETS.get(name, 1.0), ", ".join(one["name"] for one in tuned["rewrites"]) or "nothing"
        figure = f"{name}: {gains[name]:.2f} in the loop, {1 / tuned['ratio']:.2f} by its report"
        figure += f", in {run.seconds:.0f} s ({rewrites})"
        targets.check(gains[name] >= least and run.seconds < 120, figure, f"{least}, in 120 s")
    if not arguments.only:
        mean = geometric_mean(gain for name, gain in gains.items() if name != "detection-ssdlite")
        targets.check(mean >= 1.3, f"the geometric mean of the ten that people train with is {mean:.2f}", "1.3")


if __name__ == "__main__":
    main(measure, coco=None, only="")
