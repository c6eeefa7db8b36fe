"""A cold `cache` of 1,000 samples from a file of train2017's size, against one load by pycocotools."""

import argparse
import json
import os
import random
import sys
from pathlib import Path

from common import Finished, Targets, bench, execute, main

from transforms_bench.data.synthetic import draw_synthetic

IMAGES, ANNOTATIONS = 118_287, 860_001
# Distinct pictures; the rest of the image files are links to them.
PICTURES = 200


def generate(root: Path, images: int, annotations: int) -> Path:
    drawn = list(draw_synthetic(PICTURES, 0, annotated=True))
    (root / "train2017").mkdir(parents=True)
    (root / "annotations").mkdir()
    listed = []
    for number in range(images):
        sample, (width, height) = drawn[number % PICTURES]
        path = root / "train2017" / f"{number:012}.jpg"
        path.write_bytes(sample.encoded) if number < PICTURES else os.link(
            path.with_stem(f"{number % PICTURES:012}"), path
        )
        url = f"http://example.org/train2017/{path.name}"
        extras = {"license": 1, "coco_url": url, "flickr_url": url, "date_captured": "2013-11-14 16:28:13"}
        listed.append({"id": number, "file_name": path.name, "width": width, "height": height, **extras})
    # Spread over the file, as in COCO, where an image's annotations do not stand together.
    owners = [number % images for number in range(annotations)]
    random.Random(0).shuffle(owners)
    file = root / "annotations" / "instances_train2017.json"
    with file.open("w") as stream:
        categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
        stream.write(f'{{"categories": {json.dumps(categories)}, "images": {json.dumps(listed)}, "annotations": [')
        for number, owner in enumerate(owners):
            records = drawn[owner % PICTURES][0].annotations
            record = {**records[number % len(records)], "id": number, "image_id": owner}
            stream.write(("," if number else "") + json.dumps(record))
        stream.write("]}")
    return file


def cold_cache(root: Path, turn: int) -> Finished:
    return bench("cache", "detection-ssdlite", "--coco", root, "--cache-dir", f"cache-{turn}")


def measure(_: argparse.Namespace, targets: Targets) -> None:
    # In another process: a child's peak memory starts from that of its parent.
    for name, divisor in (("full", 1), ("tenth", 10)):
        call = f"generate(Path({name!r}), {IMAGES // divisor}, {ANNOTATIONS // divisor})"
        execute(
            sys.executable,
            "-c",
            f"import sys; sys.path[:0] = [{str(Path(__file__).parent)!r}]; from large_coco import *; {call}",
        )
    # Or the disk would still be busy with the generated files.
    os.sync()
    file = Path("full/annotations/instances_train2017.json")
    theirs = execute(sys.executable, "-c", f"from pycocotools.coco import COCO; COCO({str(file)!r})")
    full, tenth = (
        sorted((cold_cache(Path(name), turn) for turn in range(3)), key=lambda run: run.seconds)[1]
        for name in ("full", "tenth")
    )
    print(f"{file.stat().st_size / 1e6:.0f} MB; pycocotools: {theirs.seconds:.1f} s and {theirs.peak_mb:.0f} MB")
    speed, memory, growth = theirs.seconds / full.seconds, full.peak_mb / theirs.peak_mb, full.seconds / tenth.seconds
    targets.check(speed >= 5, f"a cold cache takes {full.seconds:.2f} s: {speed:.1f} times faster", "5")
    targets.check(memory <= 1 / 3, f"it takes {full.peak_mb:.0f} MB: {memory:.2f} of the memory", "a third")
    figure = (
        f"ten times the file takes {growth:.1f} times the time and {full.peak_mb / tenth.peak_mb:.1f} times the memory"
    )
    targets.check(max(growth, full.peak_mb / tenth.peak_mb) <= 10, figure, "10")
    print(f"       a warm cache takes {cold_cache(Path('full'), 0).seconds:.2f} s")


if __name__ == "__main__":
    main(measure)
