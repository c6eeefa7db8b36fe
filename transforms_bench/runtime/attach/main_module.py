"""A spawned worker imports the script. One that has no guard for `__main__` would run again there, and train."""

from __future__ import annotations

import ast
import multiprocessing.spawn
import pickle
import traceback
import types
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from ..patches import Patches


def keep_unguarded_script_from_workers(main_file: str) -> None:
    """The workers then have all that the script imported, but nothing that it defined itself."""
    if _is_behind_guard(main_file):
        return
    own_preparation = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {key: value for key, value in own_preparation(name).items() if not key.startswith("init_main_from")}

    def reducer_override(_: Any, value: Any) -> Any:
        is_defined_there = isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__"
        if is_defined_there and multiprocessing.context.get_spawning_popen():
            raise pickle.PicklingError(
                f"a spawned worker would run the script again to get {value.__name__}. "
                'Put the script\'s work under: if __name__ == "__main__":'
            )
        return NotImplemented

    patches = Patches()
    patches.set(multiprocessing.spawn, "get_preparation_data", get_preparation_data)
    patches.set(ForkingPickler, "reducer_override", reducer_override)


def _is_behind_guard(main_file: str) -> bool:
    """Whether the line that is running lies under an `if` on `__name__`. Where none is running, any will do."""
    try:
        body = ast.parse(Path(main_file).read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    guards = [node for node in body if isinstance(node, ast.If) and "__name__" in ast.dump(node.test)]
    for frame, line in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>" and frame.f_code.co_filename == main_file:
            return any(guard.lineno <= line <= (guard.end_lineno or line) for guard in guards)
    return bool(guards)
