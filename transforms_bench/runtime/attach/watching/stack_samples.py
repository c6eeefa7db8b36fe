"""The samples of one thread's stack, and their division into waiting, validation and the rest of a step.

They are kept until the next step, since only that shows the paths against which they are read. Validation needs no
DataLoader to be told apart: it is a long loop without a step, which goes over a feed or runs a model.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from .activities import Activity, Fetch, Stack, StepPaths

_MOST_SAMPLES = 4096
# A wait for another thread is a fetch if it has come before, within so many steps.
_REGULAR_STEPS = 8
# A loop without a step is validation if it takes so many times as long as the usual step.
_VALIDATION_FACTOR = 2
# Or if the training's own loop gets so many batches without one.
_LEAST_VALIDATION_BATCHES = 4


@dataclass
class StackSample:
    """One look at a thread."""

    time_ns: int
    stack: Stack
    # Since the thread's last sign of training or call of a DataLoader.
    since_step_ns: int
    # How much time it stands for.
    weight_ns: int = 0
    # It found plain Python only after the usual switch interval, so shorter stretches of that are being missed.
    is_coarse: bool = False

    def is_running(self) -> bool:
        """A thread that waits for another has not delayed the look."""
        return bool(self.stack) and not self.stack[-1][0].waits_for_others


class Reading(NamedTuple):
    """A sample, with what it shows."""

    time_ns: int
    weight_ns: int
    activity: Activity


@dataclass
class Division:
    """The samples between two steps, by their use. The rest belong to the step."""

    waits: list[Reading]
    validation_ns: int
    # The part of the waits that has coarse samples.
    coarse_ns: int


class StackSamples:
    """Those of one thread since its last step."""

    def __init__(self) -> None:
        self.paths = StepPaths()
        self._samples: list[StackSample] = []
        self._steps = 0
        # The last step before which each unsure fetch was seen.
        self._seen_at: dict[Activity, int] = {}

    def add(self, sample: StackSample) -> None:
        if len(self._samples) >= _MOST_SAMPLES:
            # The older half of a long set-up or validation gets coarser.
            older = self._samples[: _MOST_SAMPLES // 2]
            for kept, dropped in zip(older[::2], older[1::2]):
                kept.weight_ns += dropped.weight_ns
            self._samples[: _MOST_SAMPLES // 2] = older[::2]
        self._samples.append(sample)

    def drop_between(self, start_ns: int, end_ns: int) -> None:
        self._samples = [sample for sample in self._samples if not start_ns <= sample.time_ns < end_ns]

    def first_fetch_ns(self) -> int | None:
        """Setting a training up may look like a fetch too, but does not lie in its loop."""
        seen = ((sample, self.paths.activity_of(sample.stack)) for sample in self._samples)
        fetches = (sample for sample, one in seen if one.fetch == Fetch.SURE and one.is_in_training_loop)
        return next((sample.time_ns for sample in fetches), None)

    def divide(self, validation_branches: set[Hashable], usual_step_ns: int, has_fetched: bool) -> Division:
        """`validation_branches` are those in which a DataLoader is known to have given validation's batches.

        A thread that `has_fetched` its batch from a DataLoader itself waits for other threads for another reason.
        """
        self._steps += 1
        seen = [Reading(one.time_ns, one.weight_ns, self.paths.activity_of(one.stack)) for one in self._samples]
        coarse = [one for sample, one in zip(self._samples, seen) if sample.is_coarse and sample.is_running()]
        self._samples = []
        least_ns = _VALIDATION_FACTOR * usual_step_ns
        branches = (validation_branches | _long_loops(seen, least_ns)) - {None}
        training = [one for one in seen if one.activity.branch not in branches]
        training = training[_end_of_batches_without_step(training, least_ns) :]
        waits = [one for one in training if self._is_fetch(one.activity, has_fetched)]
        self._seen_at.update((one.activity, self._steps) for one in training if one.activity.site)
        validation_ns = sum(one.weight_ns for one in seen) - sum(one.weight_ns for one in training)
        return Division(waits, validation_ns, sum(one.weight_ns for one in set(coarse) & set(waits)))

    def _is_fetch(self, activity: Activity, has_fetched: bool) -> bool:
        if activity.fetch == Fetch.IF_REGULAR and not has_fetched:
            return self._steps - self._seen_at.get(activity, -_REGULAR_STEPS) <= _REGULAR_STEPS
        return activity.fetch == Fetch.SURE


def _long_loops(seen: list[Reading], least_ns: int) -> set[Hashable]:
    """The branches in which a loop without a step goes over a feed or runs a model, for long."""
    times_ns: collections.Counter[Hashable] = collections.Counter()
    validating = set()
    for _, weight_ns, activity in seen:
        if activity.is_in_other_loop:
            times_ns[activity.branch] += weight_ns
            if activity.runs_model or activity.feeds_other_loop:
                validating.add(activity.branch)
    return {branch for branch in validating if times_ns[branch] > least_ns}


def _end_of_batches_without_step(seen: list[Reading], least_ns: int) -> int:
    """One loop may serve training and validation. Of many fetches with work between them, only the last trains."""
    fetching = [one.activity.fetch == Fetch.SURE for one in seen]
    starts = [index for index, is_fetch in enumerate(fetching) if is_fetch and not (index and fetching[index - 1])]
    if len(starts) <= _LEAST_VALIDATION_BATCHES or seen[starts[-1]].time_ns - seen[starts[0]].time_ns <= least_ns:
        return 0
    return starts[-1]
