"""What `tune` gains in the wall time of a real DataLoader with one worker, on the pipelines that people train with.

Each is tuned with `--tolerance step`, and again with `--also keep-decoded`. The loaders then take turns with the
original, and with two things that a user would try by hand: v2 on uint8 tensors, and Albumentations.
"""

import argparse
import importlib.util
import json
import os
import re
import runpy
import time
from pathlib import Path
from statistics import geometric_mean

import by_hand
import numpy as np
import torch
from common import Targets, bench, main
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
OPTIONS = {"step": [], "kept": ["--also", "keep-decoded"]}
# A shared machine's speed moves by a third within seconds, so a slow pipeline gets a part of the images in each turn.
TURN_S = 1.5
LEAST = {
    "step": {"timm": 1.2, "MoCo v2": 1.2, "DINOv2": 1.2, "the geometric mean": 1.3},
    "kept": {"imagenet-train": 2.1, "imagenet-eval": 2.1, "the geometric mean": 1.8},
}
HUGGING_FACE = """
import pathlib, runpy, sys
import datasets, torch

def make_dataset(folder, config):
    augment = runpy.run_path(config)["variants"]["imagenet-train"]
    files = sorted(map(str, pathlib.Path(folder).glob("*.jpg")))
    dataset = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())
    return dataset.with_transform(lambda batch: {"pixels": [augment(one.convert("RGB")) for one in batch["image"]]})

if __name__ == "__main__":
    list(torch.utils.data.DataLoader(make_dataset(*sys.argv[1:]), 16, num_workers=1))
"""


class Photos(Dataset):
    def __init__(self, files, transform, read=datasets.folder.pil_loader):
        self.files, self.transform, self.read = files, transform, read

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(self.read(self.files[index]))


class Objects(Dataset):
    def __init__(self, coco, transform):
        self.coco, self.transform = datasets.wrap_dataset_for_transforms_v2(coco), transform
        self.indices = [index for index, key in enumerate(coco.ids) if coco.coco.getAnnIds(key)]

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        image, target = self.coco[self.indices[index]]
        if not type(self.transform).__module__.startswith("albumentations"):
            return self.transform(image, target)
        boxes = target["boxes"].numpy()
        boxes = np.minimum(boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)], image.size * 2)
        return self.transform(image=np.asarray(image), bboxes=np.column_stack([boxes, np.zeros(len(boxes))]))


def cases(root):
    """By name: what tune is given, what makes the Dataset anew, the collate_fn, and the Datasets made by hand."""
    images = Path(root, "train2017")
    files = sorted(images.glob("*.jpg"))
    coco = datasets.CocoDetection(images, Path(root, "annotations/instances_train2017.json"))
    plain, with_boxes = str(CONFIGS / "trained_with.py"), str(CONFIGS / "trained_with_boxes.py")

    def pipeline(file, name):
        found = runpy.run_path(file)["variants"][name]
        return by_hand.v2.Compose(found) if isinstance(found, list) else found

    for name in runpy.run_path(plain)["variants"]:
        own = {way: Photos(files, *made) for way, made in by_hand.for_images(name).items()}
        yield (
            name,
            [plain, "--variant", name, "--images", images],
            lambda n=name: Photos(files, pipeline(plain, n)),
            None,
            own,
        )
    for name in runpy.run_path(with_boxes)["variants"]:
        own = {way: Objects(coco, made) for way, made in by_hand.for_objects(name, pipeline(with_boxes, name)).items()}
        yield (
            name,
            [with_boxes, "--variant", name, "--coco", root],
            lambda n=name: Objects(coco, pipeline(with_boxes, n)),
            list,
            own,
        )
    Path("hugging_face.py").write_text(HUGGING_FACE)
    make = runpy.run_path("hugging_face.py")["make_dataset"]
    yield "Hugging Face", ["--script", "hugging_face.py", "--", images, plain], lambda: make(images, plain), None, {}


def time_epoch(dataset, indices, collate_fn, seed):
    torch.manual_seed(seed)
    start = time.perf_counter()
    for _ in DataLoader(dataset, 16, sampler=indices, num_workers=1, collate_fn=collate_fn):
        pass
    return time.perf_counter() - start


def gains_over_original(by_way, collate_fn, least_s):
    """After one whole epoch of the original and of the one that keeps pixels, which is not counted."""
    everything = range(len(by_way["original"]))
    first_s = time_epoch(by_way["original"], everything, collate_fn, 0)
    time_epoch(by_way.get("kept", by_way["original"]), everything, collate_fn, 0)
    parts = max(round(first_s / TURN_S), 1)
    rounds = []
    while sum(sum(seconds.values()) for seconds in rounds) < least_s:
        number = len(rounds)
        # What a user would try by hand is only shown, so it gets fewer turns.
        ways = [way for way in by_way if way in ("original", *OPTIONS) or number % 3 == 0]
        indices = everything[number % parts :: parts]
        rounds.append({way: time_epoch(by_way[way], indices, collate_fn, number) for way in ways[:: (-1) ** number]})
    return {
        way: sum(one["original"] for one in rounds if way in one) / sum(one.get(way, 0) for one in rounds)
        for way in by_way
    }


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    torch.set_num_threads(1)
    torch.multiprocessing.set_sharing_strategy("file_system")
    found = {way: [] for way in OPTIONS}
    for number, (name, what, make_dataset, collate_fn, own) in enumerate(cases(arguments.coco)):
        if not re.search(arguments.only, name):
            continue
        by_way, told = {"original": make_dataset(), **own}, {}
        for way, options in OPTIONS.items():
            file = Path(f"faster_{number}_{way}.py").absolute()
            run = bench("tune", "--tolerance", "step", *options, "--format", "json", "--output", file, *what)
            (tuned,) = json.loads(run.output)["tuned"]
            told[way] = 1 / tuned["end_to_end"]["ratio"], run.seconds, [one["name"] for one in tuned["rewrites"]]
            if file.exists():
                by_way[way] = load(file).speed_up(make_dataset())
        gains = gains_over_original(by_way, collate_fn, arguments.seconds)
        for way, (gain, seconds, rewrites) in told.items():
            seen, least = gains.get(way, 1.0), LEAST[way].get(name, 1.0)
            found[way].append(seen)
            figure = (
                f"{name}, {way}: {seen:.2f}, told {gain:.2f} in {seconds:.0f} s ({', '.join(rewrites) or 'nothing'})"
            )
            is_met = seen >= least and abs(gain / seen - 1) <= 0.1 and seconds < 120
            targets.check(is_met, figure, f"{least}, told within 10%, in 120 s")
        print(f"       {name}, by hand:", *(f"{way} {gains[way]:.2f}" for way in own), flush=True)
    for way, gains in found.items():
        least = LEAST[way]["the geometric mean"]
        targets.check(geometric_mean(gains) >= least, f"the geometric mean, {way}: {geometric_mean(gains):.2f}", least)


def load(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    main(measure, coco=None, only="", seconds=60)
