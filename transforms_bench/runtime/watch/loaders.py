"""All that is kept of each watched loader, in the process that iterates it.

A training may run for days, so it keeps sums and a random few of the batches that were timed in detail. It never keeps
the loader alive, or its workers would outlive their loop.
"""

from __future__ import annotations

import functools
import inspect
import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from torch.utils.data import BatchSampler, IterableDataset, Subset

from ..hook.interception import has_gradients
from ..instrument import Fetched, LoaderTally
from ..model.messages import LineCosts
from ..model.names import distinct_names
from ..model.records import LoaderFacts, SampledBatch, SampleRecord, Tally, WatchedLoader, WorkerTrace
from ..process import own_rank
from ..timing.libraries import is_function, step_name
from ..user_code import calling_line, calling_packages, defining_line
from ..variants.datasets import batch_size_of, length_of
from .batches import FetchWatch

_MOST_SAMPLED_BATCHES = 100
# With many ranks, each keeps fewer, but no fewer than this.
_FEWEST_SAMPLED_BATCHES = 10
_RANKS_AT_FULL_SIZE = 8
_MOST_RECORDS = 20
_FEWEST_RECORDS = 6

T = TypeVar("T")


class _Reservoir(Generic[T]):
    """Of all that are added, each is as likely to stay."""

    def __init__(self, most: int) -> None:
        self.kept: list[T] = []
        self._most = most
        self._count = 0
        # Of its own, since the script's generators must not move.
        self._random = random.Random(0)

    def add(self, item: T) -> None:
        self._count += 1
        if len(self.kept) < self._most:
            self.kept.append(item)
        elif (place := self._random.randrange(self._count)) < self._most:
            self.kept[place] = item


class WatchedEpoch:
    """One iter() of a loader."""

    def __init__(self, watched: LoaderWatch, line: str) -> None:
        self.watched = watched
        self.line = line
        self.tally = Tally(epochs=1)
        # A weak reference, or the workers would outlive a loop that was left.
        self.iterator: Callable[[], Any] = lambda: self
        self.is_exhausted = False
        # Whether gradients were on in the calls whose batches trained. The others are validation.
        self.trains_with: set[bool] = set()
        # Calls for which no step has told that yet.
        self.open_groups = 0

    def is_running(self) -> bool:
        return not self.is_exhausted and self.iterator() is not None

    def train(self, has_gradients: bool) -> None:
        self.trains_with.add(has_gradients)
        self.watched.training_line = self.watched.training_line or self.line

    def gave_batch(self) -> None:
        tally = self.tally
        tally.batches += 1
        if tally.batches == 1:
            tally.first_work_ns = min(tally.work_ns, tally.wait_ns)
            if tally.starts:
                tally.start_ns = max(tally.wait_ns - tally.sampler_ns - tally.work_ns, 0)

    def ran_out(self, wait_ns: int) -> None:
        # That call ends the workers. For a stream, it also waits until they have read to its end.
        if self.tally.starts and not self.is_exhausted and not self.watched.facts.is_stream:
            self.tally.start_ns += wait_ns
        self.is_exhausted = True


class LoaderWatch(LoaderTally):
    """Its epochs, and what those who make its batches have told. It must not keep the loader alive."""

    def __init__(self, name: str, facts: LoaderFacts, purpose: tuple[str, bool], ranks: int) -> None:
        super().__init__()
        self.name = name
        self.facts = facts
        # The line that first used it, and whether gradients were on there.
        self.purpose = purpose
        self.loader: weakref.ref[Any] | None = None
        self._line = ""
        self.training_line = ""
        self._epochs: list[WatchedEpoch] = []
        # Of the epochs that are over, by whether they trained.
        self._tallies = {True: Tally(), False: Tally()}
        # Of the steps that it fed.
        self._body_ns = 0
        self._stall_ns = 0
        self._first_bodies_ns: list[int] = []
        # How often its workers were started. Without workers, one FetchWatch serves all epochs.
        self.starts = 0
        # How many iterators torch has made for it, and for how many of those the file of --apply was applied.
        self.all_starts = 0
        self.applied_starts = 0
        self.local_fetches = FetchWatch()
        share = _RANKS_AT_FULL_SIZE / max(ranks, _RANKS_AT_FULL_SIZE)
        self._sampled = _Reservoir[SampledBatch](max(int(share * _MOST_SAMPLED_BATCHES), _FEWEST_SAMPLED_BATCHES))
        # By whether they were inspected.
        self._records = {
            one: _Reservoir[SampleRecord](max(int(share * _MOST_RECORDS), _FEWEST_RECORDS)) for one in (True, False)
        }
        self._traces: dict[tuple[int, int], WorkerTrace] = {}
        self._lines: dict[str, LineCosts] = {}

    @property
    def trains(self) -> bool:
        return bool(self.training_line)

    def begin_epoch(self, line: str) -> WatchedEpoch:
        for epoch in [one for one in self._epochs if not one.is_running() and not one.open_groups]:
            self._epochs.remove(epoch)
            self._tallies[bool(epoch.trains_with)] += epoch.tally
        self._line = line
        self._epochs.append(WatchedEpoch(self, line))
        return self._epochs[-1]

    def add_step(self, time_ns: int, calls_ns: int, stall_ns: int, first_body_ns: int | None) -> None:
        self._body_ns += time_ns - calls_ns
        self._stall_ns += stall_ns
        if first_body_ns is not None:
            self._first_bodies_ns.append(first_body_ns)

    def is_gone(self) -> bool:
        return self.loader is None or self.loader() is None

    def fetches_for(self, iterator: Any) -> FetchWatch:
        """What is to watch the batches of a new iterator being made."""
        if not iterator._num_workers:
            return self.local_fetches
        self.starts += 1
        self.current.starts = 1
        return FetchWatch(start=self.starts - 1)

    def add(self, fetched: Fetched) -> None:
        if fetched.sampled:
            self._sampled.add(fetched.sampled)
        for record in fetched.records or ():
            self._records[record.is_inspected].add(record)
        if fetched.trace:
            self._traces[fetched.trace.start, fetched.trace.id] = fetched.trace
        if fetched.lines:
            self._lines = fetched.lines

    def describe(self, last_body_ns: int) -> WatchedLoader:
        tallies = dict(self._tallies)
        for epoch in self._epochs:
            tallies[bool(epoch.trains_with)] += epoch.tally
        trained = replace(tallies[True], body_ns=max(self._body_ns + last_body_ns, 0), stall_ns=self._stall_ns)
        untrained = replace(tallies[False], stall_ns=tallies[False].wait_ns)
        return WatchedLoader(
            self.name,
            self.facts,
            self.training_line or self._line,
            self.trains,
            tally=trained if self.trains else untrained,
            other_epochs=untrained if self.trains else trained,
            first_bodies_ns=self._first_bodies_ns,
            sampled=list(self._sampled.kept),
            traces=list(self._traces.values()),
            records=[*self._records[True].kept, *self._records[False].kept],
            lines=self._lines,
            applied_share=self.applied_starts / max(self.all_starts, 1),
        )


