"""Timing some batches in detail, in a worker or in the training process.

The instrument counts and times every batch. For a few, the Dataset's steps are wrapped too, as in a run. Each of those
is followed by a pause of many times its cost, so that watching stays cheap.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..instrument import Fetched, FetchTimer, Guard
from ..model.messages import LineCosts, Timing
from ..model.records import SampledBatch, SampleRecord, WorkerTrace
from ..timing import timer
from ..timing.outputs import leaves
from ..timing.spans import DatasetSpans, LineTimes, Recorder
from ..timing.timer import Usage
from ..timing.tree import QUICK_WALK_OBJECTS, CalledStep, Tree, observe
from ..variants.datasets import has_getitems
from .workers import Checksums, WorkerChecks

# Timing a batch in detail is followed by so many times its own cost without that.
_PAUSE_FACTOR = 300
# The first batches are always timed in detail, so that a short epoch has some, and a short run enough for a cause.
_ALWAYS_SAMPLED = 2
_ALWAYS_SAMPLED_AT_FIRST = 8
_OBSERVED_SAMPLES = 2
# Of all, and of one batch.
_INSPECTED_SAMPLES = 12
_INSPECTED_IN_BATCH = 4
_MARKED_EPOCHS = 2
# The workers of the first starts tell of themselves, and of those only the first few.
_TRACED_STARTS = 4
_TRACED_WORKERS = 8


class FetchWatch(FetchTimer):
    """Times some batches of one worker in detail. `start` is None where there are no workers."""

    def __init__(self, start: int | None = None) -> None:
        super().__init__()
        self._start = start
        self._next_sampling_at = 0
        # Only the first worker inspects samples and looks for slow lines, and only at first.
        self._leads = self._may_trace_lines = start in (None, 0)
        self._inspected = 0
        self._marked: set[tuple[int, int]] = set()
        self._wants_lines = False
        # These are made in the process that fetches.
        self._tools: SamplingTools | None = None
        self._checks: WorkerChecks | None = None

    @contextlib.contextmanager
    def opening(self, dataset: Any) -> Iterator[None]:
        """A stream may take hold of its functions in iter(), so it must find our stand-ins there."""
        spans = None
        if isinstance(dataset, IterableDataset) and _may_sample():
            spans = self._guard(self._find_spans, dataset)
        if spans is None or self._tools is None:
            yield
            return
        with self._tools.wrapping(spans, self._guard):
            yield

    def _find_spans(self, dataset: Any) -> DatasetSpans:
        self._tools = self._tools or SamplingTools()
        return self._tools.find_spans(dataset)

    def _choose_sampling(self, fetcher: Any, indices: Any, epoch: int) -> BatchSampling | None:
        if self._start is not None and not self._batches:
            self._begin_in_worker(self._start, fetcher)
        plan = SamplingPlan()
        if (self._start or 0) + epoch <= _MARKED_EPOCHS:
            # Once in each epoch, since a sampler may never end.
            marked = {(epoch, index) for index in _marked_among(indices)}
            plan.inspects_marked = not marked <= self._marked
            self._marked |= marked
        if self._checks and self._checks.checksums and not self._checks.checksums.is_full:
            plan.checksums = self._checks.checksums
        is_needed = plan.checksums or plan.inspects_marked
        always = _ALWAYS_SAMPLED if self._start else _ALWAYS_SAMPLED_AT_FIRST
        is_due = self._wants_lines or self._batches < always or time.perf_counter_ns() >= self._next_sampling_at
        if not (is_needed or is_due) or not _may_sample():
            return None
        self._tools = self._tools or SamplingTools()
        if self._wants_lines and not is_needed:
            self._wants_lines = self._may_trace_lines = False
            return LineSampling(fetcher, self._tools, self._guard)
        if not self._batches:
            plan.observed = _OBSERVED_SAMPLES
        else:
            plan.inspects = self._leads and self._inspected < _INSPECTED_SAMPLES
            plan.recorded = _INSPECTED_IN_BATCH if plan.inspects else 1
        return BatchSampling(fetcher, self._tools, self._guard, plan)

    def _begin_in_worker(self, start: int, fetcher: Any) -> None:
        info = get_worker_info()
        if info is None:
            return
        self._leads = self._may_trace_lines = self._leads and info.id == 0
        if start < _TRACED_STARTS and info.id < _TRACED_WORKERS:
            trace = WorkerTrace(start, info.id, info.seed)
            self._checks = WorkerChecks(trace, fetcher.dataset, fetcher.collate_fn, info.num_workers)

    def _tell(self, fetched: Fetched, sampling: BatchSampling | None, batch: Any, is_first: bool) -> None:
        if isinstance(sampling, LineSampling):
            fetched.lines = sampling.costs(fetched.samples or 1)
        elif sampling:
            sampled = fetched.sampled = sampling.describe(batch, fetched.samples or 1, is_first)
            fetched.work_ns = sampled.fetch_ns + sampled.collate_ns
            fetched.records = sampling.records
            self._inspected += sum(record.is_inspected for record in sampling.records)
            self._next_sampling_at = time.perf_counter_ns() - fetched.work_ns + _PAUSE_FACTOR * sampling.own_cost_ns
            self._wants_lines = self._may_trace_lines and self._batches > 1 and LineSampling.is_worth_it(sampled)
        if self._checks and self._checks.look(self._batches, fetched.samples or 1):
            # Another thread pickles it, while this one goes on.
            fetched.trace = copy.deepcopy(self._checks.trace)


def _marked_among(indices: Any) -> list[int]:
    return [one for one in indices if type(one) is int and one in MARKED_INDICES] if type(indices) is list else []


def _may_sample() -> bool:
    """Sampling changes functions that all threads share, so two threads must not do it at once."""
    return threading.current_thread() is threading.main_thread()


# --- Timing one batch in detail, while torch's own fetcher makes it.

_MOST_TIMINGS = 16
# About what timing one sample costs.
_SAMPLE_COST_NS = 20_000
# A part of a batch that takes less is not worth finding its line.
_LEAST_SLOW_NS = 2_000_000
_LEAST_SLOW_SHARE = 0.2
_LEAST_OTHER_NS = 200_000
_LEAST_OTHER_SHARE = 0.08
# After so many, no further sample is traced.
_ENOUGH_EVENTS = 30_000
# These samples are inspected in two epochs, to see whether a step gives the same again.
MARKED_INDICES = frozenset(range(3))


@dataclass
class SamplingPlan:
    """What is done with a batch beyond timing it. The numbers count its first samples."""

    observed: int = 0
    recorded: int = 0
    inspects: bool = False
    inspects_marked: bool = False
    checksums: Checksums | None = None


class SamplingTools:
    """What the sampled batches of one thread share."""

    def __init__(self) -> None:
        # A stream may keep one of its stand-ins from one batch to the next.
        self.recorder = Recorder(time.perf_counter_ns)
        self.read_usage = timer.usage_reader()
        # Of its own, since the script's generators must not move.
        self.random = random.Random(0)
        self.called: list[CalledStep] = []

    def find_spans(self, dataset: Any) -> DatasetSpans:
        return DatasetSpans(Tree(dataset, QUICK_WALK_OBJECTS), self.recorder, self.called)

    @contextlib.contextmanager
    def wrapping(self, spans: DatasetSpans, guard: Guard) -> Iterator[None]:
        try:
            guard(spans.wrap_calls)
            yield
        finally:
            # Also after a fault, and so with a guard of its own.
            Guard(guard.turn_off)(self.recorder.close)
            spans.tree.release()


class BatchSampling:
    """The user's objects are wrapped for this one batch, so the script never meets our wrappers."""

    def __init__(self, fetcher: Any, tools: SamplingTools, guard: Guard, plan: SamplingPlan) -> None:
        start = time.perf_counter_ns()
        self._fetcher = fetcher
        self._tools = tools
        self._guard = guard
        self._plan = plan
        self._collate_fn = fetcher.collate_fn
        self._off_clock_ns = tools.recorder.off_clock_ns
        self.records: list[SampleRecord] = []
        self._timings: list[Timing] = []
        # Before the first sample, before collating and after it.
        self._usages: list[Usage] = []
        self._process_times_ns: list[int] = []
        self._spans = tools.find_spans(fetcher.dataset)
        self._steps = [step.describe() for step in self._spans.steps]
        if hasattr(fetcher, "dataset_iter"):
            self._attribute = "dataset_iter"
            self._stand_in: Any = _TimedStream(fetcher.dataset_iter, self._time)
        else:
            self._attribute = "dataset"
            self._stand_in = _TimedDataset(fetcher.dataset, self._time)
        self.own_cost_ns = time.perf_counter_ns() - start

    def fetch(self, indices: Any) -> Any:
        fetcher = self._fetcher
        own = getattr(fetcher, self._attribute)
        start = time.perf_counter_ns()
        try:
            setattr(fetcher, self._attribute, self._stand_in)
            with self._tools.wrapping(self._spans, self._guard):
                # Taking the wrappers away costs as much again.
                self.own_cost_ns += 2 * (time.perf_counter_ns() - start)
                self._guard(self._read_usage)
                return fetcher.fetch(indices)
        finally:
            setattr(fetcher, self._attribute, own)
            # It refers back to this object, which would keep the Dataset alive until a garbage collection.
            self._stand_in = None
            self._off_clock_ns = self._tools.recorder.off_clock_ns - self._off_clock_ns
            self.own_cost_ns += _SAMPLE_COST_NS * len(self._timings) + self._off_clock_ns

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        self._guard(self._read_usage)
        batch = collate_fn(samples)
        self._guard(self._read_usage)
        return batch

    def describe(self, batch: Any, samples: int, is_first: bool) -> SampledBatch:
        before, fetched, collated = self._usages
        fetching = fetched.since(before)
        collating = collated.since(fetched)
        fetching.wall_ns -= self._off_clock_ns
        fetching.cpu_ns -= self._off_clock_ns
        timings = self._tools.random.sample(self._timings, min(len(self._timings), _MOST_TIMINGS))
        if len(self._timings) == 1:
            timings[0].divide(samples)
            timings[0].samples = samples
            for record in self.records:
                record.samples = samples
        return SampledBatch(
            samples,
            bytes=_bytes_in(batch),
            is_first=is_first,
            fetch_ns=fetching.wall_ns,
            queued_ns=min(fetching.lost_ns, fetching.wall_ns),
            idle_ns=self._idle_ns(fetching),
            collate_ns=collating.wall_ns,
            collate_queued_ns=min(collating.lost_ns, collating.wall_ns),
            steps=self._steps,
            timings=timings,
        )

    def _read_usage(self) -> None:
        usage = self._tools.read_usage()
        usage.wall_ns = time.perf_counter_ns()
        # A system that tells nothing of the thread must not look as if it had lost all of its time.
        usage.cpu_ns = usage.cpu_ns or usage.wall_ns
        self._usages.append(usage)
        self._process_times_ns.append(time.process_time_ns())

    def _idle_ns(self, fetching: Usage) -> int:
        """While no thread of the process ran, and this one did not want to. Only Linux tells the latter."""
        if not fetching.waits or not self._usages[-1].queued_ns:
            return 0
        worked_ns = self._process_times_ns[1] - self._process_times_ns[0]
        return max(fetching.wall_ns + self._off_clock_ns - worked_ns - fetching.queued_ns, 0)

    def _time(self, fetch: Callable[[], Any], index: Any = None) -> Any:
        plan, number = self._plan, len(self._timings)
        checksums = plan.checksums
        around = functools.partial(self._note_input, checksums) if checksums else None
        if number < plan.observed:
            fetch = functools.partial(observe, fetch, self._spans.tree, self._tools.called)
        is_marked = plan.inspects_marked and type(index) is int and index in MARKED_INDICES
        if is_marked or number < plan.recorded:
            make = functools.partial(self._spans.time, fetch, around)
            timing, sample, record = self._tools.recorder.recorded([self._spans.tree], plan.inspects or is_marked, make)
            if record:
                record.index = index if is_marked else None
                self._guard(self._spans.add_unused_steps, record, self._collate_fn)
                self.records.append(record)
        else:
            timing, sample = self._spans.time(fetch, around)
        self._timings.append(timing)
        if checksums:
            self._guard(checksums.add_output, sample, self._tools.recorder.loaded_file)
        return sample

    def _note_input(
        self, checksums: Checksums, index: int, call: Callable[..., Any], /, *inputs: Any, **named: Any
    ) -> Any:
        if index == 0:
            self._guard(checksums.note_input, (inputs, named))
        return call(*inputs, **named)


