"""Deciding where samples come from: a COCO dataset, a folder of images or the generator.

A source that was named and is not there is an error, and never falls back to another. In a dataset's folder, the
annotation file is chosen by its name and its content. Where several could be meant, the error lists them.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..options.schema import Data
from ..runtime.model.files import glimpse, printable
from ..runtime.model.names import DataKind, InputError, Kind
from .annotations import draw_coco
from .coco import NotADataset, parse_dataset
from .folders import IMAGE_SUFFIXES, OWN_DATASET, describe_foreign, holds_images
from .images import DrawLog, Drawn, draw_folder
from .notes import Notes
from .synthetic import draw_synthetic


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


# --- Choosing the annotation file in a dataset's folder.

# Names that only a dataset has.
OWN_NAMES = (
    # COCO, CVAT
    "annotations/instances_*.json",
    "instances_*.json",
    # Roboflow
    "_annotations.coco.json",
    "*/_annotations.coco.json",
    # LVIS
    "lvis_v*.json",
    "annotations/lvis_v*.json",
)
# With the names that other files have too.
USUAL_NAMES = (
    *OWN_NAMES,
    # Label Studio
    "result.json",
    # FiftyOne
    "labels.json",
    "*/labels.json",
    # labelme
    "annotations.json",
    "*/annotations.json",
)
# Each is searched only if those before it have no answer, so that COCO's keypoints do not rival its instances.
_SEARCHES = (
    USUAL_NAMES,
    ("annotations/*.json", "*.json"),
    ("*/*.json",),
    ("*/annotations/*.json", "*/*/_annotations.coco.json"),
)
_DEFAULT_SPLITS = ("train2017", "train")
_MOST_LISTED = 5


def find_annotations(root: Path, split: str | None, say: Callable[[str], None]) -> Path:
    folder = _Folder(root)
    if split:
        if named := folder.named(split):
            return named
        folder.refuse(f"has no single split {split!r}", folder.all_datasets())
    # Labels that a model made are a dataset too, if there is no other.
    for takes_scores in (False, True):
        for files in folder.searches():
            for wanted in _DEFAULT_SPLITS:
                matches = folder.matches(files, wanted)
                if len(matches) == 1:
                    return matches[0]
            candidates = [path for path in files if takes_scores or not has_scores(path)]
            datasets = folder.contents.datasets_among(candidates)
            if len(datasets) > 1:
                folder.refuse("holds several datasets", datasets)
            if datasets:
                chosen = datasets[0]
                if others := [path for path in folder.files() if path != chosen]:
                    say(_passing_over(root, chosen, others))
                return chosen
    folder.refuse("", [])


def _passing_over(root: Path, chosen: Path, others: list[Path]) -> str:
    listed = ", ".join(str(path.relative_to(root)) for path in others[:_MOST_LISTED])
    if len(others) > _MOST_LISTED:
        listed += " and more"
    return f"Using {chosen.relative_to(root)}, and passing over {listed}. --split FILE chooses another."


class _Folder:
    """The JSON files in a dataset's folder, searched only as far as a question needs."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.contents = Contents()
        self._found: dict[tuple[str, ...], list[Path]] = {}

    def searches(self) -> Iterator[list[Path]]:
        for patterns in _SEARCHES:
            if patterns not in self._found:
                found = {path for pattern in patterns for path in self._root.glob(pattern) if path.is_file()}
                self._found[patterns] = sorted(filter(self._is_visible, found))
            yield self._found[patterns]

    def _is_visible(self, path: Path) -> bool:
        return not any(part.startswith(".") for part in path.relative_to(self._root).parts)

    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for files in self.searches() for path in files))

    def all_datasets(self) -> list[Path]:
        return self.contents.datasets_among(self.files())

    def matches(self, files: list[Path], name: str) -> list[Path]:
        """The datasets of this split, or else of this file name."""
        for name_of in (split_of, lambda path: path.stem):
            named = [path for path in files if name_of(path).lower() == name.lower()]
            if found := self.contents.datasets_among(named):
                return found
        return []

    def named(self, name: str) -> Path | None:
        if name.lower().endswith(".json") and (self._root / name).is_file():
            return self._root / name
        for files in self.searches():
            if found := self.matches(files, name):
                return found[0] if len(found) == 1 else None
        return None

    def refuse(self, problem: str, datasets: list[Path]) -> NoReturn:
        causes = "".join(f"\n  {cause}" for cause in list(self.contents.refusals.values())[:_MOST_LISTED])
        if datasets:
            choices = "".join(f"\n  {path}: --split {_quoted(self._own_name(path))}" for path in datasets)
            passed_over = f"\nPassed over:{causes}" if causes else ""
            raise InputError(f"{self._root} {problem}. Choose one:{choices}{passed_over}")
        if foreign := describe_foreign(self._root):
            raise InputError(foreign)
        remedy = f"Name it with --annotations FILE --images DIR in place of --coco; or {OWN_DATASET}."
        raise InputError(f"no annotation file in {self._root}: no .json file there is a COCO dataset. {remedy}{causes}")

    def _own_name(self, path: Path) -> str:
        """The shortest value of --split that chooses this file."""
        for name in (split_of(path), path.stem):
            if name != self._root.name and name[:1].isalnum() and self.named(name) == path:
                return name
        return f"./{path.relative_to(self._root).as_posix()}"


