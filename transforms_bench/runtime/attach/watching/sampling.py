"""Timing one batch in detail, while torch's own fetcher makes it."""

from __future__ import annotations

import contextlib
import functools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

from ....model.interfaces import Timing
from ....model.watching import SampledBatch
from ...timing import timer
from ...timing.dataset_spans import DatasetSpans
from ...timing.leaves import leaves
from ...timing.line_times import MOST_EVENTS_IN_TRAINING, LineTimes
from ...timing.spans import Recorder
from ...timing.timer import Usage
from ...tree.nodes import QUICK_WALK_OBJECTS, Tree
from ...variants.user_dataset import has_getitems
from .faults import Guard
from .probes.checksums import Checksums

_MOST_TIMINGS = 16
# About what timing one sample costs.
_SAMPLE_COST_NS = 20_000
# A part of a batch that takes less is not worth finding its line.
_LEAST_SLOW_NS = 2_000_000
_LEAST_SLOW_SHARE = 0.3


class SamplingTools:
    """What the sampled batches of one thread share."""

    def __init__(self) -> None:
        # A stream may keep one of its stand-ins from one batch to the next.
        self.recorder = Recorder(time.perf_counter_ns)
        self.read_usage = timer.usage_reader()
        # Of its own, since the script's generators must not move.
        self.random = random.Random(0)

    def find_spans(self, dataset: Any) -> DatasetSpans:
        return DatasetSpans(Tree(dataset, QUICK_WALK_OBJECTS), self.recorder, time.perf_counter_ns)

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

    def __init__(self, fetcher: Any, tools: SamplingTools, guard: Guard, checksums: Checksums | None) -> None:
        start = time.perf_counter_ns()
        self._fetcher = fetcher
        self._tools = tools
        self._guard = guard
        self._checksums = checksums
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
            self.own_cost_ns += _SAMPLE_COST_NS * len(self._timings)

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        self._guard(self._read_usage)
        batch = collate_fn(samples)
        self._guard(self._read_usage)
        return batch

    def describe(self, batch: Any, samples: int, is_first: bool) -> SampledBatch:
        before, fetched, collated = self._usages
        fetching = fetched.since(before)
        collating = collated.since(fetched)
        timings = self._tools.random.sample(self._timings, min(len(self._timings), _MOST_TIMINGS))
        if len(self._timings) == 1:
            timings[0].divide(samples)
            timings[0].samples = samples
        return SampledBatch(
            samples,
            bytes=sum(_bytes_of(leaf) for _, leaf in leaves(batch)),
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
        return max(fetching.wall_ns - worked_ns - fetching.queued_ns, 0)

    def _time(self, fetch: Callable[[], Any]) -> Any:
        checksums = self._checksums
        around = functools.partial(self._note_input, checksums) if checksums else None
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


def _bytes_of(leaf: Any) -> int:
    if getattr(leaf, "is_sparse", False):
        return 0
    size = getattr(leaf, "nbytes", 0)
    return size if isinstance(size, int) else 0


class _TimedDataset:
    """Only the fetcher sees this. It gets one sample at a time, unless the Dataset itself fetches several."""

    def __init__(self, dataset: Any, time_call: Callable[[Callable[[], Any]], Any]) -> None:
        self._dataset = dataset
        self._time_call = time_call
        self.__getitems__ = self._get_several if has_getitems(dataset) else None

    def __getitem__(self, index: Any) -> Any:
        return self._time_call(lambda: self._dataset[index])

    def _get_several(self, indices: Any) -> Any:
        return self._time_call(lambda: self._dataset.__getitems__(indices))


class _TimedStream:
    """Only the fetcher sees this."""

    def __init__(self, stream: Any, time_call: Callable[[Callable[[], Any]], Any]) -> None:
        self._stream = stream
        self._time_call = time_call

    def __next__(self) -> Any:
        return self._time_call(functools.partial(next, self._stream))


class LineSampling:
    """Finds the user's slowest lines. That slows the batch down, so its steps are not timed."""

    def __init__(self, fetcher: Any) -> None:
        self._fetcher = fetcher
        self._lines = LineTimes(most_events=MOST_EVENTS_IN_TRAINING)
        self.slowest_lines = ("", "")

    @staticmethod
    def is_worth_it(batch: SampledBatch) -> bool:
        least_ns = max(_LEAST_SLOW_NS, _LEAST_SLOW_SHARE * (batch.fetch_ns + batch.collate_ns))
        return max(batch.idle_ns, batch.collate_ns) >= least_ns

    def fetch(self, indices: Any) -> Any:
        with self._lines:
            return self._fetcher.fetch(indices)

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        in_dataset = self._lines.take_slowest()
        batch = collate_fn(samples)
        self.slowest_lines = in_dataset, self._lines.take_slowest()
        return batch
