"""Real DataLoaders, timed over epochs, for `loader` and `tune`.

An epoch is a plain loop, whose samples the instrument counts. The user's own DataLoader is used, of whatever subclass.
For another number of workers it gets other attributes, but only while it is timed. A variant that has no DataLoader
gets one.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .instrument import EpochTally, Feed, FetchTimer, Guard, intercept_iterators
from .model.messages import Cell, Cut, EpochTiming, LoaderSetup, OwnLoader, Source
from .model.names import sample_seed
from .model.tasks import IN_MEMORY, TaskSpec
from .patches import Patches
from .state import Generators, Settings, apply_settings, preserved_state, read_settings
from .timing.spans import Recorder
from .timing.timer import Clock, OutOfTime, time_limit
from .variants.build import build_variants
from .variants.datasets import batch_size_of, lazy_huge_samplers, length_of
from .variants.makers import SampleMaker, StepsMaker, collate_samples, makers_of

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
        self._tally = EpochTally()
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
        self._tally.begin()
        start = started_up = self._clock()
        batches = 0
        for batches, batch in enumerate(self._begin(self._cell.samples), 1):
            restart_limit()
            self._tally.got(batch)
            if batches == wave:
                started_up = self._clock()
            elif batches % wave == 0 and batches >= least_batches and batches != length:
                now = self._clock()
                if now - started_up >= limit_s * 1e9 and (cut := self._cut(batches, wave, length, started_up - start)):
                    return EpochTiming((now - start) / 1e9, self._tally.samples_in(batches), batches, cut)
        if not batches:
            raise ValueError(
                "the loader gave no batch. A stream must start anew in each __iter__, and drop_last needs a whole batch"
            )
        # A coarse clock can read 0.
        return EpochTiming(max(self._clock() - start, _LEAST_NS) / 1e9, self._tally.samples_in(batches), batches)

    def _cut(self, batches: int, wave: int, length: int | None, start_up_ns: int) -> Cut | None:
        """None while no sample has come since the start-up, which is the first `wave` of batches."""
        samples, start_up_samples = self._tally.samples_in(batches), self._tally.samples_in(wave)
        batch_samples = (samples - start_up_samples) / (batches - wave)
        whole = samples + batch_samples * (length - batches) if length and length > batches else None
        return Cut(start_up_ns / 1e9, start_up_samples, whole) if batch_samples else None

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
            # It would else hold the last batch while other loaders are timed.
            stack.callback(self._tally.begin)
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
    with contextlib.ExitStack() as restore:
        if isinstance(loader.generator, torch.Generator):
            restore.callback(loader.generator.set_state, loader.generator.get_state())
            loader.generator.manual_seed(seed)
        for sampler in samplers:
            if isinstance(sampler, DistributedSampler):
                restore.callback(setattr, sampler, "epoch", sampler.epoch)
                sampler.epoch = seed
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


# --- A DataLoader's setup, as the attributes that hold it. The same object then loads with other attributes.

Attributes = dict[str, Any]
# What a DataLoader with workers has by default.
_PREFETCH_FACTOR = 2


def describe_loader(loader: DataLoader[Any]) -> OwnLoader:
    if loader.multiprocessing_context:
        start_method = loader.multiprocessing_context.get_start_method()
    else:
        start_method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    setup = LoaderSetup(loader.num_workers, batch_size_of(loader), start_method)
    return OwnLoader(setup, can_change_batch_size=isinstance(loader.batch_sampler, BatchSampler))


def attributes_for(loader: DataLoader[Any], setup: LoaderSetup) -> Attributes:
    """All that the setup does not name stays as the user has it."""
    attributes = dict(vars(loader))
    own = describe_loader(loader).setup
    attributes["num_workers"] = setup.workers
    attributes["persistent_workers"] = loader.persistent_workers or setup.persistent
    if not setup.workers:
        attributes.update(prefetch_factor=None, persistent_workers=False, timeout=0)
    elif not own.workers:
        attributes["prefetch_factor"] = _PREFETCH_FACTOR
    if setup.batch_size != own.batch_size:
        batcher: Any = copy.copy(loader.batch_sampler)
        batcher.batch_size = setup.batch_size
        attributes.update(batch_sampler=batcher, batch_size=setup.batch_size)
    if setup.workers and setup.start_method != own.start_method:
        with in_place(loader, attributes):
            loader.multiprocessing_context = setup.start_method
    return attributes


@contextlib.contextmanager
def in_place(loader: DataLoader[Any], attributes: Attributes) -> Iterator[None]:
    """Whatever the loader sets meanwhile, such as its persistent workers, goes into `attributes`."""
    own = vars(loader)
    object.__setattr__(loader, "__dict__", attributes)
    try:
        yield
    finally:
        object.__setattr__(loader, "__dict__", own)


# --- A DataLoader for a variant that has none of its own: a list of steps, or a Dataset alone.


@dataclass
class _StepsDataset:
    """A list of steps on stored images, with the draws of the timed run."""

    maker: StepsMaker
    source: Source
    seed: int

    def __getitem__(self, position: int) -> Any:
        item: Any = self.source[position]
        return self.maker.make_sample(item, sample_seed(self.seed, item.id))


class _RepeatedStream(IterableDataset):
    """A user's stream, begun again whenever it ends. How workers share it is up to the stream."""

    def __init__(self, stream: Iterable[Any]) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Any]:
        is_empty = False
        while not is_empty:
            is_empty = True
            for sample in self._stream:
                is_empty = False
                yield sample


