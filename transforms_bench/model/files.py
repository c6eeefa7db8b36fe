"""Writing files so that a reader never sees half of one."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import InputError, reason

_REMEDY = "Choose another --output, or free some space."


@contextlib.contextmanager
def atomic_write(path: Path, remedy: str = _REMEDY) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block ends without an error."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f"{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not an ordinary file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(scratch, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {reason(error)}. {remedy}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def copy_file(source: Path, path: Path, remedy: str = _REMEDY) -> None:
    with atomic_write(path, remedy) as file, open(source, "rb") as original:
        shutil.copyfileobj(original, file)


def refuse_existing(path: Path, overwrite: bool, option: str = "--output") -> None:
    if os.path.isdir(path):
        raise InputError(f"{option} {path} is a folder. Name a file.")
    if os.path.exists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --output, or add --overwrite to replace it.")


def printable(text: str) -> str:
    """`text` with the undecodable bytes of a file name spelled out, so that it can be stored as UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


def stamp(path: str | Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
