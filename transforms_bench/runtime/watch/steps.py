"""Which DataLoaders a step trains on, of those that were called since the step before.

An epoch that has trained goes on doing so. A new one must show that it is no validation, no pass for statistics and
no look at one batch: by having gradients on, by still running, and by being asked in the loop around the step.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .loaders import LoaderWatch, WatchedEpoch
from .sampler import Reading
from .stacks import Activity, Stack, StepPaths


@dataclass(eq=False)
class CallGroup:
    """The calls of one epoch's iterator since the last step, with gradients either on or off."""

    epoch: WatchedEpoch
    has_gradients: bool
    thread: int
    start_ns: int
    end_ns: int
    batches: int = 0
    wait_ns: int = 0
    # It lies inside another loader, whose calls hold its time.
    is_inner: bool = False
    # On a GPU, calls with their time and the events around them.
    on_device: list[tuple[int, Interval]] = field(default_factory=list)
    # Of the call that gave its first batch, unless it is known to train.
    stack: Stack = ()

    @property
    def goes_on_training(self) -> bool:
        return self.has_gradients in self.epoch.trains_with

    def activity(self, paths: StepPaths) -> Activity:
        """Another thread's loops say nothing of this one's steps."""
        return paths.activity_of(self.stack) if self.thread == threading.get_ident() else Activity()


def trained_on(
    groups: list[CallGroup], paths: StepPaths, before: set[LoaderWatch], is_first_step: bool, has_sampled_fetch: bool
) -> list[CallGroup]:
    """`before` are the loaders that gave batches for the step before this one, and had more."""
    groups = [group for group in groups if group.goes_on_training or not _is_superseded(group, groups)]
    sure = [group for group in groups if group.goes_on_training or _is_regular(group, before)]
    if any(group.batches for group in sure):
        return sure
    new = [group for group in groups if group.batches]
    if in_loop := [group for group in new if _feeds_the_loop(group, group.activity(paths))]:
        return sure + in_loop
    possible = [group for group in new if _comes_again(group, before) or _has_trained(group)]
    if is_first_step:
        possible += [group for group in new if _may_be_first(group, group.activity(paths), has_sampled_fetch)]
    possible.sort(key=lambda group: (group.has_gradients, group.epoch.is_running(), group.end_ns))
    return sure + possible[-1:]


def _is_superseded(group: CallGroup, groups: list[CallGroup]) -> bool:
    """A pass over the training loader, after which that was asked anew. A trainer may keep such an iterator alive."""
    later = (other for other in groups if other.batches and other.start_ns >= group.end_ns and other is not group)
    return group.batches > 1 and any(other.epoch.watched is group.epoch.watched for other in later)


def _has_trained(group: CallGroup) -> bool:
    return group.has_gradients and group.epoch.watched.trains


def _is_regular(group: CallGroup, before: set[LoaderWatch]) -> bool:
    if _has_trained(group) and group.epoch.is_running():
        return True
    return group.has_gradients and _comes_again(group, before)


def _comes_again(group: CallGroup, before: set[LoaderWatch]) -> bool:
    return group.epoch.watched in before and not group.epoch.is_exhausted


def _feeds_the_loop(group: CallGroup, activity: Activity) -> bool:
    is_asked_for_step = activity.is_in_training_loop and not activity.is_in_other_loop
    return group.has_gradients and group.epoch.is_running() and is_asked_for_step


def _may_be_first(group: CallGroup, activity: Activity, has_sampled_fetch: bool) -> bool:
    """A check before training has a loop of its own. After a look at one batch, something else feeds the loop."""
    is_own = group.thread == threading.get_ident()
    was_a_look = is_own and has_sampled_fetch and not activity.is_in_training_loop
    if activity.is_in_other_loop or was_a_look:
        return group.has_gradients and group.epoch.is_running()
    return group.has_gradients or group.epoch.is_running()


# --- Counting the batches that one thread trains on.
#
# A step takes one of the batches that DataLoaders have given, and further steps before the next fetch train on the same
# one. Where no DataLoader feeds the loop, each step is taken to have a batch of its own.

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


# --- One thread's time from a step to the next, and how much of it the training stood still for data.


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


# --- How long a CUDA device stands idle for data, without ever waiting for it.
#
# The device works through its queue while the training thread waits for a batch. Events that are recorded before and
# after a fetch both complete once the queue is empty, so the time between them is what the device lost. A wait that was
# only sampled has no such events. There, one event marks the end of the last step's work, and another, in a stream that
# has nothing to do, the present. They tell when the device ran dry, and the samples after that count.
#
# Only the training thread calls CUDA, and never while it captures a graph, which a query would spoil.

_NS_PER_MS = 1_000_000


class Interval(NamedTuple):
    """Between two events."""

    start: Any
    end: Any

    def is_done(self) -> bool:
        return bool(self.start.query() and self.end.query())

    def length_ns(self) -> int:
        return round(self.start.elapsed_time(self.end) * _NS_PER_MS)


class CudaClock:
    """The stream on which one thread trains. Until it has one, or on another device, it gives no events."""

    def __init__(self) -> None:
        self._stream: Any = None
        self._idle_stream: Any = None
        self._last_step: Any = None

    @property
    def is_usable(self) -> bool:
        return self._stream is not None and not torch.cuda.is_current_stream_capturing()

    def follow(self, device: torch.device | None) -> None:
        if device is None or device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            return
        # Events of two devices cannot be compared, so a model that is spread over several is timed on one.
        if self._idle_stream is None:
            self._idle_stream = torch.cuda.Stream(device)
        self._stream = torch.cuda.current_stream(self._idle_stream.device)

    def mark(self) -> Any:
        return self._record(self._stream)

    def since(self, start: Any) -> Interval | None:
        end = self.mark() if start else None
        return Interval(start, end) if end else None

    def mark_step(self) -> None:
        self._last_step = self.mark()

    def since_last_step(self) -> Interval | None:
        """From the end of that step's work until now. It is negative while the device is still at it."""
        now = self._record(self._idle_stream) if self._last_step else None
        return Interval(self._last_step, now) if now else None

    def _record(self, stream: Any) -> Any:
        if not self.is_usable:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(stream)
        return event
