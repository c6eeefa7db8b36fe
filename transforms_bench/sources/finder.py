"""Finding the file that an annotation file means by an image's name."""

import os
import threading
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ..model.errors import InputError
from .notes import Notes, Unusable
from .walking import IMAGE_SUFFIXES, walk

Parts = tuple[str, ...]


def _split(name: str) -> Parts:
    parts = name.strip().replace("\\", "/").split("/")
    named = tuple(part for part in parts if part not in ("", "."))
    return named or ("",)


def _loosely(name: str) -> Parts:
    """A path without the differences that copying between systems brings: case, accents' form, URL escapes."""
    *folders, last = _split(unicodedata.normalize("NFC", unquote(name)).casefold())
    stem, suffix = os.path.splitext(last)
    return (*folders, stem if suffix in IMAGE_SUFFIXES else last)


def _shared_tail(first: Parts, second: Parts) -> int:
    """How many parts two paths have in common at their end."""
    shared = 0
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if one != other:
            break
        shared += 1
    return shared


class ImageFinder:
    """Finds each listed image under a folder, also where its path has changed."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder = folder
        self._names = names
        self._lock = threading.Lock()
        # The folders whose change could change an answer.
        self.searched = [folder]

    def find(self, name: str, notes: Notes) -> Path:
        direct = self._folder / name
        if os.path.isfile(direct) and not os.path.isabs(name):
            return direct
        with self._lock:
            found = self._search(name)
        if found is None and os.path.isfile(direct):
            return direct
        if found is None:
            raise Unusable("that are missing")
        if found != direct:
            notes.add("images found under another path", f"{name} as {found.relative_to(self._folder)}")
        return found

    def _search(self, name: str) -> Path | None:
        parts = _split(name)
        stem = _loosely(name)[-1]
        # The other listed names that could mean the same file.
        rivals = self._listed[stem] - {parts}
        if not rivals and ".." not in parts:
            # Spares a walk over a large folder in the usual case.
            for start in range(len(parts)):
                path = self._folder.joinpath(*parts[start:])
                if os.path.isfile(path):
                    return path
        fits = {}
        for path in self._present[stem]:
            fit = self._fit(parts, path)
            # A file that fits another listed name better is that name's.
            if all(self._fit(rival, path) <= fit for rival in rivals):
                fits[path] = fit
        if not fits:
            return None
        best_fit = max(fits.values())
        best = [path for path, fit in fits.items() if fit == best_fit]
        if len(best) > 1:
            raise InputError(
                f"the image name {name!r} is ambiguous: it fits both {best[0]} and {best[1]}. "
                "Point --images at the folder that holds the right one."
            )
        for rival in sorted(rivals):
            if self._fit(rival, best[0]) == best_fit:
                raise InputError(
                    f"{best[0]} is ambiguous: it fits both image names {name!r} and {'/'.join(rival)!r}. "
                    "Restore the folders that those names give, under --images."
                )
        return best[0]

    def _fit(self, parts: Parts, path: Path) -> tuple[int, int]:
        """Greater is better. The exact match only breaks a tie."""
        loose = _shared_tail(_loosely("/".join(parts)), _loosely(str(path)))
        exact = _shared_tail(parts, path.parts)
        return loose, exact

    @cached_property
    def _listed(self) -> dict[str, set[Parts]]:
        listed = defaultdict(set)
        for name in self._names:
            listed[_loosely(name)[-1]].add(_split(name))
        return listed

    @cached_property
    def _present(self) -> dict[str, list[Path]]:
        present = defaultdict(list)
        for parent, files in walk(self._folder):
            self.searched.append(parent)
            for file in files:
                if os.path.splitext(file)[1].lower() in IMAGE_SUFFIXES:
                    present[_loosely(file)[-1]].append(parent / file)
        return present
