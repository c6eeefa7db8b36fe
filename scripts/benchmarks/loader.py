"""`loader` with one worker against a plain hand-written DataLoader loop over the same COCO folder, taking turns."""

import argparse
import sys
from pathlib import Path
from statistics import mean

from common import Targets, bench, execute, main

PLAIN_LOOP = """
import sys, time, torch
from torchvision import datasets
from torchvision.transforms import v2

steps = [v2.PILToTensor(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
coco = datasets.CocoDetection(*sys.argv[1:3], transforms=v2.Compose([*steps, v2.SanitizeBoundingBoxes()]))
usable = [n for n, image in enumerate(coco.ids) if coco.coco.imgToAnns[image]]
dataset = torch.utils.data.Subset(datasets.wrap_dataset_for_transforms_v2(coco), usable)
torch.set_num_threads(1)
torch.manual_seed(int(sys.argv[3]))
loader = torch.utils.data.DataLoader(
    dataset, 16, num_workers=1, persistent_workers=True, collate_fn=lambda batch: tuple(zip(*batch))
)
for _ in loader:
    pass
start = time.perf_counter()
for _ in range(2):
    for _ in loader:
        pass
print(2 * len(dataset) / (time.perf_counter() - start))
"""


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    files = Path(arguments.coco, "train2017"), Path(arguments.coco, "annotations/instances_train2017.json")
    study = ["detection-ssdlite", "--coco", arguments.coco, "--input-types", "Tensor", "--api-versions", "v2"]
    plain, ours, predicted = [], [], []
    for seed in range(arguments.runs):
        plain.append(float(execute(sys.executable, "-c", PLAIN_LOOP, *files, seed).output.split()[-1]))
        run = bench("loader", *study, "--workers", 1, "--epochs", 2, "--seed", seed, "--format", "json")
        (rate,) = run.benchmark()["loader"]["rates"]
        ours.append(rate["samples_per_second"]), predicted.append(rate["predicted"])
        print(
            f"{seed}: plain {plain[-1]:.1f}, loader {ours[-1]:.1f}, predicted {predicted[-1]:.1f} samples/s", flush=True
        )
    ratio = mean(ours) / mean(plain)
    targets.check(
        abs(ratio - 1) <= 0.1, f"loader gives {mean(ours):.1f} samples/s, {ratio:.3f} of the plain loop", "within 10%"
    )
    print(f"       the real rate is {mean(ours) / mean(predicted):.2f} of the predicted {mean(predicted):.1f}")


if __name__ == "__main__":
    main(measure, coco=None, runs=6)
