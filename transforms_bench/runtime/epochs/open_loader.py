"""One variant's DataLoader with one setup, from its first batch until its workers end."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ...model.interfaces import Source
from ...model.loaders import Cell, Cut, EpochTiming
from ...model.spec import IN_MEMORY, TaskSpec
from ...model.watching import Tally
from ..instrument import Feed, FetchTimer, Guard, LoaderTally, intercept_iterators
from ..loaders.base import SampleMaker
from ..patches import Patches
from ..process.seeds import Generators, preserved_state
from ..process.settings import Settings, apply_settings, read_settings
from ..timing.timer import Clock, OutOfTime, time_limit
from ..variants.huge_samplers import lazy_huge_samplers
from ..variants.user_dataset import length_of
from .attributes import attributes_for, in_place
from .built import BuiltLoader
from .spawning import rebuilt_in_workers

# For each worker: enough to start it, and to fill its queue.
_WARM_UP_BATCHES = 3
# A batch has the time limit of each of its samples, up to so many. The first has longer, since workers may be starting.
_MOST_TIME_LIMITS = 10
_START_UP_LIMIT_S = 120
_LONGEST_SETTLING_S = 10
_SETTLING_EPOCHS = 3
_SETTLING_TICK_S = 0.005
_MOST_OPEN_FILES = 65536

# Workers deliver in waves of one batch each. An epoch is cut only between two, and has at least so many.
_LEAST_WAVES = 3
_LEAST_NS = 1000


@dataclass
class _WorkerStart:
    """A worker_init_fn that gives a worker the variant's settings, and then calls the user's own."""

    settings: Settings
    own: Callable[[int], None] | None

    def __call__(self, worker_id: int) -> None:
        apply_settings(self.settings, read_settings())
        if self.own:
            self.own(worker_id)


class OpenLoader:
    """Between its calls, the user's DataLoader is as it was, so several of these may share one."""

    def __init__(
        self, variant: SampleMaker, cell: Cell, spec: TaskSpec, settings: Settings, source: Source | None, clock: Clock
    ) -> None:
        """`source` is for a variant that has no DataLoader of its own."""
        self._variant = variant
        self._cell = cell
        self._spec = spec
        self._settings = settings
        self._clock = clock
        setup = cell.setup
        own = variant.variant.dataset
        self._built = None
        if own and own.loader is not None:
            self._loader = own.loader
        else:
            assert source
            self._built = BuiltLoader(variant, source, spec.seed, setup.batch_size)
            self._loader = self._built.loader
        self._attributes = attributes_for(self._loader, setup)
        if self._built:
            self._attributes["persistent_workers"] = bool(setup.workers)
        if not cell.keeps_threads:
            self._attributes["worker_init_fn"] = _WorkerStart(settings, self._loader.worker_init_fn)
        self._tally = LoaderTally()
        # Iterators that the script has made belong to its own setup.
        self._stale = list(self._held_iterators())
        # The iterator of the warm-up, which keeps its workers alive.
        self._warming: Iterator[Any] | None = None
        _allow_many_open_files()

    def warm_up(self) -> None:
        """Takes a few batches. The workers stay, so that their memory can be measured."""
        setup = self._cell.setup
        count = max(setup.workers, 1) * _WARM_UP_BATCHES
        with self._loading() as restart_limit:
            self._warming = iter(self._begin(min(count * (setup.batch_size or 1), self._cell.samples)))
            for _ in itertools.islice(self._warming, count):
                restart_limit()
            self._settle()

    def time_epoch(self, seed: int, limit_s: float, least_waves: int = 0) -> EpochTiming:
        """Only a user's own DataLoader has a limit: any other has as many samples as were asked for.

        It is not cut before each worker has given `least_waves` batches.
        """
        had_workers = self._keeps_workers()
        with self._loading() as restart_limit, _shuffled_anew(self._loader, seed):
            Generators().seed(seed)
            self._drop_batches_fetched_ahead()

            timing = self._time_batches(restart_limit, math.inf if self._built else limit_s, least_waves)
            # A stream that has ended in its worker never answers. What was asked for takes less than a few epochs.
            self._settle(min(_SETTLING_EPOCHS * timing.seconds, _LONGEST_SETTLING_S))
        timing.has_one_time_start = not had_workers and self._keeps_workers()
        return timing

    def close(self) -> None:
        iterators = [iterator for name, iterator in self._held_iterators().items() if name not in self._stale]
        for iterator in [*iterators, self._warming]:
            with contextlib.suppress(AttributeError):
                iterator._shutdown_workers()  # type: ignore[union-attr]
        self._warming = None

    def _time_batches(self, restart_limit: Callable[[], object], limit_s: float, least_waves: int) -> EpochTiming:
        """A plain loop, which stops `limit_s` after the start-up."""
        length = None if self._built else length_of(self._loader)
        wave = max(self._cell.setup.workers, 1)
        least_batches = max(least_waves, _LEAST_WAVES) * wave
        given = self._tally.current = Tally()
        start = started_up = self._clock()
        batches = start_up_samples = 0
        for batches, batch in enumerate(self._begin(self._cell.samples), 1):
            restart_limit()
            self._tally.count_by_looks(batch, given)
            if batches == wave:
                started_up, start_up_samples = self._clock(), given.samples
            elif batches % wave == 0 and batches >= least_batches and batches != length:
                now = self._clock()
                if now - started_up >= limit_s * 1e9 and given.samples > start_up_samples:
                    batch_samples = (given.samples - start_up_samples) / (batches - wave)
                    whole = given.samples + batch_samples * (length - batches) if length and length > batches else None
                    cut = Cut((started_up - start) / 1e9, start_up_samples, whole)
                    return EpochTiming((now - start) / 1e9, given.samples, batches, cut)
        if not batches:
            raise ValueError(
                "the loader gave no batch. A stream must start anew in each __iter__, and drop_last needs a whole batch"
            )
        # A coarse clock can read 0.
        return EpochTiming(max(self._clock() - start, _LEAST_NS) / 1e9, given.samples, batches)

    def _attach(self, iterator: Any, loader: DataLoader[Any]) -> None:
        """A subclass may iterate a loader of its own over the same Dataset. One inside the Dataset does not count."""
        if loader.dataset is self._loader.dataset:
            Feed(self._tally, Guard(_refuse_count), _refuse_count).attach(iterator, FetchTimer())

    def _begin(self, samples: int) -> Iterable[Any]:
        while self._stale:
            self._attributes[self._stale.pop()] = self._loader._get_iterator()
        return self._built.batches(samples) if self._built else self._loader

    @contextlib.contextmanager
    def _loading(self) -> Iterator[Callable[[], object]]:
        """It gives a function to call after each batch."""
        spec = self._spec
        setup = self._cell.setup
        with contextlib.ExitStack() as stack:
            # Without workers the steps run in this process, which they must not change for the next variant.
            stack.enter_context(preserved_state())
            apply_settings(self._settings, read_settings())
            stack.enter_context(in_place(self._loader, self._attributes))
            stack.enter_context(self._variant.use_decoder())
            stack.enter_context(lazy_huge_samplers())
            intercept_iterators(stack.enter_context(Patches()), self._attach)
            stack.enter_context(warnings.catch_warnings())
            # The report has its own warning, which also knows the cgroup's limit.
            warnings.filterwarnings("ignore", "This DataLoader will create")
            # A script's workers import it as they would in training, and its process has its own rule for pickling.
            can_be_rebuilt = not spec.script and (spec.task != IN_MEMORY or spec.variants)
            if can_be_rebuilt and setup.workers and setup.start_method != "fork":
                stack.enter_context(rebuilt_in_workers(self._variant, spec, self._cell.index))
            limit_s = spec.time_limit * min(setup.batch_size or _MOST_TIME_LIMITS, _MOST_TIME_LIMITS)
            try:
                yield stack.enter_context(time_limit(limit_s, _START_UP_LIMIT_S))
            except OutOfTime as error:
                problem = TimeoutError(
                    f"no batch came within {limit_s:g} s. If that is to be expected, raise --time-limit"
                )
                raise problem.with_traceback(error.__traceback__) from None

    def _held_iterators(self) -> dict[str, Any]:
        """Persistent workers are one. A subclass may hold another, which never ends, as timm's does."""
        return {name: value for name, value in self._attributes.items() if isinstance(value, _BaseDataLoaderIter)}

    def _keeps_workers(self) -> bool:
        iterators = [iterator for name, iterator in self._held_iterators().items() if name not in self._stale]
        return any(not getattr(iterator, "_shutdown", True) for iterator in iterators)

    def _settle(self, longest_s: float = _LONGEST_SETTLING_S) -> None:
        """Waits until the workers that stay have done what they were asked, so that they disturb no other epoch."""
        deadline = time.monotonic() + longest_s
        for iterator in self._held_iterators().values():
            # Without workers there is no queue, and on macOS a queue does not tell its size.
            with contextlib.suppress(AttributeError, NotImplementedError):
                while iterator._data_queue.qsize() < iterator._tasks_outstanding and time.monotonic() < deadline:
                    if iterator._shutdown or not any(iterator._workers_status):
                        break
                    time.sleep(_SETTLING_TICK_S)

    def _drop_batches_fetched_ahead(self) -> None:
        """An iterator that never ends has had the pause between two epochs to work in, which must not count."""
        for name, iterator in self._held_iterators().items():
            if name != "_iterator" and name not in self._stale:
                for _ in itertools.islice(iterator, getattr(iterator, "_tasks_outstanding", 0)):
                    pass


@contextlib.contextmanager
def _shuffled_anew(loader: DataLoader[Any], seed: int) -> Iterator[None]:
    """A loader with a generator takes no draws from the global one, and a DistributedSampler goes by its epoch."""
    samplers = [loader.sampler, getattr(loader.batch_sampler, "sampler", None)]
    with Patches() as restore:
        if isinstance(loader.generator, torch.Generator):
            restore.callback(loader.generator.set_state, loader.generator.get_state())
            loader.generator.manual_seed(seed)
        for sampler in samplers:
            if isinstance(sampler, DistributedSampler):
                restore.set(sampler, "epoch", seed)
        yield


def _refuse_count(fault: str) -> None:
    raise RuntimeError(f"its samples could not be counted, because of {fault}")


def _allow_many_open_files() -> None:
    """Each tensor that a worker hands over holds a file descriptor."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_OPEN_FILES if hard < 0 else min(hard, _MOST_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
