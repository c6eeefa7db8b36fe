"""The user's own code: telling it from ours and from libraries, loading it, and naming its lines.

A file is the user's unless it is ours, Python's or installed. By that one rule, an error points at their line, and a
result lists the modules whose change would make it another study.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import importlib
import inspect
import itertools
import linecache
import os
import re
import signal
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .model.files import digest, digest_of_code, glimpse
from .model.messages import Import
from .model.names import InputError, Kind, reason, suggest

_OURS = str(Path(__file__).parents[1])
_STANDARD = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), "<frozen")
# A result already records their versions.
_RECORDED = ("torch", "torchvision", "numpy", "PIL", "pycocotools", "transforms_bench")
# In the first paragraph of each file that `tune` writes.
TUNES_SIGNATURE = "written by `transforms-bench tune`"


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


# --- Lines of the user's code, as reports name them.


def is_written_by_tune(path: Path) -> bool:
    opening, _, _ = glimpse(path).partition(b"\n\n")
    return TUNES_SIGNATURE.encode() in b" ".join(opening.replace(b"#", b"").split())


@functools.lru_cache(4096)
def has_users_lines(file: str) -> bool:
    """A file of `tune` lies among the user's own, and stands between their line and what that calls."""
    return is_users(file) and not is_written_by_tune(Path(file))


def describe_line(file: str, number: int) -> str:
    source = linecache.getline(file, number).strip()
    place = f"{short_path(file)}, line {number}"
    return f"{place}: {source}" if source else place


def calling_line() -> str:
    """The user's own. Where all of the program is installed, the innermost line that is not ours."""
    stack = [(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(inspect.currentframe())]
    lines = [(file, number) for file, number in stack if not is_ours(file)]
    own = [(file, number) for file, number in lines if has_users_lines(file)]
    # A console script's only line says nothing.
    if own == lines[-1:] and not own[0][0].endswith(".py"):
        own = []
    return describe_line(*(own or lines)[0])


def calling_packages() -> list[str]:
    """Those between the user's innermost line and here."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    theirs = itertools.takewhile(lambda frame: not has_users_lines(frame.f_code.co_filename), frames)
    names = [str(frame.f_globals.get("__name__")) for frame in theirs if not is_ours(frame.f_code.co_filename)]
    return list(dict.fromkeys(name.partition(".")[0] for name in names))


def defining_line(function: Any) -> str:
    """Empty unless the function is the user's own."""
    code = getattr(function, "__code__", None)
    return describe_line(code.co_filename, code.co_firstlineno) if code and has_users_lines(code.co_filename) else ""


def line_naming(name: str, function: Any) -> str:
    """The first line in a function of the user's that has the name, or else the one that defines it."""
    if not defining_line(function):
        return ""
    code = function.__code__
    for number in sorted({number for _, number in dis.findlinestarts(code) if number}):
        if re.search(rf"{re.escape(name)}\b", linecache.getline(code.co_filename, number)):
            return describe_line(code.co_filename, number)
    return defining_line(function)


def short_path(path: str) -> str:
    """Reports are passed around, so they name no more of a path than tells the file."""
    if "site-packages" in path:
        return path.rpartition("site-packages" + os.sep)[2]
    return os.path.basename(path)


def is_from_signal_handler(error: Exception) -> bool:
    """A handler runs wherever the thread happens to be, and its error is meant for the script."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


# --- The modules beside a user's file that belong to it.

# A source checkout of these may lie beside the file, and must never be imported twice.
_NEVER_NEIGHBOURS = ("torch", "torchvision", "transforms_bench")


def with_neighbours(path: Path) -> list[Path]:
    """The file, and the modules and packages beside it that it or they import, also inside functions."""
    found = [path.resolve()]
    parent = found[0].parent
    # The list grows as it is walked.
    for file in found:
        for name in sorted(imported_names(file) - set(_NEVER_NEIGHBOURS)):
            candidates = [parent / f"{name}.py", *sorted((parent / name).rglob("*.py"))]
            found += [candidate for candidate in candidates if candidate.is_file() and candidate not in found]
    return found


def imported_names(file: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, OSError):  # Loading the file says so, if it matters.
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


def digest_with_neighbours(path: str) -> str:
    """Of the file and its neighbours, without running them."""
    try:
        contents = [file.read_bytes() for file in with_neighbours(Path(path))]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {reason(error)}. Check the path.") from None
    return digest(*contents)


def forget_neighbours(folder: Path, keep: set[str]) -> None:
    """Unload the modules that came from `folder`, except those named in `keep`."""
    for name in set(sys.modules) - keep:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        top = name.partition(".")[0]
        if not isinstance(file, str) or not file.endswith(".py") or top in _NEVER_NEIGHBOURS:
            continue
        if Path(file) == folder / f"{top}.py" or folder / top in Path(file).parents:
            del sys.modules[name]


# --- Loading a user's .py file, and pointing at the user's own line when it fails.

_PREFIX = "transforms_bench_user_"
_LONGEST_MESSAGE = 2000
_PRINTED_FRAME = re.compile(r'^  File "(?P<file>.+)", line (?P<line>\d+), in .*\n    (?P<code>.*)', re.MULTILINE)
# The last file's folder, the modules from before it, and its own. The next file may have neighbours of the same names.
_loaded: list[tuple[Path, set[str], types.ModuleType]] = []


def read_kind(path: str) -> Kind:
    """The file's kind, without running it where that can be told from its text."""
    tree = _parse(path)
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name) and node.id == "kind"]
    assigned = [name for name in names if isinstance(name.ctx, ast.Store)]
    imported = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    if "kind" not in imported and "*" not in imported:
        if not assigned:
            return Kind.CLASSIFICATION
        for node in tree.body:
            if isinstance(node, ast.Assign) and node.targets == assigned and isinstance(node.value, ast.Constant):
                return _checked_kind(node.value.value, path)
    search_path = list(sys.path)
    folder = os.getcwd()
    try:
        return load_user_file(path)[1]
    finally:
        sys.path[:] = search_path
        os.chdir(folder)