def _bytes_in(batch: Any) -> int:
    """A class of the user's may hold the tensors."""
    parts = [vars(leaf) if hasattr(leaf, "__dict__") and not _bytes_of(leaf) else leaf for _, leaf in leaves(batch)]
    return sum(_bytes_of(leaf) for _, leaf in leaves(parts))


def _bytes_of(leaf: Any) -> int:
    if getattr(leaf, "is_sparse", False):
        return 0
    size = getattr(leaf, "nbytes", 0)
    return size if isinstance(size, int) else 0


class _TimedDataset:
    """Only the fetcher sees this. It gets one sample at a time, unless the Dataset itself fetches several."""

    def __init__(self, dataset: Any, time_call: Callable[..., Any]) -> None:
        self._dataset = dataset
        self._time_call = time_call
        self.__getitems__ = self._get_several if has_getitems(dataset) else None

    def __getitem__(self, index: Any) -> Any:
        return self._time_call(lambda: self._dataset[index], index)

    def _get_several(self, indices: Any) -> Any:
        return self._time_call(lambda: self._dataset.__getitems__(indices))


class _TimedStream:
    """Only the fetcher sees this."""

    def __init__(self, stream: Any, time_call: Callable[[Callable[[], Any]], Any]) -> None:
        self._stream = stream
        self._time_call = time_call

    def __next__(self) -> Any:
        return self._time_call(functools.partial(next, self._stream))


