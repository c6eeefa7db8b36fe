"""The modules that a user's pipeline has imported, wherever they lie, and those that hide an installed one."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ...model.files import digest_of_code
from ...model.interfaces import Import
from .neighbours import imported_names, with_neighbours

_OURS = str(Path(__file__).parents[2])
_STANDARD = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), "<frozen")
# A result already records their versions.
_RECORDED = ("torch", "torchvision", "numpy", "PIL", "pycocotools", "transforms_bench")


def is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def is_ours(file: str) -> bool:
    return file.startswith((_OURS + "/", _OURS + "\\"))


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not is_installed(file)


@functools.lru_cache(4096)
def is_users(file: str) -> bool:
    return not is_ours(file) and not is_standard(file) and not is_installed(file)


def file_of(module: Any) -> str:
    """Read from its dict, since some modules import on any other access."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else ""


class ImportWatch:
    """Follows what a user's file imports. It must be made before that file is loaded, unless that is the program."""

    def __init__(self, path: str, is_running: bool = False) -> None:
        self._file = Path(path).resolve()
        self._search_path = list(sys.path)
        self._earlier = {"__main__", "__mp_main__"} if is_running else set(sys.modules)
        self._module_count = 0
        # The top-level names that the user's code imports.
        self._named = imported_names(self._file)
        self._reported = set[str]()

    def new_imports(self) -> list[Import]:
        """The user's own modules one by one, and as a whole each installed package that they import."""
        if len(sys.modules) == self._module_count:
            return []
        self._module_count = len(sys.modules)
        found = []
        # Each of the user's modules may name further packages.
        while unreported := self._unreported():
            for name, place in unreported:
                self._reported.add(name)
                found.append(Import(name, place, digest_of_code(place)))
                if is_users(place):
                    self._named |= imported_names(Path(place))
        return found

    def _unreported(self) -> list[tuple[str, str]]:
        """Each module's name, with its file or its package's folder."""
        found = []
        for name, module in list(sys.modules.items()):
            if name in self._reported:
                continue
            if name in self._earlier and name.partition(".")[0] not in self._named:
                continue
            file = file_of(module)
            if not file or file == str(self._file) or not Path(file).is_absolute():
                continue
            if is_users(file):
                found.append((name, file))
            elif name in self._named and name not in _RECORDED and is_installed(file):
                is_package = hasattr(module, "__path__")
                found.append((name, str(Path(file).parent) if is_package else file))
        return found

    def shadows(self) -> list[tuple[str, str, str]]:
        """Each name, with the file that the pipeline gets and the one that the interpreter would give without it."""
        folder = self._file.parent
        own = self._own_modules()
        with_folder = list(sys.path)
        sys.path[:] = [entry for entry in self._search_path if Path(entry).resolve() != folder]
        try:
            origins = {name: _origin(name) for name in sorted(own)}
        finally:
            sys.path[:] = with_folder
        return [
            (name, own[name], found) for name, found in origins.items() if found and not found.startswith(own[name])
        ]

    def _own_modules(self) -> dict[str, str]:
        """Where each of the user's top-level modules and packages lies."""
        folder = self._file.parent
        own = {}
        # These include the ones that a step will import later.
        _, *neighbours = with_neighbours(self._file)
        for neighbour in neighbours:
            top = folder / neighbour.relative_to(folder).parts[0]
            if not top.is_dir() or (top / "__init__.py").exists():
                own[top.stem] = str(top)
        for name in set(sys.modules) - self._earlier:
            if "." not in name:
                file = file_of(sys.modules[name])
                if file and is_users(file):
                    own[name] = file
        return own


def _origin(name: str) -> str | None:
    specs = (finder.find_spec(name, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next((spec.origin for spec in specs if spec and spec.has_location), None)