class BuiltLoader:
    """It goes through the samples of a run, and begins again where more are asked for."""

    def __init__(self, maker: SampleMaker, source: Source, seed: int, batch_size: int | None) -> None:
        self._order: list[Any] = []
        own = maker.variant.dataset
        dataset: Any
        if isinstance(maker, StepsMaker):
            dataset = _StepsDataset(maker, source, seed)
            self._indices = list(range(len(source)))
        else:
            assert own
            dataset = _RepeatedStream(own.dataset) if own.is_stream else own.dataset
            self._indices = own.indices
        sampler = None if own and own.is_stream else self._order
        self.loader = DataLoader(dataset, batch_size, sampler=sampler, collate_fn=collate_samples)

    def batches(self, samples: int) -> Iterable[Any]:
        """Its workers fetch no more than these, so none is still busy when the next epoch begins."""
        self._order[:] = itertools.islice(itertools.cycle(self._indices), samples)
        return itertools.islice(self.loader, math.ceil(samples / (self.loader.batch_size or 1)))


# --- Getting the variants of a task or a .py file into spawned workers. They may hold lambdas, which cannot be pickled.

# In a worker: the variant that it has built for itself.
_rebuilt: list[SampleMaker] = []


def _parts_of(maker: SampleMaker) -> dict[str, Any]:
    """The objects that a worker needs."""
    own = maker.variant.dataset
    if not own:
        return {"steps": maker}
    worker_init_fn = getattr(own.loader, "worker_init_fn", None)
    return {"dataset": own.dataset, "collate_fn": own.collate_fn, "worker_init_fn": worker_init_fn}


def _rebuilt_part(spec: TaskSpec, index: int, name: str) -> Any:
    if not _rebuilt:
        variants, _ = build_variants(spec)
        (maker,) = makers_of([variants[index]], spec, Recorder(int), int)
        maker.use_decoder()
        _rebuilt.append(maker)
    return _parts_of(_rebuilt[0])[name]


@contextlib.contextmanager
def rebuilt_in_workers(maker: SampleMaker, spec: TaskSpec, index: int) -> Iterator[None]:
    """A worker that is spawned meanwhile builds the variant from its file, as it would import any other module."""
    names = {id(part): name for name, part in _parts_of(maker).items()}

    def reducer_override(_: Any, value: Any) -> Any:
        name = names.get(id(value))
        return (_rebuilt_part, (spec, index, name)) if name else NotImplemented

    with Patches() as patches:
        patches.set(ForkingPickler, "reducer_override", reducer_override)
        yield
