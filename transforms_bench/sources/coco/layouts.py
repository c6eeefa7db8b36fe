"""What the names of a dataset's files say: which split each is, and where its images lie."""

import re
from pathlib import Path

from ..walking import holds_images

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
