"""What the names of a dataset's files say: which split each is, and where its images lie."""

import re
from pathlib import Path

from ..walking import holds_images

# Names that only a dataset has, and then those that other files have too.
OWN_NAMES = (
    *("annotations/instances_*.json", "instances_*.json"),  # COCO, CVAT
    *("_annotations.coco.json", "*/_annotations.coco.json"),  # Roboflow
    *("lvis_v*.json", "annotations/lvis_v*.json"),
)
USUAL_NAMES = (
    *OWN_NAMES,
    "result.json",  # Label Studio
    *("labels.json", "*/labels.json"),  # FiftyOne
    *("annotations.json", "*/annotations.json"),  # labelme
)
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|valid|validation|test)[0-9]*(?![a-z])", re.IGNORECASE)


def is_named(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(path.match(pattern) for pattern in patterns)


def split_of(path: Path) -> str:
    if path.stem.startswith(("instances_", "lvis_v")):
        return path.stem.split("_", 2 if path.stem.startswith("lvis") else 1)[-1]
    return path.stem if path.parent.name == "annotations" else path.parent.name


def find_images(annotations: Path) -> Path:
    """The most specific of the usual image folders; names are also searched below it."""
    parent = annotations.parent
    split = split_of(annotations)
    # As `train` for train_coco.json. Such a folder may as well hold the logs of training.
    words = [] if is_named(annotations, USUAL_NAMES) else [one[0] for one in _SPLIT_WORD.finditer(annotations.stem)]
    guesses = [folder for word in words for folder in (word, f"images/{word}", f"{word}_images")]
    for root in (parent.parent, parent) if parent.name == "annotations" else (parent,):
        for folder in (split, f"images/{split}", *guesses, "images", "data"):
            if (root / folder).is_dir() and (folder not in guesses or holds_images(root / folder)):
                return root / folder
    return parent.parent if parent.name == "annotations" else parent
