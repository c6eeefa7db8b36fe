"""Loading a user's .py file, and pointing at the user's own line when it fails."""

from __future__ import annotations

import ast
import os
import re
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from ...model.enums import Kind
from ...model.errors import InputError, reason, suggest
from .imports import is_users
from .neighbours import forget_neighbours

_PREFIX = "transforms_bench_user_"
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
        text = f"{type(error).__name__}: {str(error)[:2000]}"
    except Exception:
        text = type(error).__name__
    line = users_line(error)
    return f"{text}\n  {line}" if line else text


def _error_in_worker(report: str) -> str:
    """A DataLoader passes a worker's error on as the text of its whole traceback."""
    *_, last_line = report.strip().splitlines()
    frames = [frame for frame in _PRINTED_FRAME.finditer(report) if is_users(frame["file"])]
    if not frames:
        return last_line
    return f"{last_line}\n  {frames[-1]['file']}, line {frames[-1]['line']}: {frames[-1]['code']}"


def users_line(error: BaseException) -> str | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users(frame.filename):
            return f"{frame.filename}, line {frame.lineno}: {frame.line}"
    return None
