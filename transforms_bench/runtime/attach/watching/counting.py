"""Counting the batches that one thread trains on.

A step takes one of the batches that DataLoaders have given, and further steps before the next fetch train on the same
one. Where no DataLoader feeds the loop, each step is taken to have a batch of its own.
"""

from __future__ import annotations

from .loaders import WatchedEpoch

# After a loop has left its epoch, so many steps may still be on its last batch, as those of L-BFGS are.
_MOST_STEPS_ON_A_BATCH = 32


class BatchCounter:
    """It is told of each step."""

    def __init__(self) -> None:
        # Fetched, by any thread, and not yet taken by a step.
        self._ahead = 0
        self._uncounted_steps = 0

    def count(self, fetched: int, feeders: list[WatchedEpoch], has_sampled_fetch: bool) -> int:
        """`fetched` batches have come since the step before, which `feeders` fed."""
        self._ahead += fetched
        if self._ahead:
            self._ahead -= 1
            self._uncounted_steps = 0
            return 1
        if any(epoch.is_running() for epoch in feeders):
            return 0
        self._uncounted_steps += 1
        is_fed_otherwise = has_sampled_fetch or self._uncounted_steps > _MOST_STEPS_ON_A_BATCH
        if not is_fed_otherwise and not all(epoch.is_exhausted for epoch in feeders):
            return 0
        for epoch in feeders:
            epoch.is_exhausted = True
        count = self._uncounted_steps
        self._uncounted_steps = 0
        return count
