"""The stages against a plain DataLoader loop of one worker on real images, taking turns; and what the spans cost."""

import argparse
import gc
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from common import Targets, execute, main
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.transforms import v2

import transforms_bench
from transforms_bench.runtime.model.messages import Position
from transforms_bench.runtime.model.names import Kind
from transforms_bench.runtime.model.tasks import TaskSpec
from transforms_bench.runtime.runner import LocalRunner

RESIZE, TO_FLOAT = v2.Resize((224, 224)), v2.ToDtype(torch.float32, scale=True)
NORMALIZE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CROP = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
JITTER = [transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8), transforms.RandomGrayscale(0.2)]
PIPELINES = {
    "before": v2.Compose([v2.ToImage(), TO_FLOAT, RESIZE]),
    "after": v2.Compose([v2.ToImage(), RESIZE, TO_FLOAT]),
    "uint8": v2.Compose([v2.ToImage(), RESIZE]),
    "imagenet-train": transforms.Compose([*CROP, transforms.ToTensor(), NORMALIZE]),
    "jitter": transforms.Compose([*CROP, *JITTER, transforms.ToTensor(), NORMALIZE]),
}
WHOLE, PAIRS = ("after", "imagenet-train", "jitter"), (("after", "before"), ("uint8", "after"))


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder: Path, transform: Any) -> None:
        self.files, self.transform = sorted(folder.glob("*.jpg")), transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.files[index]).convert("RGB"))


def loop(folder: str) -> None:
    """Prints the µs that a sample takes with each pipeline. It runs in a process that has measured nothing."""
    torch.set_num_threads(1)
    # Or each worker would pay once, within its short epoch, for the full collection that the imports have made due.
    gc.collect()
    for pipeline in PIPELINES.values():
        loader = DataLoader(Photos(Path(folder), pipeline), 16, num_workers=1, persistent_workers=True)
        next(iter(loader))
        batches = iter(loader)
        # The clock starts with the first batch, when the worker is under way.
        next(batches)
        start = time.perf_counter()
        count = sum(len(batch) for batch in batches)
        print((time.perf_counter() - start) * 1e6 / count)


def span_cost(dataset: Photos) -> float:
    """A fetch with its spans recorded against one from the untouched objects, sample by sample in turn."""
    bench, sums = LocalRunner(60, {"a": dataset}), [0, 0]
    draw = bench.select(TaskSpec("", "a", Kind.CLASSIFICATION)).draw
    for position in list(range(draw.count)) * 3:
        for watched in (position % 2, 1 - position % 2):
            bench.load(Position(position, position))
            if watched:
                timing = bench.run(0, position)[0]
                sums[1] += sum(timing.steps_ns) + timing.load_ns + timing.other_ns
            else:
                bench.close()
                torch.manual_seed(position)
                start = time.perf_counter_ns()
                dataset[draw.indices[position]]
                sums[0] += time.perf_counter_ns() - start
    bench.close()
    return sums[1] / sums[0] - 1


def wholes(variants: dict[str, Any], **options: Any) -> dict[str, float]:
    found = transforms_bench.run(variants, progress=False, audit_samples=0, **options).summary()["benchmarks"][0]
    return {variant["name"]: sum(variant["stages"].values()) for variant in found["variants"]}


def measure(arguments: argparse.Namespace, targets: Targets) -> None:
    folder, runs = Path(arguments.coco, "train2017"), []
    call = f"import sys; sys.path[:0] = [{str(Path(__file__).parent)!r}]; import stages; stages.loop({str(folder)!r})"
    for seed in range(arguments.runs):
        plain = dict(zip(PIPELINES, map(float, execute(sys.executable, "-c", call).output.split()), strict=True))
        own = wholes(
            {name: DataLoader(Photos(folder, PIPELINES[name]), 16, num_workers=1) for name in WHOLE}, seed=seed
        )
        steps = wholes({name: PIPELINES[name] for name in ("before", "after", "uint8")}, images=folder, seed=seed)
        runs.append((plain, own, steps))
        print(*({name: round(us) for name, us in one.items()} for one in runs[-1]), flush=True)
    plain, own, steps = ({name: statistics.mean(run[n][name] for run in runs) for name in runs[0][n]} for n in range(3))
    for name in WHOLE:
        share = own[name] / plain[name]
        targets.check(
            abs(share - 1) <= 0.1,
            f"{name}: the stages' sum is {share:.3f} of the loop's {plain[name]:.0f} µs",
            "within 10%",
        )
    for new, old in PAIRS:
        ours, theirs = steps[new] / steps[old], plain[new] / plain[old]
        targets.check(
            abs(ours / theirs - 1) <= 0.07,
            f"{new} / {old}: {ours:.3f} end to end, {theirs:.3f} in the loop",
            "within 7%",
        )
    cost = span_cost(Photos(folder, PIPELINES["jitter"]))
    targets.check(cost < 0.03, f"the spans add {cost:+.2%} to a sample", "3%")


if __name__ == "__main__":
    main(measure, coco=None, runs=6)
