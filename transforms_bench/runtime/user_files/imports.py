"""The modules that a user's pipeline has imported, wherever they lie, and those that hide an installed one."""

from __future__ import annotations

import sys
import sysconfig
from pathlib import Path
from typing import Any

from ...model.files import digest_of_code
from ...model.interfaces import Import
from .neighbours import imported_names, with_neighbours

_OURS = str(Path(__file__).parents[2])
_STANDARD = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), "<frozen")
# The environment's record has their versions.
_RECORDED = ("torch", "torchvision", "numpy", "PIL", "pycocotools")


def is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def is_users(file: str) -> bool:
    return not file.startswith((_OURS + "/", _OURS + "\\", *_STANDARD)) and not is_installed(file)


def file_of(module: Any) -> str:
    """Read from its dict, since some modules import on any other access."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


class ImportWatch:
    """Made before the user's file is loaded."""

    def __init__(self, path: str) -> None:
        self._file = Path(path).resolve()
        self._search_path = list(sys.path)
        self._earlier = set(sys.modules)
        self._count = 0
        # The top-level names that the user's code imports, and the modules that have been told of.
        self._named = imported_names(self._file)
        self._told = set[str]()

    def news(self) -> list[Import]:
        """The user's own modules one by one, and as a whole each installed package that they import."""
        if len(sys.modules) == self._count:
            return []
        self._count = len(sys.modules)
        found = []
        while untold := [item for item in self._wanted() if item[0] not in self._told]:
            for name, place in untold:
                self._told.add(name)
                found.append(Import(name, place, digest_of_code(place)))
                if is_users(place):
                    self._named |= imported_names(Path(place))
        return found

    def _wanted(self) -> list[tuple[str, str]]:
        wanted = []
        for name, module in list(sys.modules.items()):
            if name in self._earlier and name.partition(".")[0] not in self._named:
                continue
            if not (file := file_of(module)) or file == str(self._file) or not Path(file).is_absolute():
                continue
            if is_users(file):
                wanted.append((name, file))
            elif name in self._named and name not in _RECORDED and is_installed(file) and name != "transforms_bench":
                wanted.append((name, str(Path(file).parent) if hasattr(module, "__path__") else file))
        return wanted

    def shadows(self) -> list[tuple[str, str, str]]:
        """Each name, with the file that the pipeline gets and the one that the interpreter would give without it."""
        folder = self._file.parent
        # Also those that a step will import later.
        parts = [file.relative_to(folder).parts[0] for file in with_neighbours(self._file)[1:]]
        own = {
            Path(part).stem: str(folder / part)
            for part in parts
            if not (folder / part).is_dir() or (folder / part / "__init__.py").exists()
        }
        own |= {
            name: file
            for name in set(sys.modules) - self._earlier
            if "." not in name and is_users(file := file_of(sys.modules[name])) and file
        }
        with_folder = list(sys.path)
        sys.path[:] = [entry for entry in self._search_path if Path(entry).resolve() != folder]
        try:
            origins = {name: _origin(name) for name in sorted(own)}
        finally:
            sys.path[:] = with_folder
        return [
            (name, own[name], found) for name, found in origins.items() if found and not found.startswith(own[name])
        ]


def _origin(name: str) -> str | None:
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next((spec.origin for spec in specs if spec and spec.has_location), None)
