"""All that is kept of one watched loader, in the process that iterates it."""

from __future__ import annotations

import random
import weakref
from collections.abc import Callable
from typing import Any

from ....model.watching import LoaderFacts, SampledBatch, WatchedLoader, WorkerTrace
from .fetching import Fetched, FetchWatch
from .loop import LoopTimes

_MOST_SAMPLED_BATCHES = 100
# With many ranks, each keeps fewer, but no fewer than this.
_FEWEST_SAMPLED_BATCHES = 10
_RANKS_AT_FULL_SIZE = 8


class Iteration:
    """One iter() of a loader."""

    def __init__(self) -> None:
        # A weak reference, or the workers would outlive a loop that was left.
        self.iterator: Callable[[], Any] = lambda: None


class LoaderWatch:
    """Its loop's times, and what those who make its batches have told. It must not keep the loader alive."""

    def __init__(self, name: str, facts: LoaderFacts, purpose: tuple[str, bool], ranks: int) -> None:
        self.name = name
        self.facts = facts
        # The line that first used it, and whether gradients were on there.
        self.purpose = purpose
        self.loop = LoopTimes(facts.is_stream)
        self.loader: weakref.ref[Any] | None = None
        self.iteration = Iteration()
        self.line = ""
        self.training_line = ""
        # Of the call that gave the latest batch.
        self.had_gradients = False
        self.thread = 0
        self.is_fetched_ahead = False
        # How often its workers were started. Without workers, one FetchWatch serves all epochs.
        self.starts = 0
        # How many iterators torch has made for it, and for how many of those the file of --apply was applied.
        self.all_starts = 0
        self.applied_starts = 0
        self.local_fetches = FetchWatch()
        # Whether its samples are counted where they are made.
        self.is_counted = False
        self._most_sampled = max(
            _MOST_SAMPLED_BATCHES * _RANKS_AT_FULL_SIZE // max(ranks, _RANKS_AT_FULL_SIZE), _FEWEST_SAMPLED_BATCHES
        )
        self._sampled: list[SampledBatch] = []
        self._sampled_count = 0
        # Of its own, since the script's generators must not move.
        self._random = random.Random(0)
        self._traces: dict[tuple[int, int], WorkerTrace] = {}
        self._slowest_lines = ("", "")

    def is_in_epoch(self) -> bool:
        return not self.loop.is_exhausted and self.iteration.iterator() is not None

    def follow(self, iteration: Iteration, now: int) -> None:
        """Two iterators that run side by side share one epoch."""
        if iteration is not self.iteration and not self.is_in_epoch():
            self.iteration = iteration
            self.loop.resume_epoch(now)

    def is_gone(self) -> bool:
        return self.loader is None or self.loader() is None

    def add(self, fetched: Fetched) -> None:
        if fetched.sampled:
            self._keep_by_chance(fetched.sampled)
        if fetched.trace:
            self._traces[fetched.trace.start, fetched.trace.id] = fetched.trace
        if fetched.slowest_lines:
            self._slowest_lines = fetched.slowest_lines

    def _keep_by_chance(self, batch: SampledBatch) -> None:
        """Every batch of the run is as likely to stay."""
        self._sampled_count += 1
        if len(self._sampled) < self._most_sampled:
            self._sampled.append(batch)
        elif (place := self._random.randrange(self._sampled_count)) < self._most_sampled:
            self._sampled[place] = batch

    def describe(self, now: int) -> WatchedLoader:
        trained, untrained = self.loop.tallies(now)
        trains = self.loop.trains
        return WatchedLoader(
            self.name,
            self.facts,
            self.training_line or self.line,
            trains,
            tally=trained if trains else untrained,
            other_epochs=untrained if trains else trained,
            timeline=self.loop.timeline,
            first_bodies_ns=self.loop.first_bodies_ns,
            is_fetched_ahead=self.is_fetched_ahead,
            sampled=list(self._sampled),
            traces=list(self._traces.values()),
            slowest_fetch_line=self._slowest_lines[0],
            slowest_collate_line=self._slowest_lines[1],
            applied_share=self.applied_starts / max(self.all_starts, 1),
        )
