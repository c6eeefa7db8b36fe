"""Watching batches being made, in a worker or in the training process."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ....model.watching import WorkerTrace
from ...instrument import Fetched, FetchTimer
from ...timing.dataset_spans import DatasetSpans
from .probes import WorkerChecks
from .sampling import MARKED_INDICES, BatchSampling, LineSampling, SamplingPlan, SamplingTools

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
