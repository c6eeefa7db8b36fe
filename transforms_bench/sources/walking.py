"""Going through a dataset's folders."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jp2", ".avif"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pnm"}
# A dataset shows what it is in its first folders.
FIRST_FOLDERS = 200


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each visible folder with its visible files, in a fixed order, following links once."""
    seen = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=True):
        fresh = []
        for name in sorted(folders):
            real = os.path.realpath(os.path.join(parent, name))
            if real not in seen and not name.startswith((".", "__MACOSX")):
                seen.add(real)
                fresh.append(name)
        folders[:] = fresh
        yield Path(parent), sorted(name for name in files if not name.startswith("."))


def holds_images(folder: Path) -> bool:
    for _, files in itertools.islice(walk(folder), FIRST_FOLDERS):
        if any(os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES for name in files):
            return True
    return False
