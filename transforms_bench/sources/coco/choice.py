"""Choosing the annotation file in a dataset's folder."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from ...model.errors import InputError
from ..foreign import OWN_DATASET, describe_foreign
from .contents import Contents, has_scores
from .layouts import USUAL_NAMES, split_of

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