def _quoted(name: str) -> str:
    """Always in quotes, which a shell takes off."""
    quoted = shlex.quote(name)
    return f"'{name}'" if quoted == name else quoted


# --- Telling datasets from the other JSON files in a folder, by what they hold.

# Every run chooses anew, also with a warm cache. So a larger file is parsed only where its start leaves a doubt.
_QUICK_BYTES = 4 * 2**20

_LIKE_COCO = re.compile(r'\{.*"(images|annotations|categories|licenses)"\s*:\s*\[\s*\{', re.DOTALL)
_LOG = re.compile(r"\{.*\}\r?\n\{")


class Contents:
    """Tells which files are datasets, and parses each at most once."""

    def __init__(self) -> None:
        self._parsed: set[Path] = set()
        # Why each file that was parsed is no dataset.
        self.refusals: dict[Path, str] = {}

    def datasets_among(self, paths: list[Path]) -> list[Path]:
        likely = [path for path in paths if self._is_likely(path)]
        if len(likely) <= 1:
            return likely
        return [path for path in likely if self._is_dataset(path)]

    def _is_likely(self, path: Path) -> bool:
        if path not in self._parsed and _is_large(path):
            start = _start_of(path)
            if _LIKE_COCO.match(start):
                return True
            if start.startswith("["):
                return False
        return self._is_dataset(path)

    def _is_dataset(self, path: Path) -> bool:
        if path not in self._parsed:
            self._parsed.add(path)
            try:
                parse_dataset(path, Notes())
            except InputError as error:
                # A damaged dataset stays, so that its error shows and no other split is measured in its place.
                is_meant = is_named(path, OWN_NAMES) or "train" in path.stem.lower()
                if isinstance(error, NotADataset) or not is_meant or _LOG.match(_start_of(path)):
                    self.refusals[path] = str(error)
        return path not in self.refusals


def has_scores(path: Path) -> bool:
    """As a model's predictions have, also where they are saved as a whole dataset."""
    return bool(re.search(rb'"score"\s*:', glimpse(path, middle=True)))


def _is_large(path: Path) -> bool:
    try:
        return path.stat().st_size > _QUICK_BYTES
    except OSError:
        return False


def _start_of(path: Path) -> str:
    head = glimpse(path)
    return head.decode(json.detect_encoding(head), "replace").lstrip()


# --- What the names of a dataset's files say: which split each is, and where its images lie.

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|valid|validation|test)[0-9]*(?![a-z])", re.IGNORECASE)


def is_named(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(path.match(pattern) for pattern in patterns)


def split_of(path: Path) -> str:
    if path.stem.startswith("instances_"):
        return path.stem.removeprefix("instances_")
    if path.stem.startswith("lvis_v"):
        # As in lvis_v1_train.
        return path.stem.split("_", maxsplit=2)[-1]
    return path.stem if path.parent.name == "annotations" else path.parent.name


def find_images(annotations: Path) -> Path:
    """The most specific of the usual image folders; names are also searched below it."""
    parent = annotations.parent
    split = split_of(annotations)
    guesses = _guessed_folders(annotations)
    roots = [parent.parent, parent] if parent.name == "annotations" else [parent]
    for root in roots:
        for name in (split, f"images/{split}", *guesses, "images", "data"):
            folder = root / name
            # A guessed folder may as well hold the logs of training.
            if folder.is_dir() and (name not in guesses or holds_images(folder)):
                return folder
    return roots[0]


def _guessed_folders(annotations: Path) -> list[str]:
    """Such as `train` for train_coco.json."""
    if is_named(annotations, USUAL_NAMES):
        return []
    guesses = []
    for match in _SPLIT_WORD.finditer(annotations.stem):
        word = match[0]
        guesses += [word, f"images/{word}", f"{word}_images"]
    return guesses
