"""Recognising where a dataset's folder keeps its annotations and images."""

from pathlib import Path

from ...model.errors import InputError

_PATTERNS = (
    *("annotations/instances_*.json", "instances_*.json"),  # COCO, CVAT
    *("_annotations.coco.json", "*/_annotations.coco.json"),  # Roboflow
    "result.json",  # Label Studio
    *("labels.json", "*/labels.json"),  # FiftyOne
    *("annotations.json", "*/annotations.json"),  # labelme
    *("lvis_v*.json", "annotations/lvis_v*.json"),
)
_FALLBACK_PATTERNS = ("annotations/*.json", "*.json")
_DEFAULT_SPLITS = ("train2017", "train")


def _split(path: Path) -> str:
    if path.stem.startswith(("instances_", "lvis_v")):
        return path.stem.split("_", 2 if path.stem.startswith("lvis") else 1)[-1]
    return path.stem if path.parent.name == "annotations" else path.parent.name


def find_annotations(root: Path, split: str | None) -> Path:
    for patterns in (_PATTERNS, _FALLBACK_PATTERNS):
        found = sorted({path for pattern in patterns for path in root.glob(pattern) if path.name[0] != "."})
        if found:
            break
    else:
        raise InputError(
            f"no annotation file in {root}; looked for {', '.join(_PATTERNS + _FALLBACK_PATTERNS)}. "
            "Name it with --annotations FILE --images DIR."
        )
    if split is None and len(found) == 1:
        return found[0]
    for wanted in (split,) if split else _DEFAULT_SPLITS:
        matches = [path for path in found if _split(path).lower() == wanted.lower()]
        if len(matches) == 1:
            return matches[0]
    problem = f"has no single split {split!r}" if split else "holds several annotation files"
    candidates = "".join(f"\n  {path} (split {_split(path)!r})" for path in found)
    raise InputError(f"{root} {problem}. Choose one with --split or --annotations:{candidates}")


def find_images(annotations: Path) -> Path:
    """The most specific of the usual image folders; names are also searched below it."""
    parent, split = annotations.parent, _split(annotations)
    for root in (parent.parent, parent) if parent.name == "annotations" else (parent,):
        for folder in (split, f"images/{split}", "images", "data"):
            if (root / folder).is_dir():
                return root / folder
    return parent.parent if parent.name == "annotations" else parent
