"""Writes generated JPEGs in two classes, for those who have no images at hand:  python make_photos.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--count", type=int, default=200)
arguments, rng = parser.parse_args(), np.random.default_rng(0)
if arguments.folder.exists():
    parser.error(f"{arguments.folder} exists. Name a new folder.")

for number in range(arguments.count):
    colours = Image.fromarray(rng.integers(0, 230, (6, 8, 3), np.uint8)).resize((640, 480), Image.Resampling.BILINEAR)
    # Grain gives a JPEG about the weight and the decoding time of a photograph.
    pixels = np.asarray(colours) + rng.integers(0, 22, (480, 640, 1), np.uint8)
    path = arguments.folder / f"class-{number % 2}" / f"{number}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95, subsampling="4:4:4")
print(f"Wrote {arguments.count} images to {arguments.folder}")
