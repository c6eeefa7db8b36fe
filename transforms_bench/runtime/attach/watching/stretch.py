"""One thread's time from a step to the next, and how much of it the training stood still for data."""

from __future__ import annotations

from dataclasses import dataclass

from .device import Interval
from .loaders import LoaderWatch
from .stack_samples import Reading
from .visits import CallGroup


@dataclass
class Stretch:
    """On a GPU, its waits are known only once all of its intervals are done."""

    start_ns: int
    end_ns: int
    validation_ns: int
    # Whether it ends in the first sign of a step. Ranks have the same number of those.
    begins_step: bool
    # The loaders whose batches it trains on, each with the time in its calls.
    loaders: dict[LoaderWatch, int]
    # The training thread's own calls, and the samples of its other fetches.
    groups: list[CallGroup]
    waits: list[Reading]
    since_last_step: Interval | None

    def intervals(self) -> list[Interval]:
        of_calls = [interval for group in self.groups for _, interval in group.on_device]
        return [*of_calls, self.since_last_step] if self.since_last_step else of_calls

    def calls_ns(self) -> int:
        calls = [call for group in self.groups for call in group.on_device]
        hidden_ns = sum(max(wait_ns - interval.length_ns(), 0) for wait_ns, interval in calls)
        return sum(group.wait_ns for group in self.groups) - hidden_ns

    def idle_waits(self) -> list[Reading]:
        if self.since_last_step is None:
            return self.waits
        ran_dry_ns = self.end_ns - self.since_last_step.length_ns()
        return [wait for wait in self.waits if wait.time_ns >= ran_dry_ns]
