"""Which DataLoaders a step trains on, of those that were called since the step before.

An epoch that has trained goes on doing so. A new one must show that it is no validation, no pass for statistics and
no look at one batch: by having gradients on, by still running, and by being asked in the loop around the step.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from .activities import Activity, Stack, StepPaths
from .device import Interval
from .loaders import Epoch, LoaderWatch


@dataclass(eq=False)
class Visit:
    """The calls of one epoch's iterator since the last step, with gradients either on or off."""

    epoch: Epoch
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
    visits: list[Visit], paths: StepPaths, before: set[LoaderWatch], is_first_step: bool, has_sampled_fetch: bool
) -> list[Visit]:
    """`before` are the loaders that gave batches for the step before this one, and had more."""
    visits = [visit for visit in visits if visit.goes_on_training or not _is_superseded(visit, visits)]
    sure = [visit for visit in visits if visit.goes_on_training or _is_regular(visit, before)]
    if any(visit.batches for visit in sure):
        return sure
    new = [visit for visit in visits if visit.batches]
    if in_loop := [visit for visit in new if _feeds_the_loop(visit, visit.activity(paths))]:
        return sure + in_loop
    possible = [visit for visit in new if _comes_again(visit, before) or _has_trained(visit)]
    if is_first_step:
        possible += [visit for visit in new if _may_be_first(visit, visit.activity(paths), has_sampled_fetch)]
    possible.sort(key=lambda visit: (visit.has_gradients, visit.epoch.is_running(), visit.end_ns))
    return sure + possible[-1:]


def _is_superseded(visit: Visit, visits: list[Visit]) -> bool:
    """A pass over the training loader, after which that was asked anew. A trainer may keep such an iterator alive."""
    later = (other for other in visits if other.batches and other.start_ns >= visit.end_ns and other is not visit)
    return visit.batches > 1 and any(other.epoch.watched is visit.epoch.watched for other in later)


def _has_trained(visit: Visit) -> bool:
    return visit.has_gradients and visit.epoch.watched.trains


def _is_regular(visit: Visit, before: set[LoaderWatch]) -> bool:
    if _has_trained(visit) and visit.epoch.is_running():
        return True
    return visit.has_gradients and _comes_again(visit, before)


def _comes_again(visit: Visit, before: set[LoaderWatch]) -> bool:
    return visit.epoch.watched in before and not visit.epoch.is_exhausted


def _feeds_the_loop(visit: Visit, activity: Activity) -> bool:
    is_asked_for_step = activity.is_in_training_loop and not activity.is_in_other_loop
    return visit.has_gradients and visit.epoch.is_running() and is_asked_for_step


def _may_be_first(visit: Visit, activity: Activity, has_sampled_fetch: bool) -> bool:
    """A check before training has a loop of its own. After a look at one batch, something else feeds the loop."""
    is_own = visit.thread == threading.get_ident()
    was_a_look = is_own and has_sampled_fetch and not activity.is_in_training_loop
    if activity.is_in_other_loop or was_a_look:
        return visit.has_gradients and visit.epoch.is_running()
    return visit.has_gradients or visit.epoch.is_running()
