"""Importing torch without garbage collections, which would take a fifth of the time and find nothing."""

import contextlib
import gc
from collections.abc import Iterator

_is_own_process = False


def claim_process() -> None:
    """Says that this process is our program's. In a user's, the collector is left as it is."""
    global _is_own_process
    _is_own_process = True


@contextlib.contextmanager
def importing_torch() -> Iterator[None]:
    """Later collections, and the one at exit, pass over all that exists by the block's end."""
    if not _is_own_process:
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
