"""What `tune` gains in the wall time of a real DataLoader with one worker, and whether that is what it tells.

Each pipeline is tuned once, with `--tolerance step`. Plain loops with its files then take turns with the original, and
with what a user would try by hand: v2 on uint8 tensors, and Albumentations. The pipelines are ours, in `configs/`, and
each script in --real. Such a script trains on its `make_loader()`, whose argument `uint8` makes that edit.
"""

import argparse
import importlib.util
import itertools
import json
import multiprocessing
import os
import random
import re
import runpy
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import by_hand
import numpy as np
import torch
from common import Targets, bench, main
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
# A shared machine's speed moves by a third within seconds, so a slow pipeline gets a part of the images in each turn.
TURN_S = 3
# For the file with the steps, and for that which also keeps decoded images.
LEAST = {
    "imagenet-train": (1.19, 2.34),
    "imagenet-eval": (1.41, 2.54),
    "timm": (1.20, 2.27),
    "MoCo v2": (1.52, 1.85),
    "SimCLR": (1.86, 2.55),
    "DINOv2": (1.42, 1.60),
    "DETR": (1.44, 1.56),
    "RT-DETR": (1.73, 1.90),
    "Hugging Face": (1.23, 2.14),
    "Albumentations": (1.00, 1.19),
}
NEAR_ALBUMENTATIONS = ("MoCo v2", "SimCLR", "DINOv2")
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


def one_worker(make_dataset, collate_fn=None):
    return lambda: DataLoader(make_dataset(), 16, shuffle=True, num_workers=1, collate_fn=collate_fn)


def our_cases(root):
    """By name: what tune is given, what makes the DataLoader anew, and what makes those that are sped up by hand."""
    images = Path(root, "train2017")
    files = sorted(images.glob("*.jpg"))
    coco = datasets.CocoDetection(images, Path(root, "annotations/instances_train2017.json"))
    plain, with_boxes = str(CONFIGS / "trained_with.py"), str(CONFIGS / "trained_with_boxes.py")

    def pipeline(file, name):
        found = runpy.run_path(file)["variants"][name]
        return by_hand.v2.Compose(found) if isinstance(found, list) else found

    for name in runpy.run_path(plain)["variants"]:
        own = {way: one_worker(partial(Photos, files, *made)) for way, made in by_hand.for_images(name).items()}
        make = one_worker(lambda name=name: Photos(files, pipeline(plain, name)))
        yield name, [plain, "--variant", name, "--images", images], make, own
    for name in runpy.run_path(with_boxes)["variants"]:
        made = by_hand.for_objects(name, pipeline(with_boxes, name))
        own = {way: one_worker(partial(Objects, coco, steps), list) for way, steps in made.items()}
        make = one_worker(lambda name=name: Objects(coco, pipeline(with_boxes, name)), list)
        yield name, [with_boxes, "--variant", name, "--coco", root], make, own
    Path("hugging_face.py").write_text(HUGGING_FACE)
    make = one_worker(lambda: runpy.run_path("hugging_face.py")["make_dataset"](images, plain))
    yield "Hugging Face", ["--script", "hugging_face.py", "--", images, plain], make, {}


def real_cases(folder):
    for script in sorted(Path(folder).glob("*.py")) if folder else ():

        def make(script=script, **options):
            return runpy.run_path(str(script))["make_loader"](**options)

        yield script.stem, ["--", sys.executable, script], make, {"uint8": partial(make, uint8=True)}


def time_loop(loader, seed, batches=None):
    for seed_one in (torch.manual_seed, random.seed, np.random.seed):
        seed_one(seed)
    start = time.perf_counter()
    for _ in itertools.islice(loader, batches):
        pass
    return time.perf_counter() - start


def median_gains(by_way, loops):
    """After one whole epoch of the original, and of those that keep images, which is not counted."""
    first_s = {way: time_loop(by_way[way], 0) for way in by_way.keys() & {"original", "keep-decoded"}}["original"]
    batches = max(round(len(by_way["original"]) * TURN_S / first_s), 8)
    rounds = [{way: time_loop(by_way[way], n, batches) for way in list(by_way)[:: (-1) ** n]} for n in range(loops)]
    return {way: statistics.median(one["original"] / one[way] for one in rounds) for way in by_way}


def measure_case(what, make, by_hand_makers, loops):
    """What tune has told, what the loops show, and how long it took."""
    run = bench("tune", "--tolerance", "step", "--format", "json", *what)
    (tuned,) = json.loads(run.output)["tuned"]
    fixes = {fix["kind"]: fix for fix in reversed(tuned["fixes"])}
    by_way = {"original": make(), **{way: make_own() for way, make_own in by_hand_makers.items()}}
    # A fix that is not surely faster has no file.
    files = {kind: load(fixes[kind]["file"]) for kind in ("steps", "keep-decoded") if kind in fixes}
    by_way |= {kind: file.speed_up(make()) for kind, file in files.items()}
    if "uint8" in by_way:
        fullest = files.get("keep-decoded", files.get("steps"))
        with_uint8 = by_hand_makers["uint8"]()
        by_way["together"] = fullest.speed_up(with_uint8) if fullest else with_uint8
    told = {kind: fix["speed_up"] for kind, fix in fixes.items() if kind in by_way}
    return told, median_gains(by_way, loops), run.seconds


def in_child(*arguments):
    """Projects have modules of one name."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(measure_case(*arguments)))
    child.start()
    sender.close()
    return receiver.recv()


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    torch.set_num_threads(1)
    of_real = []
    for name, what, make, own in (*real_cases(arguments.real), *our_cases(arguments.coco)):
        if not re.search(arguments.only, name):
            continue
        told, seen, seconds = in_child(what, make, own, arguments.loops)
        print(f"       {name}:", ", ".join(f"{way} {gain:.2f}" for way, gain in list(seen.items())[1:]), flush=True)
        figures = ", ".join(f"{kind} {gain:.2f}" for kind, gain in told.items())
        is_true = all(abs(gain / seen[kind] - 1) <= 0.15 for kind, gain in told.items())
        targets.check(is_true and seconds < 120, f"{name}: told {figures} in {seconds:.0f} s", "within 15%, in 120 s")
        least = dict(zip(("steps", "keep-decoded"), LEAST.get(name, (1.1, 1)), strict=True))
        if name in NEAR_ALBUMENTATIONS:
            least["steps"] = max(least["steps"], 0.75 * seen["Albumentations"])
        for kind, figure in least.items():
            targets.check(seen.get(kind, 1) >= figure, f"{name}, {kind}: {seen.get(kind, 1):.2f}", f"{figure:.2f}")
        of_real += [seen] * ("together" in seen)
    for kind, figure in {"steps": 1.3, "together": 2}.items() if of_real else ():
        mean = statistics.geometric_mean(seen.get(kind, 1) for seen in of_real)
        targets.check(mean >= figure, f"the geometric mean of the real ones, {kind}: {mean:.2f}", figure)


def load(file):
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    main(measure, coco=None, real="", only="", loops=5)
