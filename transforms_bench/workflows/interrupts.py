"""Ctrl-C and SIGTERM end a run once, and cannot cut its last save short."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

_seen: list[int] = []


def _handle(number: int, _: Any) -> None:
    _seen.append(number)
    if len(_seen) == 1:
        raise KeyboardInterrupt


def check() -> None:
    """For the case that a step or a finalizer swallowed the exception."""
    if _seen:
        raise KeyboardInterrupt


@contextlib.contextmanager
def handled() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        restore.callback(_seen.clear)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number is None:
                continue
            # nohup's choice stands.
            if name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:
                continue
            previous = signal.signal(number, _handle)
            restore.callback(signal.signal, number, previous)
        yield
