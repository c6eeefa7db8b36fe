"""A commit beside the working tree, and the proof that each side has run its own code.

The new side runs in the working tree. The old side runs in a mirror of it, in a temporary folder. The mirror has the
commit's own .py files and changed files. All else is a link to the real thing, up to the root of the file system, so
that compiled extensions, data and paths such as ../data serve both sides. `runtime/against.py` leads the old
side's imports there, and has both sides log what they load. A side that ran the other's code would give "no change",
so the logs are checked before and while anything is measured.
"""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..bench.commands import hooked_environment
from ..options.schema import NEW, OLD, Study
from ..report.words import name_list
from ..results.schema import Against
from ..runtime.against import Side
from ..runtime.model.files import digest, digest_of_code, glimpse, printable, stamp
from ..runtime.model.names import InputError, reason
from ..runtime.model.tasks import is_user_file
from ..runtime.user_code import is_installed, is_ours, is_users, with_neighbours
from .git import Commit

_COMPILED_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|cu|cuh|mm|pyx|pxd|pxi|rs|f90)$", re.IGNORECASE)


@contextlib.contextmanager
def checked_out(study: Study) -> Iterator["GitCheckout | None"]:
    revision = study.process.against
    if revision is None:
        yield None
        return
    if os.name != "posix":
        raise InputError("--against does not work on Windows. Use WSL, or run each commit alone and `compare` them.")
    what = study.what
    named = [word for word in what.tasks + what.script + what.command if is_user_file(word) and os.path.isfile(word)]
    with tempfile.TemporaryDirectory(prefix="against-") as scratch:
        try:
            checkout = GitCheckout(revision, named, Path(scratch).resolve())
        except OSError as error:
            raise InputError(
                f"--against: cannot copy the commit: {reason(error)}. Set TMPDIR to a folder with room."
            ) from None
        yield checkout


