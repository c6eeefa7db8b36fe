"""Deciding where samples come from. A source that was named and is not there is an error."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..model.enums import DataKind, Kind
from ..model.errors import InputError
from ..model.files import printable
from ..study.schema import Data
from .coco.choice import find_annotations
from .coco.dataset import draw_coco
from .coco.layouts import find_images
from .draw import DrawLog, Drawn
from .folder import draw_folder
from .foreign import OWN_DATASET, describe_foreign
from .synthetic import draw_synthetic
from .walking import IMAGE_SUFFIXES


@dataclass(frozen=True)
class Origin:
    """Where samples come from: a COCO dataset, a folder of images or the generator."""

    kind: DataKind
    annotated: bool
    annotations: Path | None = None
    images: Path | None = None

    def __str__(self) -> str:
        if self.annotations:
            return printable(f"{self.annotations}, images in {self.images}")
        if self.images:
            return printable(str(self.images))
        return "generated to resemble " + ("COCO" if self.annotated else "ImageNet")

    def draw(self, count: int, seed: int, log: DrawLog) -> Iterator[Drawn]:
        if self.annotations and self.images:
            return draw_coco(self.annotations, self.images, count, seed, log)
        if self.images:
            return draw_folder(self.images, count, seed, log)
        return draw_synthetic(count, seed, self.annotated)


def find_origins(data: Data, kinds: list[Kind], say: Callable[[str], None]) -> list[Origin]:
    """One origin, or two where synthetic data serves both classification and annotated tasks."""
    images = _existing("--images", data.images, folder=True) if data.images else None
    if annotations := _annotation_file(data, say):
        images = images or find_images(annotations)
        return [Origin(DataKind.COCO, annotated=True, annotations=annotations, images=images)]
    if images:
        if annotated_kinds := set(kinds) - {Kind.CLASSIFICATION}:
            remedy = describe_foreign(images) or "Add --annotations."
            raise InputError(f"--images alone gives no annotations, which {min(annotated_kinds)} needs. {remedy}")
        return [Origin(DataKind.FOLDER, annotated=False, images=images)]
    needs_annotations = {kind != Kind.CLASSIFICATION for kind in kinds}
    return [Origin(DataKind.SYNTHETIC, annotated) for annotated in sorted(needs_annotations)]


def _annotation_file(data: Data, say: Callable[[str], None]) -> Path | None:
    if data.annotations:
        return _existing("--annotations", data.annotations, folder=False)
    if data.coco:
        option = "COCO_ROOT" if data.coco == os.environ.get("COCO_ROOT") else "--coco"
        root = _existing(option, data.coco, folder=True)
        return find_annotations(root, data.split, say)
    return None


def _existing(option: str, value: str, folder: bool) -> Path:
    is_as_wanted = os.path.isdir(value) if folder else os.path.isfile(value)
    if is_as_wanted:
        return Path(os.path.abspath(value))
    if not os.path.exists(value):
        raise InputError(f"{option} {value} does not exist. Check the path, or use --synthetic to run without it.")
    if foreign := describe_foreign(Path(value)):
        raise InputError(f"{option} {foreign}")
    wanted = "folder" if folder else "file"
    raise InputError(f"{option} {value} is not a {wanted}. {_instead(Path(value))}")


def _instead(path: Path) -> str:
    """What to do with a file that was given for a folder, or the other way round."""
    if path.is_dir():
        return "Name the .json file in it, or the dataset's folder with --coco."
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return "Name the folder that it is in."
    return f"If it is a COCO file, name it with --annotations instead. Otherwise {OWN_DATASET}."
