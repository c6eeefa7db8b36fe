"""Drawing samples from a plain or ImageNet-style folder of images."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..model.files import printable
from ..model.sample import StoredImage
from .draw import DrawLog, Drawn, draw
from .foreign import HEIC
from .images import IN_HEIC, read_image
from .notes import Notes
from .walking import IMAGE_SUFFIXES, walk


def draw_folder(folder: Path, count: int, seed: int, log: DrawLog) -> Iterator[Drawn]:
    names = []
    for parent, files in walk(folder):
        log.watch(parent)
        prefix = "" if parent == folder else f"{parent.relative_to(folder).as_posix()}/"
        for file in files:
            suffix = os.path.splitext(file)[1].lower()
            if suffix in IMAGE_SUFFIXES:
                names.append(prefix + file)
            elif suffix in HEIC.suffixes:
                log.notes.add(f"images {IN_HEIC}, skipped", prefix + file)
            else:
                log.notes.add("files without an image's extension, ignored", prefix + file)

    def load(name: str, notes: Notes) -> Drawn:
        log.watch(folder / name)
        image = read_image(folder / name, name, notes)
        return StoredImage(printable(name), image.encoded), image.size

    yield from draw(names, count, seed, load, name_of=str, notes=log.notes)
