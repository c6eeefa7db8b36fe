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
from ...model.loaders import Cell, EpochTiming
from ...model.spec import IN_MEMORY, Spec
from ..loaders.base import VariantLoader
from ..process.seeds import Generators, preserved_state
from ..process.settings import Settings, apply_settings, read_settings
from ..timing.timer import Clock, OutOfTime, time_limit
from ..variants.huge_samplers import lazy_huge_samplers
from ..variants.user_dataset import length_of
from .attributes import attributes_for, in_place
from .built import BuiltLoader
from .counting import add_counter
from .spawning import rebuilt_in_workers
from .timing import time_batches

# For each worker: enough to start it, and to fill its queue.
_WARM_UP_BATCHES = 3
# A batch has the time limit of each of its samples, up to so many. The first has longer, since workers may be starting.
_MOST_TIME_LIMITS = 10
_START_UP_LIMIT_S = 120
_LONGEST_SETTLING_S = 10
_SETTLING_EPOCHS = 3
_SETTLING_TICK_S = 0.005
_MOST_OPEN_FILES = 65536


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
        self, variant: VariantLoader, cell: Cell, spec: Spec, settings: Settings, source: Source | None, clock: Clock
    ) -> None:
        """`source` is for a variant that has no DataLoader of its own."""
        self._variant = variant
        self.cell = cell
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
        self._counter = add_counter(self._loader, self._attributes, own)
        # Iterators that the script has made belong to its own setup.
        self._stale = list(self._held_iterators())
        # The iterator of the warm-up, which keeps its workers alive.
        self._warming: Iterator[Any] | None = None
        _allow_many_open_files()

    def warm_up(self) -> None:
        """Takes a few batches. The workers stay, so that their memory can be measured."""
        setup = self.cell.setup
        count = max(setup.workers, 1) * _WARM_UP_BATCHES
        with self._loading() as restart_limit:
            self._warming = iter(self._begin(min(count * (setup.batch_size or 1), self.cell.samples)))
            for _ in itertools.islice(self._warming, count):
                restart_limit()
            self._settle()

    def time_epoch(self, seed: int, limit_s: float) -> EpochTiming:
        """Only a user's own DataLoader has a limit: any other has as many samples as were asked for."""
        had_workers = self._keeps_workers()
        with self._loading() as restart_limit, _shuffled_anew(self._loader, seed):
            Generators().seed(seed)
            self._drop_batches_fetched_ahead()

            def begin() -> Iterator[Any]:
                for batch in self._begin(self.cell.samples):
                    restart_limit()
                    yield batch

            length = None if self._built else length_of(self._loader)
            limit_s = math.inf if self._built else limit_s
            timing = time_batches(begin, self._counter, self.cell, length, limit_s, self._clock)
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

    def _begin(self, samples: int) -> Iterable[Any]:
        while self._stale:
            self._attributes[self._stale.pop()] = self._loader._get_iterator()
        return self._built.batches(samples) if self._built else self._loader

    @contextlib.contextmanager
    def _loading(self) -> Iterator[Callable[[], object]]:
        """It gives a function to call after each batch."""
        spec = self._spec
        setup = self.cell.setup
        with contextlib.ExitStack() as stack:
            # Without workers the steps run in this process, which they must not change for the next variant.
            stack.enter_context(preserved_state())
            apply_settings(self._settings, read_settings())
            stack.enter_context(in_place(self._loader, self._attributes))
            stack.callback(self._variant.use_decoder())
            stack.enter_context(lazy_huge_samplers())
            stack.enter_context(warnings.catch_warnings())
            # The report has its own warning, which also knows the cgroup's limit.
            warnings.filterwarnings("ignore", "This DataLoader will create")
            # A script's workers import it as they would in training, and its process has its own rule for pickling.
            can_be_rebuilt = not spec.script and (spec.task != IN_MEMORY or spec.variants)
            if can_be_rebuilt and setup.workers and setup.start_method != "fork":
                stack.enter_context(rebuilt_in_workers(self._variant, spec, self.cell.index))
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
                for batch in itertools.islice(iterator, getattr(iterator, "_tasks_outstanding", 0)):
                    self._counter.add(batch)


@contextlib.contextmanager
def _shuffled_anew(loader: DataLoader[Any], seed: int) -> Iterator[None]:
    """A loader with a generator takes no draws from the global one, and a DistributedSampler goes by its epoch."""
    samplers = [loader.sampler, getattr(loader.batch_sampler, "sampler", None)]
    with contextlib.ExitStack() as restore:
        if isinstance(loader.generator, torch.Generator):
            restore.callback(loader.generator.set_state, loader.generator.get_state())
            loader.generator.manual_seed(seed)
        for sampler in samplers:
            if isinstance(sampler, DistributedSampler):
                restore.callback(setattr, sampler, "epoch", sampler.epoch)
                sampler.epoch = seed
        yield


def _allow_many_open_files() -> None:
    """Each tensor that a worker hands over holds a file descriptor."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_OPEN_FILES if hard < 0 else min(hard, _MOST_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
