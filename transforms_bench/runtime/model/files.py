"""Writing files so that a reader never sees half of one, and telling files apart.

A file is written under another name, and then takes its place. No option lets a result replace someone's source file.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .names import InputError, reason

_REMEDY = "Choose another --output, or free some space."
_GLIMPSE_BYTES = 2**16
# A scratch file's name must stay within the file system's limit.
_LONGEST_SCRATCH_STEM = 100
_SOURCE_SUFFIX = re.compile(r"\.(py[iwx]?|ipynb|sh|sbatch|toml|ya?ml|cfg|ini|c|cc|cpp|cu|h)$", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` when the block ends without an error. It raises OSError."""
    folder, name = os.path.split(path)
    scratch = os.path.join(folder, f"{name[:_LONGEST_SCRATCH_STEM]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "xb") as file:
            yield file
        os.replace(scratch, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(scratch)
        raise


@contextlib.contextmanager
def atomic_write(path: Path, remedy: str = _REMEDY) -> Iterator[BinaryIO]:
    """As `replacing`, for a file that the user keeps: it follows links, and survives a crash of the machine."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not an ordinary file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"cannot write {path}: {reason(error)}. {remedy}") from None


def copy_file(source: Path, path: Path, remedy: str = _REMEDY) -> None:
    with atomic_write(path, remedy) as file, open(source, "rb") as original:
        shutil.copyfileobj(original, file)


def refuse_source(path: Path, option: str = "--output") -> None:
    """No option makes it right to put a result or a report where someone's code is."""
    has_source_suffix = _SOURCE_SUFFIX.search(os.path.realpath(path))
    if os.path.isfile(path) and (has_source_suffix or glimpse(path).startswith(b"#!")):
        raise InputError(f"{option} {path} is a source file, which is never replaced. Name another file.")


def refuse_existing(path: Path, overwrite: bool, option: str = "--output") -> None:
    refuse_source(path, option)
    if os.path.isdir(path):
        raise InputError(f"{option} {path} is a folder. Name a file.")
    if os.path.exists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --output, or add --overwrite to replace it.")


def printable(text: str) -> str:
    """`text` with the undecodable bytes of a file name escaped, so that it can be stored as UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


def stamp(path: str | Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def harmless(text: str) -> str:
    """`text` with control characters escaped as in JSON, so that no name can steer a terminal."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def digest(*parts: bytes) -> str:
    """Results and submissions hold these, so the same parts must always give the same."""
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def digest_of_code(path: str) -> str:
    """Of a module's file, or of the .py files in a package's folder. Empty if it cannot be read."""
    try:
        files = sorted(Path(path).rglob("*.py")) if os.path.isdir(path) else [Path(path)]
        return digest(*(file.read_bytes() for file in files))
    except (OSError, ValueError):
        return ""


def glimpse(path: Path, middle: bool = False) -> bytes:
    """Enough of a file's start or middle to tell what it holds, and nothing where it cannot be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with open(path, "rb") as file:
                if middle:
                    file.seek(max(path.stat().st_size - _GLIMPSE_BYTES, 0) // 2)
                return file.read(_GLIMPSE_BYTES)
    return b""
