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
        return folder.named(split) or folder.refuse(f"has no single split {split!r}", folder.all_datasets())
    # Labels that a model made are a dataset too, if there is no other.
    for takes_scores in (False, True):
        for files in folder.searches():
            for wanted in _DEFAULT_SPLITS:
                if len(matches := folder.matches(files, wanted)) == 1:
                    return matches[0]
            datasets = folder.contents.datasets_among([path for path in files if takes_scores or not has_scores(path)])
            if len(datasets) > 1:
                folder.refuse("holds several datasets", datasets)
            if datasets:
                if others := [path for path in folder.files() if path != datasets[0]]:
                    say(_passing_over(*(str(path.relative_to(root)) for path in (*datasets, *others))))
                return datasets[0]
    folder.refuse("", [])


def _passing_over(chosen: str, *others: str) -> str:
    listed = ", ".join(others[:_MOST_LISTED]) + " and more" * (len(others) > _MOST_LISTED)
    return f"Using {chosen}, and passing over {listed}. --split FILE chooses another."


class _Folder:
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
            if found := self.contents.datasets_among([one for one in files if name_of(one).lower() == name.lower()]):
                return found
        return []

    def named(self, name: str) -> Path | None:
        if name.lower().endswith(".json") and (self._root / name).is_file():
            return self._root / name
        found = next(filter(None, (self.matches(files, name) for files in self.searches())), [])
        return found[0] if len(found) == 1 else None

    def refuse(self, problem: str, datasets: list[Path]) -> NoReturn:
        causes = "".join(f"\n  {cause}" for cause in list(self.contents.refusals.values())[:_MOST_LISTED])
        if datasets:
            choices = "".join(f"\n  {path}: --split {_spelled(self._own_name(path))}" for path in datasets)
            raise InputError(f"{self._root} {problem}. Choose one:{choices}" + f"\nPassed over:{causes}" * bool(causes))
        remedy = f"Name it with --annotations FILE --images DIR in place of --coco; or {OWN_DATASET}."
        raise InputError(
            describe_foreign(self._root)
            or f"no annotation file in {self._root}: no .json file there is a COCO dataset. {remedy}{causes}"
        )

    def _own_name(self, path: Path) -> str:
        """The shortest value of --split that chooses this file."""
        short = [name for name in (split_of(path), path.stem) if name != self._root.name and name[:1].isalnum()]
        return next(
            (name for name in short if self.named(name) == path), f"./{path.relative_to(self._root).as_posix()}"
        )


def _spelled(name: str) -> str:
    """Always in quotes, which a shell takes off."""
    return quoted if (quoted := shlex.quote(name)) != name else f"'{name}'"
