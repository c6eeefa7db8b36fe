"""The time of a training, from asking for its first batch to its last step, and how much of it is waiting.

Each thread that trains has a `TrainingThread`. What it did since its last step is known only at the next:
which DataLoaders fed that step, and which were validation. So the calls and the stack samples are kept until then,
and are settled together as a `Stretch`. On a GPU, a stretch is added up later, once the device has got that far.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from torch.utils.data import get_worker_info

from ..model.records import OutsideWait, Timeline, Training
from .loaders import LoaderWatch, WatchedEpoch
from .sampler import StackSample, StackSamples
from .stacks import Site, Stack, own_positions, positions_of, read_stack
from .steps import BatchCounter, CallGroup, CudaClock, Stretch, trained_on

# These may hold a model's warm-up, such as its compiling.
_FIRST_BODIES = 8
_MOST_CALL_GROUPS = 256
_MOST_CALLS_ON_DEVICE = 64
_MOST_NAMED_WAITS = 8
# A longer run needs fewer samples a second. Several ranks need each step's own wait.
_SAMPLES_FOR_A_RUN = 1000
_SHORTEST_INTERVAL_NS = 5_000_000
_LONGEST_INTERVAL_NS = 20_000_000
_LEAST_OUTSIDE_SHARE = 0.01


@dataclass
class TrainingThread:
    """One thread."""

    samples: StackSamples = field(default_factory=StackSamples)
    cuda: CudaClock = field(default_factory=CudaClock)
    # How many calls of DataLoaders it is in, what all of its calls have taken, and when the last one ended.
    depth: int = 0
    calls_ns: int = 0
    called_ns: int = 0
    # Its time is settled up to the first, and known to be training up to the second.
    settled_ns: int | None = None
    stepped_ns: int = 0
    # Where the signs of the present step came. The same one again begins the next step.
    signs: set[Stack] = field(default_factory=set)
    # The epochs that fed the last step, and the loaders that gave batches before it and had more.
    feeders: list[WatchedEpoch] = field(default_factory=list)
    called: set[LoaderWatch] = field(default_factory=set)
    fetches_itself: bool = False
    counter: BatchCounter = field(default_factory=BatchCounter)
    # Validation since the last step, and where that ended.
    validation_ns: int = 0
    validated_ns: int = 0
    unfinished: collections.deque[Stretch] = field(default_factory=collections.deque)


@dataclass
class LoaderCall:
    """Of iter() or next(), while it runs."""

    epoch: WatchedEpoch
    loop: TrainingThread
    has_gradients: bool
    start_ns: int
    calls_before_ns: int
    event: Any


class TrainingClock:
    """It is told of each call and sign, by any thread. Its size does not grow with the run."""

    def __init__(self, now: Callable[[], int], most_batches: int | None) -> None:
        self._now = now
        self._most_batches = most_batches
        self.has_had_its_batches = False
        self.has_ranks = False
        self.is_closed = False
        # Reentrant, since a signal's handler may iterate a loader.
        self.lock = threading.RLock()
        self._first_thread = threading.get_ident()
        self._loops = collections.defaultdict(TrainingThread, {self._first_thread: TrainingThread()})
        self._groups: dict[tuple[WatchedEpoch, bool], CallGroup] = {}
        self._origin_ns: int | None = None
        # Until a fetch is seen, the steps may be a warm-up, after which the set-up goes on.
        self.is_fed = False
        self._validation_ns = 0
        self._validation = new_timeline()
        self._begin_anew()

    def _begin_anew(self) -> None:
        self.totals = Training()
        self.steps = 0
        self._all_ns = 0
        # Of the wait, the part in the calls of DataLoaders.
        self._calls_ns = 0
        self._timeline = new_timeline()
        self._outside_ns: collections.Counter[Site | None] = collections.Counter()
        # Of several ranks, each step's wait, until it is saved.
        self._step_waits_ns: list[int] = []

    def is_training(self) -> bool:
        return bool(self.steps)

    def is_training_thread(self) -> bool:
        loop = self._loops.get(threading.get_ident())
        return loop is not None and loop.settled_ns is not None

    def before_call(self, epoch: WatchedEpoch) -> None:
        """Where the run may end: the last step is over, and nothing else has begun."""
        if not self.is_training_thread():
            return
        with self.lock:
            thread = threading.get_ident()
            loop = self._loops[thread]
            self.has_had_its_batches |= self._is_full()
            follows_step = all(group.thread != thread for group in self._groups.values())
            is_soon = self._now() - loop.stepped_ns <= 2 * self._usual_step_ns() or self.steps < _FIRST_BODIES
            if follows_step and is_soon and (epoch.trains_with or self.has_had_its_batches):
                loop.stepped_ns = self._now()
            self._add_finished(loop)

    def begin_call(self, epoch: WatchedEpoch, has_gradients: bool) -> LoaderCall:
        with self.lock:
            loop = self._loops[threading.get_ident()]
            may_train = has_gradients or has_gradients in epoch.trains_with
            event = loop.cuda.mark() if may_train and not loop.depth else None
            loop.depth += 1
            call = LoaderCall(epoch, loop, has_gradients, self._now(), loop.calls_ns, event)
            if self._origin_ns is None:
                self._origin_ns = call.start_ns
            return call

    def end_call(self, call: LoaderCall, gave_batch: bool) -> int:
        """It gives the call's time."""
        end_ns = self._now()
        wait_ns = end_ns - call.start_ns
        with self.lock:
            loop = call.loop
            loop.depth -= 1
            loop.called_ns = end_ns
            call.epoch.tally.wait_ns += wait_ns
            call.epoch.tally.inner_wait_ns += loop.calls_ns - call.calls_before_ns
            loop.calls_ns = call.calls_before_ns + wait_ns
            group = self._group_of(call)
            call.epoch.tally.body_ns += max(call.start_ns - group.end_ns, 0)
            group.end_ns = end_ns
            group.wait_ns += wait_ns
            if len(group.on_device) < _MOST_CALLS_ON_DEVICE and (interval := loop.cuda.since(call.event)):
                group.on_device.append((wait_ns, interval))
            if gave_batch and not group.batches and not group.goes_on_training:
                group.stack = read_stack(own_positions())
            group.batches += gave_batch
        return wait_ns

    def _group_of(self, call: LoaderCall) -> CallGroup:
        key = call.epoch, call.has_gradients
        if key not in self._groups:
            if len(self._groups) >= _MOST_CALL_GROUPS:
                oldest = next(iter(self._groups.values()))
                self._close(oldest)
                self._leave_out(oldest, call.loop)
            is_inner = bool(call.loop.depth)
            self._groups[key] = CallGroup(*key, threading.get_ident(), call.start_ns, call.start_ns, is_inner=is_inner)
            call.epoch.open_groups += 1
        return self._groups[key]

    def begin_sign(self, device: Any, is_nested: bool) -> None:
        with self.lock:
            thread = threading.get_ident()
            loop = self._loops[thread]
            # A thread that never trains fetches for those that do.
            groups = [one for one in self._groups.values() if one.thread == thread or not self._trains(one.thread)]
            is_own = [one.thread == thread for one in groups]
            if loop.depth or (is_nested and not any(is_own)):
                return
            path = read_stack(own_positions())
            is_new_path = loop.samples.paths.add(path)
            is_first = loop.settled_ns is None or (is_new_path and not self.is_fed)
            if is_first or path in loop.signs or any(is_own):
                self._settle(loop, groups, path, is_first)
            loop.signs.add(path)
            loop.cuda.follow(device)

    def end_sign(self) -> None:
        if self.is_training_thread() and not self.has_had_its_batches:
            loop = self._loops[threading.get_ident()]
            loop.stepped_ns = self._now()
            loop.cuda.mark_step()

    def _trains(self, thread: int) -> bool:
        return thread in self._loops and self._loops[thread].settled_ns is not None

    def _is_full(self) -> bool:
        return bool(self._most_batches and self.totals.batches >= self._most_batches)

    def _settle(self, loop: TrainingThread, groups: list[CallGroup], path: Stack, is_first: bool) -> None:
        thread = threading.get_ident()
        sampled_fetch_ns = loop.samples.first_fetch_ns()
        has_sampled_fetch = sampled_fetch_ns is not None
        trained = trained_on(groups, loop.samples.paths, loop.called, is_first, has_sampled_fetch)
        own = [group for group in trained if group.thread == thread]
        begins_step = is_first or path in loop.signs or any(group.batches for group in own)
        if is_first and not self.is_fed:
            self._begin_anew()
        if begins_step:
            fetched = max((group.batches for group in trained), default=0)
            batches = loop.counter.count(fetched, loop.feeders, has_sampled_fetch)
            if batches and self._is_full():
                self.has_had_its_batches = True
                return
            self.totals.batches += batches
            self.steps += 1
        if begins_step and not is_first:
            loop.signs.clear()
        if is_first:
            starts_ns = [sampled_fetch_ns, self._now(), *(group.start_ns for group in own)]
            self._start_at(loop, min(start_ns for start_ns in starts_ns if start_ns is not None))
        self.is_fed |= bool(trained) or has_sampled_fetch
        self._take(loop, groups, trained)
        loop.unfinished.append(self._end_stretch(loop, groups, trained, begins_step))
        self._add_finished(loop)

    def _start_at(self, loop: TrainingThread, start_ns: int) -> None:
        loop.samples.drop_between(0, start_ns)
        loop.settled_ns = start_ns
        loop.validation_ns = 0
        self._origin_ns = start_ns if self._origin_ns is None else min(start_ns, self._origin_ns)

    def _take(self, loop: TrainingThread, groups: list[CallGroup], trained: list[CallGroup]) -> None:
        for group in groups:
            self._close(group)
            is_own = group.thread == threading.get_ident()
            if group in trained:
                group.epoch.train(group.has_gradients)
            # Another thread's may yet prove to train.
            elif is_own or not (group.has_gradients and group.epoch.is_running()):
                self._leave_out(group, loop)
        if fed := [group for group in trained if group.batches]:
            loop.feeders = [group.epoch for group in fed]
            loop.fetches_itself = any(group.thread == threading.get_ident() for group in fed)
        loop.called = {group.epoch.watched for group in groups if group.batches and not group.epoch.is_exhausted}

    def _close(self, group: CallGroup) -> None:
        del self._groups[group.epoch, group.has_gradients]
        group.epoch.open_groups -= 1

    def _end_stretch(
        self, loop: TrainingThread, groups: list[CallGroup], trained: list[CallGroup], begins_step: bool
    ) -> Stretch:
        assert loop.settled_ns is not None
        end_ns = self._now()
        passes = [group for group in groups if group not in trained and group.batches > 1]
        branches = {group.activity(loop.samples.paths).branch for group in passes}
        has_fetched = loop.fetches_itself and not all(epoch.is_exhausted for epoch in loop.feeders)
        division = loop.samples.divide(branches, self._usual_step_ns(), has_fetched)
        loaders = dict.fromkeys((epoch.watched for epoch in loop.feeders), 0)
        for group in trained:
            loaders[group.epoch.watched] = loaders.get(group.epoch.watched, 0) + group.wait_ns
        stretch = Stretch(
            loop.settled_ns,
            end_ns,
            loop.validation_ns + division.validation_ns,
            begins_step,
            loaders,
            [group for group in trained if group.thread == threading.get_ident() and not group.is_inner],
            division.waits,
            loop.cuda.since_last_step() if division.waits else None,
        )
        self._validation_ns += division.validation_ns
        self.totals.coarse_ns += division.coarse_ns
        self._all_ns += end_ns - loop.settled_ns
        loop.settled_ns = loop.stepped_ns = end_ns
        loop.validation_ns = 0
        return stretch

    def _leave_out(self, group: CallGroup, loop: TrainingThread) -> None:
        """From a group's first call to its last is validation. Two may overlap."""
        start_ns = max(group.start_ns, loop.validated_ns)
        if group.is_inner or group.end_ns <= start_ns:
            return
        loop.samples.drop_between(start_ns, group.end_ns)
        loop.validated_ns = group.end_ns
        loop.validation_ns += max(group.end_ns - max(start_ns, loop.settled_ns or 0), 0)
        self._validation_ns += group.end_ns - start_ns
        self._draw(self._validation, start_ns, group.end_ns, group.wait_ns, group.end_ns - start_ns - group.wait_ns)

    def _usual_step_ns(self) -> int:
        return self._all_ns // max(self.steps - 1, 1)

    def _add_finished(self, loop: TrainingThread) -> None:
        while loop.unfinished:
            intervals = loop.unfinished[0].intervals()
            if intervals and not (loop.cuda.is_usable and all(interval.is_done() for interval in intervals)):
                return
            self._add(loop.unfinished.popleft())

    def _add(self, stretch: Stretch) -> None:
        time_ns = max(stretch.end_ns - stretch.start_ns - stretch.validation_ns, 0)
        wait_ns = stretch.calls_ns()
        self._calls_ns += wait_ns
        for wait in stretch.idle_waits():
            wait_ns += wait.weight_ns
            self._outside_ns[wait.activity.site] += wait.weight_ns
        self.totals.time_ns += time_ns
        self.totals.wait_ns += wait_ns
        body_ns = max(time_ns - wait_ns, 0)
        if len(self.totals.first_bodies_ns) < _FIRST_BODIES:
            self.totals.first_bodies_ns.append(body_ns)
        for watched, calls_ns in stretch.loaders.items():
            watched.add_step(time_ns, calls_ns, wait_ns, body_ns if self.steps <= _FIRST_BODIES else None)
        # Any validation in it came first.
        self._draw(self._timeline, stretch.end_ns - time_ns, stretch.end_ns, wait_ns, body_ns)
        if self.has_ranks:
            earlier_ns = self._step_waits_ns.pop() if self._step_waits_ns and not stretch.begins_step else 0
            self._step_waits_ns.append(earlier_ns + wait_ns)

    def _draw(self, timeline: Timeline, start_ns: int, end_ns: int, wait_ns: int, body_ns: int) -> None:
        origin_ns = self._origin_ns or 0
        add_to_timeline(timeline, max(start_ns - origin_ns, 0), max(end_ns - origin_ns, 0), wait_ns, max(body_ns, 0))

    def look(self) -> dict[int, StackSample | None]:
        """Before the first step, the thread that made this is the likeliest to train."""
        with self.lock:
            samples: dict[int, StackSample | None] = {}
            for thread, loop in self._loops.items():
                if loop.settled_ns is not None or (thread == self._first_thread and not self.steps):
                    samples[thread] = None if loop.depth else self._sample(thread, loop)
            return samples

    def _sample(self, thread: int, loop: TrainingThread) -> StackSample:
        positions = positions_of(thread)
        now_ns = self._now()
        sample = StackSample(now_ns, read_stack(positions), now_ns - max(loop.stepped_ns, loop.called_ns))
        loop.samples.add(sample)
        return sample

    def keep_only(self, threads: Collection[int]) -> None:
        """A script may start a thread for each batch or epoch. One may have begun since `threads` were listed."""
        with self.lock:
            for thread in self._loops.keys() - threads:
                if not self._loops[thread].unfinished and not positions_of(thread):
                    del self._loops[thread]

    def sampling_interval_ns(self) -> int | None:
        # A spawned worker imports torch before it knows what it is.
        if self.is_closed or get_worker_info():
            return None
        if not self.steps:
            return _LONGEST_INTERVAL_NS
        # Each look costs the training a little. Where DataLoaders take all of the wait, looks only check that.
        if self._calls_ns and self.totals.wait_ns - self._calls_ns < _LEAST_OUTSIDE_SHARE * self.totals.time_ns:
            return _LONGEST_INTERVAL_NS
        wanted_ns = 0 if self.has_ranks else self.totals.time_ns // _SAMPLES_FOR_A_RUN
        return min(max(wanted_ns, _SHORTEST_INTERVAL_NS), _LONGEST_INTERVAL_NS)

    def take_step_waits_ns(self) -> list[int]:
        """Those of a warm-up must not be saved, since other ranks may have none."""
        if not self.is_fed and self.steps < _SAMPLES_FOR_A_RUN:
            return []
        waits_ns = self._step_waits_ns
        self._step_waits_ns = []
        return waits_ns

    def close_groups(self) -> None:
        """No step will follow those that are open."""
        for group in [group for group in self._groups.values() if not group.goes_on_training]:
            self._close(group)
            self._leave_out(group, self._loops[group.thread])
        if self.is_training_thread():
            self._add_finished(self._loops[threading.get_ident()])

    def last_bodies_ns(self) -> collections.Counter[LoaderWatch | None]:
        """Of the steps that no other has followed: for each loader, and under None in all."""
        bodies_ns: collections.Counter[LoaderWatch | None] = collections.Counter()
        for loop in self._loops.values():
            if loop.settled_ns is not None:
                for key in {None, *(epoch.watched for epoch in loop.feeders)}:
                    bodies_ns[key] += loop.stepped_ns - loop.settled_ns
        return bodies_ns

    def describe(self) -> Training | None:
        if not self.steps:
            return None
        by_line: collections.Counter[tuple[str, str]] = collections.Counter()
        for site, wait_ns in self._outside_ns.items():
            if site:
                by_line[site[0].title, site[0].line_at(site[1])] += wait_ns
        return replace(
            self.totals,
            time_ns=self.totals.time_ns + self.last_bodies_ns()[None],
            validation_ns=self._validation_ns,
            outside=[OutsideWait(*place, wait_ns) for place, wait_ns in by_line.most_common(_MOST_NAMED_WAITS)],
        )

    def timelines(self) -> dict[str, Timeline]:
        both = {"training": self._timeline, "validation": self._validation}
        return {name: timeline for name, timeline in both.items() if timeline.wait_ns}


