"""Keeping torch.compile out of the hook, which a compiled step calls from its backward pass."""

from __future__ import annotations

import contextlib
import functools
import sys


def hide_from_compiler() -> None:
    """The compiler takes seconds to import, so this waits until the script has done that."""
    if "torch._dynamo.trace_rules" in sys.modules:
        _skip_our_files()


@functools.lru_cache(1)
def _skip_our_files() -> None:
    # Where this private function is gone, the compiler traces our code: a little slower, but with the same results.
    with contextlib.suppress(AttributeError):
        sys.modules["torch._dynamo.trace_rules"].add(sys.modules[__name__.partition(".")[0]])
