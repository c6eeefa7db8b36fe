"""Telling datasets from the other JSON files in a folder, by what they hold."""

import json
import re
from pathlib import Path

from ...model.errors import InputError
from ...model.files import glimpse
from ..notes import Notes
from .index import NotADataset, parse_dataset
from .layouts import OWN_NAMES, is_named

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