def load_user_file(path: str) -> tuple[Any, Kind]:
    """Its variants and kind. Its folder stays on sys.path, for imports inside its functions; the caller undoes it."""
    file = Path(path).resolve()
    code = compile_file(str(file))
    module = types.ModuleType(_PREFIX + file.stem.replace(".", "_"))
    enter_folder(file, module)
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        exec(code, vars(module))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise InputError(f"{path} could not be loaded. {describe_error(error)}") from None
    if not hasattr(module, "variants"):
        raise InputError(
            f'{path} does not set `variants`. Add, at the top level: variants = {{"mine": Compose([...])}}. '
            f"For a training script, use: --script {path}"
        )
    return module.variants, _checked_kind(getattr(module, "kind", Kind.CLASSIFICATION), path)


def last_loaded() -> types.ModuleType:
    return _loaded[-1][2]


def enter_folder(file: Path, module: types.ModuleType) -> None:
    while _loaded:
        forget_neighbours(*_loaded.pop()[:2])
    _loaded.append((file.parent, set(sys.modules), module))
    sys.path.insert(0, str(file.parent))


def compile_file(path: str) -> types.CodeType:
    try:
        return compile(_parse(path), path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{path} could not be loaded. {describe_error(error)}") from None


def _parse(path: str) -> ast.Module:
    try:
        return ast.parse(Path(path).read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}. Check the path and its permissions.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} could not be loaded. {describe_error(error)}") from None


def _checked_kind(kind: Any, path: str) -> Kind:
    if kind not in list(Kind):
        raise InputError(f"{path}: unknown kind {kind!r}. {suggest(str(kind), Kind)}")
    return Kind(kind)


def describe_error(error: BaseException) -> str:
    """The error, and the last line of the user's own code on the way to it."""
    if isinstance(error, SyntaxError) and error.lineno:
        return f"SyntaxError: {error.msg}\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    try:
        if "Original Traceback" in str(error):
            return _error_in_worker(str(error))
        text = f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}"
    except Exception:
        text = type(error).__name__
    line = users_line(error)
    return f"{text}\n  {line}" if line else text


def _error_in_worker(report: str) -> str:
    """A DataLoader passes a worker's error on as the text of its whole traceback."""
    _, *ending = report.strip().rpartition('\n  File "')[2].splitlines()
    message = "\n".join(itertools.dropwhile(lambda line: line.startswith(" "), ending))[:_LONGEST_MESSAGE]
    frames = [frame for frame in _PRINTED_FRAME.finditer(report) if is_users(frame["file"])]
    if not frames:
        return message
    return f"{message}\n  {frames[-1]['file']}, line {frames[-1]['line']}: {frames[-1]['code']}"


def users_line(error: BaseException) -> str | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users(frame.filename):
            return f"{frame.filename}, line {frame.lineno}: {frame.line}"
    return None


# --- --apply: calling a file's `speed_up` on a script's DataLoader, as two lines in the script would.

# With "0", the speed_up of a file that `tune` wrote does nothing.
SPEED_UP_VARIABLE = "TRANSFORMS_BENCH_SPEED_UP"


@contextlib.contextmanager
def variable_set(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before


def apply_file(path: str, loader: Any) -> None:
    file = Path(path)
    try:
        # By its name, under which a spawned worker, or whoever loads a checkpoint, will look for it.
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        module = importlib.import_module(file.stem)
        if not file_of(module) or not file.samefile(file_of(module)):
            raise InputError(f"the script has another module named {file.stem}. Rename {file.name}.")
        if not hasattr(module, "speed_up"):
            raise InputError(
                f"{file.name} has no speed_up(). Write it anew with: tune --output {file.name} --overwrite"
            )
        with variable_set(SPEED_UP_VARIABLE, "1"):
            module.speed_up(loader)
    except InputError:
        raise
    except Exception as error:
        is_refusal = str(error).startswith("speed_up ")
        raise InputError(str(error) if is_refusal else f"{file.name} failed. {describe_error(error)}") from None
