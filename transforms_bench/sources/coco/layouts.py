"""Recognising where a dataset's folder keeps its annotations and images."""

import json
import re
import shlex
from pathlib import Path

from ...model.errors import InputError
from ...model.files import head_of, stamp
from ..foreign import OWN_DATASET, describe_foreign
from ..notes import Notes
from .index import NotADataset, parse_dataset

_USUAL = (
    *("annotations/instances_*.json", "instances_*.json"),  # COCO, CVAT
    *("_annotations.coco.json", "*/_annotations.coco.json"),  # Roboflow
    "result.json",  # Label Studio
    *("labels.json", "*/labels.json"),  # FiftyOne
    *("annotations.json", "*/annotations.json"),  # labelme
    *("lvis_v*.json", "annotations/lvis_v*.json"),
)
# Each is searched only if those before it have no answer, so that COCO's keypoints do not rival its instances.
_SEARCHES = (_USUAL, ("annotations/*.json", "*.json"), ("*/*.json",))
_DEFAULT_SPLITS = ("train2017", "train")
# Every run chooses anew, also with a warm cache. So a larger file is parsed only where its start leaves a doubt.
_QUICK_BYTES = 4 * 2**20
_MOST_LISTED = 5
_LIKE_COCO = re.compile(r'\{.*"(images|annotations|categories|licenses)"\s*:\s*\[\s*\{', re.DOTALL)


def find_annotations(root: Path, split: str | None) -> Path:
    contents, datasets = _Contents(), list[Path]()
    for patterns in _SEARCHES:
        paths = {path for pattern in patterns for path in root.glob(pattern) if path.is_file()}
        found = sorted(path for path in paths if not any(part[0] == "." for part in path.relative_to(root).parts))
        for thorough in (False, True):
            found = [path for path in found if contents.may_be_dataset(path, thorough)]
            if chosen := _choose(found, root, split):
                return chosen
        if (datasets := datasets or found) and not split:
            break
    causes = "".join(f"\n  {cause}" for cause in list(contents.refusals.values())[:_MOST_LISTED])
    if datasets:
        problem = f"has no single split {split!r}" if split else "holds several datasets"
        choices = "".join(f"\n  {path}: --split {_spelled(_own_name(path, datasets, root))}" for path in datasets)
        raise InputError(
            f"{root} {problem}. Choose one:{choices}" + (f"\nPassed over:{causes}" if split and causes else "")
        )
    raise InputError(
        describe_foreign(root)
        or f"no annotation file in {root}; looked for a COCO dataset in {', '.join(_SEARCHES[1] + _SEARCHES[2])}. "
        f"Name it with --annotations FILE --images DIR in place of --coco; or {OWN_DATASET}.{causes}"
    )


class _Contents:
    """Judges each file once."""

    def __init__(self) -> None:
        self._parsed: set[Path] = set()
        self.refusals: dict[Path, str] = {}

    def may_be_dataset(self, path: Path, thorough: bool) -> bool:
        if path not in self._parsed:
            head = head_of(path)
            start = head.decode(json.detect_encoding(head), "replace").lstrip()
            is_large, like_coco = stamp(path)[:1] > (_QUICK_BYTES,), bool(_LIKE_COCO.match(start))
            if is_large and not thorough and (like_coco or start.startswith("[")):
                return like_coco
            self._parsed.add(path)
            try:
                parse_dataset(path, Notes())
            except InputError as error:
                # A damaged dataset stays, or another split would be measured in its place without a word.
                is_train = (_split(path) if _is_usual(path) else path.stem).lower() in _DEFAULT_SPLITS
                if isinstance(error, NotADataset) or not (is_train or like_coco):
                    self.refusals[path] = str(error)
        return path not in self.refusals


def _choose(datasets: list[Path], root: Path, split: str | None) -> Path | None:
    if not split and len(datasets) == 1:
        return datasets[0]
    for wanted in (split,) if split else _DEFAULT_SPLITS:
        # The last spelling tells apart paths that differ in letter case alone.
        for matches in (
            [path for path in datasets if _split(path).lower() == wanted.lower()],
            [path for path in datasets if path.stem.lower() == wanted.lower()],
            [path for path in datasets if path == root / wanted],
        ):
            if len(matches) == 1:
                return matches[0]
    return None


def _own_name(path: Path, datasets: list[Path], root: Path) -> str:
    """The shortest value of --split that chooses this file."""
    short = (name for name in (_split(path), path.stem) if _choose(datasets, root, name) == path and name[:1].isalnum())
    return next(short, f"./{path.relative_to(root).as_posix()}")


def _spelled(name: str) -> str:
    """Always in quotes, which a shell takes off."""
    return quoted if (quoted := shlex.quote(name)) != name else f"'{name}'"


def _is_usual(path: Path) -> bool:
    return any(path.match(pattern) for pattern in _USUAL)


def _split(path: Path) -> str:
    if path.stem.startswith(("instances_", "lvis_v")):
        return path.stem.split("_", 2 if path.stem.startswith("lvis") else 1)[-1]
    return path.stem if path.parent.name == "annotations" else path.parent.name


def find_images(annotations: Path) -> Path:
    """The most specific of the usual image folders; names are also searched below it."""
    parent, split = annotations.parent, _split(annotations)
    # The folder `labels` beside labels.json holds no images, but `train` beside train.json does.
    stem = split if _is_usual(annotations) else annotations.stem
    for root in (parent.parent, parent) if parent.name == "annotations" else (parent,):
        for folder in (split, f"images/{split}", f"images/{stem}", "images", "data", stem):
            if (root / folder).is_dir():
                return root / folder
    return parent.parent if parent.name == "annotations" else parent
