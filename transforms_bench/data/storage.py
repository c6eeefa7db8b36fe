"""Where the user's cache lies, and locks on files.

Results and `watch` need these too, so they stand apart from the readers, which take long to import.
"""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

# In it, the folder in which the files of `tune` keep decoded images.
DECODED = "decoded"


def cache_folder(chosen: str | None) -> Path:
    default = os.environ.get("TRANSFORMS_BENCH_CACHE") or platformdirs.user_cache_dir("transforms_bench")
    return Path(os.path.expanduser(chosen or default)).absolute()


# --- Locks that end with their process, however it ends.

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Raises filelock.Timeout if another process has the lock. Where the file system has no locks, it does nothing.

    filelock would use a marker file there, which a killed process leaves behind to block every other node.
    """
    with contextlib.ExitStack() as release:
        try:
            release.enter_context(filelock.FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        yield