# --- Which LoaderWatch a DataLoader has. A script that makes its loader anew for each epoch still has one loader.

MOST_LOADERS = 32
# From so many on, loaders that differ only in their lengths count as one, even while both are alive.
_MOST_LOADERS_KEPT_APART = 16


@dataclass
class _Known:
    """A DataLoader that is alive."""

    # Its callback forgets the loader.
    reference: weakref.ref[Any]
    made_line: str = ""
    makers: list[str] = field(default_factory=list)
    is_used: bool = False
    watched: LoaderWatch | None = None


class Registry:
    """It goes by identity, since a subclass may compare in its own way."""

    def __init__(self) -> None:
        self.watched: list[LoaderWatch] = []
        self.unwatched = 0
        self._known: dict[int, _Known] = {}

    def made(self, loader: Any) -> None:
        known = self._find(loader)
        known.made_line, known.makers = calling_line(), calling_packages()

    def watch_of(self, loader: Any) -> LoaderWatch | None:
        known = self._find(loader)
        if not known.is_used:
            known.is_used = True
            # A subclass may leave out DataLoader's constructor, and only wrap another loader.
            if "dataset" in vars(loader) and "batch_sampler" in vars(loader):
                known.watched = self._earlier_or_new(read_facts(loader, known.made_line, known.makers))
            if known.watched:
                known.watched.loader = known.reference
            else:
                self.unwatched += 1
        return known.watched

    def _find(self, loader: Any) -> _Known:
        key = id(loader)
        if key not in self._known:
            self._known[key] = _Known(weakref.ref(loader, lambda _: self._known.pop(key, None)))
        return self._known[key]

    def _earlier_or_new(self, facts: LoaderFacts) -> LoaderWatch | None:
        purpose = calling_line(), has_gradients()
        alike = [one for one in self.watched if one.purpose == purpose and _differs_in_length_at_most(one.facts, facts)]
        for earlier in alike:
            if earlier.is_gone() and earlier.facts.length == facts.length:
                return earlier
        if alike and len(self.watched) >= _MOST_LOADERS_KEPT_APART:
            return alike[-1]
        if len(self.watched) >= MOST_LOADERS:
            return None
        classes = [one.facts.dataset_class for one in self.watched]
        name = distinct_names([*classes, facts.dataset_class])[-1]
        self.watched.append(LoaderWatch(name, facts, purpose, own_rank().count))
        return self.watched[-1]


def _differs_in_length_at_most(one: LoaderFacts, other: LoaderFacts) -> bool:
    return replace(one, length=None) == replace(other, length=None)


# --- Reading how a DataLoader is set up, and where its parts are written.


def read_facts(loader: Any, made_line: str, makers: list[str]) -> LoaderFacts:
    dataset = loader.dataset
    is_stream = isinstance(dataset, IterableDataset)
    own_dataset = dataset
    while isinstance(own_dataset, Subset):
        own_dataset = own_dataset.dataset
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is BatchSampler:
        sampler = sampler.sampler
    return LoaderFacts(
        loader_class=type(loader).__name__,
        dataset_class=type(dataset).__name__,
        # A stream may count its samples by reading them.
        length=None if is_stream else length_of(dataset),
        batch_size=batch_size_of(loader),
        workers=int(loader.num_workers),
        is_stream=is_stream,
        is_persistent=bool(loader.persistent_workers),
        sampler_name=type(sampler).__name__,
        collate_name=step_name(loader.collate_fn),
        made_line=made_line,
        dataset_line=_method_line(own_dataset, "__iter__" if is_stream else "__getitem__"),
        sampler_line=_method_line(sampler, "__iter__"),
        collate_line=_callable_line(loader.collate_fn),
        worker_init_line=_callable_line(loader.worker_init_fn),
        makers=makers,
    )


def _method_line(holder: Any, name: str) -> str:
    return defining_line(getattr(type(holder), name, None))


def _callable_line(value: Any) -> str:
    while isinstance(value, functools.partial):
        value = value.func
    return defining_line(inspect.unwrap(value)) if is_function(value) else _method_line(value, "__call__")
