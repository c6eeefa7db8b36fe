"""Importing torch without garbage collections, which would take a fifth of the time and find nothing."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def importing_torch() -> Iterator[None]:
    """Later collections, and the one at exit, pass over all that exists by the block's end.

    A program that has imported torch itself keeps its collector as it is.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
