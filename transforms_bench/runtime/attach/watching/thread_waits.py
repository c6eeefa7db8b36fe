"""All waiting of one thread, so that a loop over several loaders, or a loader inside another, is told apart."""

from __future__ import annotations

import threading


class ThreadWaits(threading.local):
    """Sums over all loaders. What they grow by during a call or a body was spent waiting for other loaders."""

    def __init__(self) -> None:
        self.all_ns = 0
        self.training_ns = 0

    def add(self, wait_ns: int, all_before_ns: int, trains: bool) -> int:
        """After a call, with `all_ns` from before it. It gives the part of the call that other loaders took."""
        inner_ns = self.all_ns - all_before_ns
        self.all_ns += wait_ns - inner_ns
        if trains:
            self.training_ns += wait_ns - inner_ns
        return inner_ns