# --- Adding up waiting and computing over time, in stretches that get longer as the run does.

_FIRST_STRETCH_NS = 10_000_000
_MOST_STRETCHES = 200


def new_timeline() -> Timeline:
    return Timeline(_FIRST_STRETCH_NS)


def add_to_timeline(timeline: Timeline, start_ns: int, end_ns: int, wait_ns: int, body_ns: int) -> None:
    """Both are spread evenly from the start to the end."""
    while end_ns >= _MOST_STRETCHES * timeline.stretch_ns:
        timeline.stretch_ns *= 2
        for sums in (timeline.wait_ns, timeline.body_ns):
            sums[:] = [sum(sums[place : place + 2]) for place in range(0, len(sums), 2)]
    stretch_ns = timeline.stretch_ns
    last = end_ns // stretch_ns
    while len(timeline.wait_ns) <= last:
        timeline.wait_ns.append(0)
        timeline.body_ns.append(0)
    for place in range(start_ns // stretch_ns, last + 1):
        overlap_ns = min(end_ns, (place + 1) * stretch_ns) - max(start_ns, place * stretch_ns)
        part = overlap_ns / max(end_ns - start_ns, 1)
        timeline.wait_ns[place] += round(wait_ns * part)
        timeline.body_ns[place] += round(body_ns * part)
