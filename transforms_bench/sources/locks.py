"""Locks that end with their process, however it ends."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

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
