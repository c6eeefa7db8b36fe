"""Which DataLoaders a step trains on, of those that were called since the step before.

An epoch that has trained goes on doing so. A new one must show that it is no validation, no pass for statistics and
no look at one batch: by having gradients on, by still running, and by being asked in the loop around the step.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from .activities import Activity, Stack, StepPaths
from .device import Interval
from .loaders import LoaderWatch, WatchedEpoch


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
