"""The modules beside a user's file that belong to it."""

import ast
import sys
from pathlib import Path

from ...model.errors import InputError, reason
from ...model.files import digest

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
