"""Ctrl-C and SIGTERM end a run once, and cannot cut its last save short."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any


class Interrupts:
    def __init__(self) -> None:
        self._seen = False

    def _handle(self, *_: Any) -> None:
        first, self._seen = not self._seen, True
        if first:
            raise KeyboardInterrupt

    def check(self) -> None:
        """For the case that a step or a finalizer swallowed the exception."""
        if self._seen:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                # nohup's choice stands.
                if number and not (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):
                    restore.callback(signal.signal, number, signal.signal(number, self._handle))
            yield