class LineSampling(BatchSampling):
    """Finds the lines that take the time outside the steps. That slows the batch down, so its times do not count."""

    def __init__(self, fetcher: Any, tools: SamplingTools, guard: Guard) -> None:
        super().__init__(fetcher, tools, guard, SamplingPlan())
        self._in_dataset = LineTimes()
        self._in_collate_fn = LineTimes()
        self._calls = self._traced_calls = 0

    @staticmethod
    def is_worth_it(batch: SampledBatch) -> bool:
        whole_ns = batch.fetch_ns + batch.collate_ns
        other_ns = batch.samples * sum(timing.other_ns for timing in batch.timings) / max(len(batch.timings), 1)
        is_slow = max(batch.idle_ns, batch.collate_ns) >= max(_LEAST_SLOW_NS, _LEAST_SLOW_SHARE * whole_ns)
        return is_slow or other_ns >= max(_LEAST_OTHER_NS, _LEAST_OTHER_SHARE * whole_ns)

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        with self._in_collate_fn as lines:
            lines.switch("collate")
            return collate_fn(samples)

    def _time(self, fetch: Callable[[], Any], index: Any = None) -> Any:
        self._calls += 1
        if self._in_dataset.events > _ENOUGH_EVENTS:
            return fetch()
        self._traced_calls += 1
        return self._spans.time_lines(fetch, self._in_dataset)

    def costs(self, samples: int) -> dict[str, LineCosts]:
        traced = samples * self._traced_calls / max(self._calls, 1) or 1
        costs = {stage: self._in_dataset.costs(stage, traced) for stage in ("load", "other")}
        return costs | {"collate": self._in_collate_fn.costs("collate", samples)}
