"""One side of --against, as each of its Python processes sees it. `builds/checkout.py` tells the whole story.

pip has three ways to make a checkout importable: a folder on sys.path, a finder of its own, and a tree of links. So the
old side does not ask how it was installed. Wherever a search or its result really lies in the working tree, it takes
the same place in the mirror.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import pkgutil
import sys
from dataclasses import asdict, dataclass
from importlib import _bootstrap_external
from typing import Any

from .patches import Patches
from .user_code import is_installed, is_ours

SIDE_VARIABLE = "TRANSFORMS_BENCH_SIDE"
_realpath = functools.lru_cache(4096)(os.path.realpath)


@dataclass
class Side:
    """Its settings, its log and the bytecode of the repository's modules lie beside its folder."""

    # Only the old side has one: the mirror of the file system.
    folder: str
    root: str
    is_old: bool
    # Of the files that differ between the sides, without their folders.
    changed_names: list[str]

    @property
    def log(self) -> str:
        return f"{self.folder}.log"

    def save(self) -> None:
        with open(f"{self.folder}.json", "w") as settings, open(self.log, "w"):
            json.dump(asdict(self), settings)

    def variables(self) -> dict[str, str]:
        return {SIDE_VARIABLE: f"{self.folder}.json", "PWD": self.working_folder()}

    def working_folder(self) -> str:
        return self.moved(os.getcwd())

    def loaded(self) -> set[str]:
        """The real paths of all that its processes have loaded of the repository, or under a changed file's name."""
        with open(self.log, "rb") as log:
            return set(os.fsdecode(log.read()).split("\0")[:-1])

    def moved(self, path: str) -> str:
        """Where this side has that file or folder."""
        real = _realpath(os.path.abspath(path))
        # The harness is the same on both sides, also where it lies in the repository.
        stays = not self.is_old or not self._is_in_tree(real) or is_ours(f"{real}/")
        return path if stays or _realpath(self.folder + real) == real else self.folder + real

    def _is_in_tree(self, real: str) -> bool:
        return f"{real}/".startswith(os.path.join(self.root, ""))

    def install(self) -> None:
        self._log_what_is_loaded()
        self._keep_bytecode_out_of_tree()
        if self.is_old:
            sys.path_hooks.insert(0, self._finder_in_mirror)
            sys.path_importer_cache.clear()
            sys.meta_path.insert(0, self)

    def _log_what_is_loaded(self) -> None:
        """An audit hook sees all code that runs, however it was found, and each file that Python opens."""
        names = set(self.changed_names)
        # Code is also opened in order to be read, as for a traceback.
        data_names = {name for name in names if not name.endswith(".py")}
        seen = set()

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "exec":
                file = getattr(arguments[0], "co_filename", "")
            elif event == "open" and data_names and os.path.basename(str(arguments[0])) in data_names:
                if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                    return
                file = str(arguments[0])
            else:
                return
            if file not in seen:
                seen.add(file)
                # The run may have ended, or the working folder may be gone.
                with contextlib.suppress(OSError, ValueError):
                    real = _realpath(os.path.abspath(file))
                    if self._is_in_tree(real.removeprefix(self.folder)) or os.path.basename(real) in names:
                        with open(self.log, "ab") as log:
                            log.write(os.fsencode(real) + b"\0")

        sys.addaudithook(hook)

    def _keep_bytecode_out_of_tree(self) -> None:
        own_place = _bootstrap_external.cache_from_source

        def cache_from_source(path: Any, *arguments: Any, **keywords: Any) -> Any:
            real = _realpath(os.path.abspath(path))
            # An environment may lie in the repository, and compiling all of torch takes long.
            if self._is_in_tree(real) and not is_installed(real):
                path = f"{self.folder}.bytecode{real}"
            return own_place(path, *arguments, **keywords)

        Patches().set(_bootstrap_external, "cache_from_source", cache_from_source)

    def _finder_in_mirror(self, entry: str) -> Any:
        if not os.path.exists(entry) or self.moved(entry) == entry:
            raise ImportError
        return pkgutil.get_importer(self.moved(entry))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        finders = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.has_location and self.moved(str(spec.origin)) != spec.origin:
            return importlib.util.spec_from_file_location(name, self.moved(str(spec.origin)))
        return spec


def install() -> None:
    if SIDE_VARIABLE in os.environ:
        with open(os.environ[SIDE_VARIABLE]) as settings:
            Side(**json.load(settings)).install()