class GitCheckout:
    """Both sides. `pipelines` are the .py files that the command names."""

    def __init__(self, revision: str, pipelines: list[str], scratch: Path) -> None:
        commit = self._commit = Commit(revision, scratch)
        self._root = commit.root
        self._mirror = scratch / OLD
        if scratch.is_relative_to(self._root):
            raise InputError(f"{commit.title}: the temporary folder lies in the repository. Set TMPDIR to another.")
        self._changed = commit.changed_files()
        if compiled := sorted(filter(_COMPILED_SOURCE.search, self._changed)):
            raise InputError(
                f"{commit.title}: compiled sources differ ({name_list(compiled)}), but both sides would run one build. "
                "Install each in its own environment, and compare those with --python old=PATH --python new=PATH."
            )
        self._changed |= {file for file in commit.untracked_code() - commit.files if not is_installed(file)}
        self._added = self._changed - commit.files
        code = {file for file in commit.files if file.endswith(".py")}
        own = code | (self._changed - self._added)
        # A link to one of those must lead to the mirror's.
        places = {place for file in own for place in (self._root / file, *(self._root / file).parents)}
        links = {link for link in commit.links if Path(os.path.realpath(self._root / link)) in places}
        commit.check_out(own | links, self._twin(self._root))
        self._link_the_rest(own | links | self._take(pipelines))
        self._stamps = {file: stamp(self._root / file) for file in self._changed | code}
        digests = [(file, digest_of_code(str(self._root / file))) for file in sorted(self._changed)]
        self.against = Against(revision, commit.id, printable(commit.subject), digest(ascii(digests).encode()))
        names = sorted({os.path.basename(file) for file in self._changed | links})
        self.sides = {name: Side(str(scratch / name), str(self._root), name == OLD, names) for name in (OLD, NEW)}
        for side in self.sides.values():
            side.save()
        self._checked: object = None

    def variables_of(self, build: str) -> dict[str, str]:
        """With the folders in which a run in this process would find the repository's modules."""
        folders = (os.path.realpath(entry) for entry in sys.path)
        own = [folder for folder in folders if Path(folder).is_relative_to(self._root) and is_users(folder)]
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *own]))
        return hooked_environment(self.sides[build].variables() | {"PYTHONPATH": search_path})

    def _twin(self, path: Path) -> Path:
        return self._mirror / path.relative_to(path.anchor)

    def _take(self, pipelines: list[str]) -> set[str]:
        """A pipeline file that the commit lacks is copied from the working tree, with the new modules beside it."""
        taken = set()
        for pipeline in (Path(name).resolve() for name in pipelines):
            if pipeline.is_relative_to(self._root) and not self._twin(pipeline).exists():
                for file in with_neighbours(pipeline):
                    module = self._twin(
                        pipeline.parent / file.relative_to(pipeline.parent).parts[0].removesuffix(".py")
                    )
                    if file == pipeline or not (module.exists() or os.path.exists(f"{module}.py")):
                        taken.add(file)
        for file in taken:
            self._twin(file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, self._twin(file))
        return {str(file.relative_to(self._root)) for file in taken}

    def _link_the_rest(self, files: set[str]) -> None:
        """This comes last, so that nothing is written through a link."""
        folders = {Path.cwd(), *Path.cwd().parents, *(one for file in files for one in (self._root / file).parents)}
        for folder in folders:
            self._twin(folder).mkdir(parents=True, exist_ok=True)
        # A module or package that the commit lacks could hide one that it has.
        hidden = {self._root / file.removesuffix("/__init__.py") for file in self._added if file.endswith(".py")}
        for entry in (entry for folder in folders for entry in _entries(folder)):
            is_shared = entry.name not in ("__pycache__", ".git") and entry not in hidden
            if is_shared and not os.path.lexists(self._twin(entry)):
                self._twin(entry).symlink_to(entry)

    def verify(self, against: Against, has_run: bool) -> None:
        """Adds to `against` what the sides have loaded. Until the steps have run, they may import more."""
        state = has_run, [stamp(side.log) for side in self.sides.values()]
        if state == self._checked:
            return
        self._checked = state
        old, new = (self._files_of(name, has_run) for name in (OLD, NEW))
        if edited := sorted(file for file in new if stamp(self._root / file) != self._stamps[file]):
            raise InputError(f"{self._commit.title}: {edited[0]} has changed during the run. Start it again.")
        taken = old & self._added
        against.taken = sorted({*against.taken, *map(printable, taken)})
        against.loaded = sorted({*against.loaded, *map(printable, (old | new) & self._changed - taken)})

    def _files_of(self, name: str, has_run: bool) -> set[str]:
        """Those of the repository that this side has loaded. It raises where one was not its own."""
        own, others = set(), []
        for path in (path for path in self.sides[name].loaded() if not is_ours(path)):
            in_tree = _relative(Path(path), self._root)
            if name == OLD and in_tree in self._changed and in_tree not in self._added:
                raise InputError(
                    f"{self._commit.title}: the commit's side has loaded the working tree's {in_tree}, so a change "
                    "there would not show. Have your code name it by a relative path, or by one from __file__."
                )
            file = in_tree or _relative(Path(path), self._twin(self._root))
            if file in self._stamps:
                own.add(file)
            else:
                others.append(path)
        remedy = f"Install the checkout in editable mode, with `pip install -e {self._root}`, or put it on PYTHONPATH."
        for path in others:
            if file := next((file for file in self._changed - own if self._is_copy(path, file)), None):
                problem = f"it loads {path}, and not this checkout's {file}"
                raise InputError(f"{self._commit.title}: {problem}. {remedy} If you have, remove that other copy.")
        if has_run and not own - (self._added if name == OLD else set()):
            raise InputError(
                f"{self._commit.title}: the {name} side has loaded no code of {self._root}, so no change could show. "
                f"Run it in the repository of the code that is timed. {remedy}"
            )
        return own

    def _is_copy(self, path: str, file: str) -> bool:
        """Whether a module that was loaded is an installed copy of the repository's file, or that of another clone."""
        if os.path.basename(path) != os.path.basename(file):
            return False
        # A package may be installed under another name than its folder has.
        text = glimpse(Path(path))
        if text.strip() and text in (glimpse(self._root / file), glimpse(self._twin(self._root / file))):
            return True
        packages = [
            folder for folder in Path(file).parents if folder.name and str(folder / "__init__.py") in self._stamps
        ]
        in_package = packages and str(Path(file).relative_to(packages[-1].parent))
        if is_installed(path):
            installed = path.rpartition("-packages/")[2]
            return installed == in_package if in_package else f"/{file}".endswith(f"/{installed}")
        return "/" in file and path.endswith(f"/{in_package or file}")


def _relative(path: Path, folder: Path) -> str | None:
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else None


def _entries(folder: Path) -> list[Path]:
    """None of a folder that only the commit has, or that may not be listed."""
    try:
        return list(folder.iterdir())
    except OSError:
        return []
