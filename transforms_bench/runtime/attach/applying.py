"""--apply: calling a file's `speed_up` on a script's DataLoader, as two lines in the script would."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...model.errors import InputError
from ..user_files.imports import file_of
from ..user_files.loading import describe_error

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
