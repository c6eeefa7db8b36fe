"""A user's Dataset or DataLoader as a variant, whose samples a run fetches one by one.

Variants must meet the same sample from the same seed, in one process, which no real DataLoader allows. So a run draws
the indices from the loader's own sampler, and then calls the Dataset as its worker would. `loader` and `watch` time the
real thing.
"""

from __future__ import annotations

import contextlib
import itertools
import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    default_convert,
)
from torch.utils.data._utils import worker

from ..model.tasks import Draw, TaskSpec
from ..patches import Patches
from ..timing.outputs import is_pil_image
from ..timing.timer import time_limit

# The timed run, a twin and the audit each move through a stream at their own pace.
_CURSORS = 3


def is_dataset(value: Any) -> bool:
    if isinstance(value, (DataLoader, torch.utils.data.Dataset)):
        return True
    plain = isinstance(value, (list, tuple, set, str, bytes, Mapping, type)) or callable(value)
    return not plain and hasattr(value, "__getitem__") and (hasattr(value, "__len__") or hasattr(value, "__iter__"))


def length_of(value: Any) -> int | None:
    """Libraries say in many ways that a stream or a sampler has no length."""
    with contextlib.suppress(Exception):
        return len(value)
    return None


def batch_size_of(loader: DataLoader[Any]) -> int | None:
    """None where the batches come from the Dataset, or from a batch sampler that does not tell."""
    size = getattr(loader.batch_sampler, "batch_size", None) or loader.batch_size
    return size if isinstance(size, int) else None


@dataclass
class _Cursor:
    """A place in a stream."""

    # None before the first item: opening the stream is part of that item's cost.
    stream: Iterator[Any] | None = None
    position: int = 0


class UserDataset:
    """A user's Dataset, alone or with its DataLoader, and the samples that were drawn from it."""

    def __init__(self, given: Any) -> None:
        self.loader = given if isinstance(given, DataLoader) else None
        self.dataset: Any = given.dataset if self.loader is not None else given
        self.worker = ActingWorker(self.loader)
        self.is_stream = isinstance(self.dataset, IterableDataset) or not hasattr(type(self.dataset), "__getitem__")
        self.is_stream |= self.loader is None and not hasattr(self.dataset, "__len__")
        # None for a Dataset alone, which is collated as any variant's outputs are.
        self.collate_fn: Callable[..., Any] | None = None if self.loader is None else self.loader.collate_fn
        batcher = None if self.loader is None else self.loader.batch_sampler
        # Without a batch sampler, each item is a batch already.
        self.makes_batches = self.loader is None or batcher is not None
        self.batch_size = None if self.loader is None else batch_size_of(self.loader)
        self.has_own_batches = batcher is not None and type(batcher) is not BatchSampler
        # Its loader asks for a whole batch with one list of indices, so the size of a ready batch is known.
        self.is_asked_for_batches = not self.makes_batches and isinstance(given.sampler, BatchSampler)
        self.has_getitems = self.makes_batches and not self.is_stream and has_getitems(self.dataset)
        self.indices: list[Any] = []
        # Of ready batches: how many samples each holds.
        self.item_samples: list[int] = []
        self._cursors: list[_Cursor] = []

    def follow(self, draw: Draw) -> None:
        """From now on, position N is the draw's N-th measurement."""
        self.indices = self.indices[: draw.count] if draw.indices is None else draw.indices
        self._rows = draw.rows()
        self.fetches_batches = bool(draw.fetched_together)
        # Of a batch sampler of the user's own: the positions at which its batches end.
        self.batch_ends = {end - 1 for end in draw.batch_ends} if self.has_own_batches else set()
        self.row_samples = self.item_samples[: draw.count] or [len(row) for row in self._rows]
        self.row_samples += self.row_samples[-1:] * (len(self._rows) - len(self.row_samples))
        self.mean_row_samples = sum(self.row_samples) / len(self.row_samples)

    def fetcher(self, position: int, seed_at: Callable[[int], None]) -> Callable[[], Any]:
        """The call to time. A stream is first brought to its place, with the draws that it would have made."""
        self.worker.start()
        if self.is_stream:
            return partial(self.worker.call, self._advance, self._cursor_at(position, seed_at))
        indices = [self.indices[place] for place in self._rows[position]]
        if self.fetches_batches:
            return partial(self.worker.call, self._fetch_batches, indices)
        return partial(self.worker.call, self.fetch_one, *indices)

    def fetch_one(self, index: Any) -> Any:
        if not self.has_getitems:
            return self.dataset[index]
        fetched = self.dataset.__getitems__([index])
        return fetched[0] if isinstance(fetched, list) and len(fetched) == 1 else fetched

    def _fetch_batches(self, indices: list[Any]) -> list[Any]:
        """Another variant may have set the length of a row, so it is cut into batches of this one's own size."""
        size = len(indices) if self.batch_ends or not self.batch_size else self.batch_size
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        if self.has_getitems:
            return [self.dataset.__getitems__(batch) for batch in batches]
        return [[self.dataset[index] for index in batch] for batch in batches]

    def _cursor_at(self, position: int, seed_at: Callable[[int], None]) -> _Cursor:
        behind = [cursor for cursor in self._cursors if cursor.position <= position]
        if not behind:
            behind = [_Cursor()]
            self._cursors = self._cursors[1 - _CURSORS :] + behind
        cursor = max(behind, key=lambda one: one.position)
        while cursor.position < position:
            seed_at(cursor.position)
            self.worker.call(self._advance, cursor)
        return cursor

    def _advance(self, cursor: _Cursor) -> Any:
        if cursor.stream is None:
            cursor.stream = iter(self.dataset)
        cursor.position += 1
        try:
            return next(cursor.stream)
        except StopIteration:
            given = cursor.position - 1
            remedy = "Give --num-samples below that" if given else "A stream must start anew in each __iter__"
            raise IndexError(f"the dataset ended after {given} samples. {remedy}") from None

    def describe(self, has_ready_batches: bool) -> str:
        length = length_of(self.dataset)
        unit = "ready batches" if has_ready_batches else "samples"
        size = "" if length is None else f" of {length:,} {unit}"
        batches = f", in batches of {self.batch_size}" if self.loader is not None and batch_size_of(self.loader) else ""
        return f"{type(self.dataset).__name__}{size}{batches}"


def has_getitems(dataset: Any) -> bool:
    # Subset has the method only to pass it on.
    while dataset.__class__ is Subset:
        dataset = dataset.dataset
    return callable(getattr(dataset, "__getitems__", None))


# --- Having this process act as a DataLoader's worker, for a Dataset that expects to run in one.

T = TypeVar("T")


def worker_info(dataset: Any) -> Any:
    """Of the only worker, so that a stream which shares itself out gives all of its samples."""
    return worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=dataset)


def call_as_worker(info: Any, call: Callable[..., T], *arguments: Any) -> T:
    """`get_worker_info()` gives `info` meanwhile."""
    before = worker._worker_info
    worker._worker_info = info
    try:
        return call(*arguments)
    finally:
        worker._worker_info = before


class ActingWorker:
    """Makes a Dataset's calls as its loader's worker would. Where the loader has no workers, they are plain calls."""

    def __init__(self, loader: DataLoader[Any] | None) -> None:
        self.info = None
        self._initialise: Callable[[int], None] | None = None
        if loader is not None and loader.num_workers:
            self.info = worker_info(loader.dataset)
            self._initialise = loader.worker_init_fn
        self._has_started = False
        self._datasets: list[Any] = []
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        """Runs the `worker_init_fn`, unless that has been done."""
        if not self._initialise or self._has_started:
            return
        self._has_started = True
        saved = [dict(vars(one)) for one in self._datasets]
        try:
            self.call(self._initialise, 0)
        finally:
            for one, before in zip(self._datasets, saved):
                if vars(one).keys() != before.keys() or any(vars(one)[name] is not before[name] for name in before):
                    self._undo.callback(_put_back, one, before)

    def call(self, call: Callable[..., T], *arguments: Any) -> T:
        return call_as_worker(self.info, call, *arguments)

    @contextlib.contextmanager
    def undone(self, objects: Iterable[Any]) -> Iterator[None]:
        """A real worker sets up its own copy of the Dataset. So those of these objects that it changes are put back.

        The others keep what making samples has done to them, since only a part of that could be undone.
        """
        self._datasets = [one for one in objects if _is_dataset_with_attributes(one)]
        try:
            yield
        finally:
            self._has_started = False
            self._undo.close()


def _put_back(dataset: Any, attributes: dict[str, Any]) -> None:
    vars(dataset).clear()
    vars(dataset).update(attributes)


def _is_dataset_with_attributes(one: Any) -> bool:
    gives_items = hasattr(type(one), "__getitem__") or hasattr(type(one), "__iter__")
    return gives_items and isinstance(getattr(one, "__dict__", None), dict)


# --- How many samples an item holds, where a Dataset makes its own batches and nothing else says so.

_CHANNEL_COUNTS = (1, 3, 4)
_IMAGE_DIMENSIONS = 3
_DEEPEST = 4

Shape = tuple[int, ...]


def count_samples(item: Any) -> int:
    """The first dimension of its arrays, or the length of its list of samples. A single sample counts 1."""
    return _count(item, _DEEPEST) or 1


def _count(item: Any, depth: int) -> int | None:
    """None where it holds nothing that tells."""
    if is_pil_image(item):
        return 1
    if (shape := _shape(item)) is not None:
        return 1 if not shape or _is_one_image(shape) else shape[0]
    parts = _parts(item) if depth else []
    if isinstance(item, (list, tuple)) and _are_samples(parts, depth):
        return len(parts)
    # Images tell best, and they have the most dimensions.
    parts.sort(key=lambda part: -len(_shape(part) or ()))
    shapes = [shape for part in parts if (shape := _shape(part))]
    if shapes and _share_first_dimension(*shapes):
        return shapes[0][0]
    if any(map(_is_one_label, parts)):
        return 1
    return next(filter(None, (_count(part, depth - 1) for part in parts)), None)


def _shape(item: Any) -> Shape | None:
    shape = getattr(item, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else None


def _parts(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, (list, tuple)):
        return list(item)
    return list(getattr(item, "__dict__", {}).values())


def _is_one_image(shape: Shape) -> bool:
    return len(shape) == _IMAGE_DIMENSIONS and (shape[0] in _CHANNEL_COUNTS or shape[-1] in _CHANNEL_COUNTS)


def _is_one_label(part: Any) -> bool:
    return isinstance(part, numbers.Number) or _shape(part) == ()


def _share_first_dimension(largest: Shape, *others: Shape) -> bool:
    """As images and their labels do. An RGB image with three boxes does so by chance."""
    is_rgb_image = len(largest) == _IMAGE_DIMENSIONS and largest[0] == 3
    return not is_rgb_image and any(shape[0] == largest[0] for shape in others)


def _are_samples(parts: list[Any], depth: int) -> bool:
    """They are all alike, which an image and its mask are not, and none is a batch itself."""
    if len({_kind_of(part, depth) for part in parts}) != 1:
        return False
    first = parts[0]
    if any(len(_shape(one) or ()) > _IMAGE_DIMENSIONS for one in (first, *_parts(first))):
        return False
    return isinstance(first, (str, bytes, numbers.Number, Mapping)) or _count(first, depth - 1) == 1


def _kind_of(part: Any, depth: int) -> Any:
    if is_pil_image(part):
        return part.mode
    if isinstance(part, Mapping):
        return frozenset(part)
    if isinstance(part, (list, tuple)) and part and depth:
        return list, _kind_of(part[0], depth - 1)
    return type(part), getattr(part, "dtype", None), len(_shape(part) or ())


# --- Drawing a run's samples from a user's Dataset, as its loader would.

# Where a measurement is of a whole batch, there are at least so many, however few samples were asked for.
LEAST_BATCHES = 8


def draw_from(dataset: UserDataset, spec: TaskSpec) -> Draw:
    """Up to `spec.num_samples`. The global generators have been seeded."""
    fetches_batches = dataset.has_getitems and dataset.loader is not None and spec.whole_batches
    batch_ends: list[int] = []
    with lazy_huge_samplers() as lazy_samplers:
        if dataset.is_stream:
            dataset.indices = list(range(min(spec.num_samples, length_of(dataset.dataset) or spec.num_samples)))
        else:
            dataset.indices, batch_ends = _sampled_indices(dataset, spec, LEAST_BATCHES if fetches_batches else 0)
    counts = []
    counts_samples = spec.whole_batches and not dataset.makes_batches
    if counts_samples or (dataset.is_stream and not length_of(dataset.dataset)):
        counts = _count_items(dataset, spec, len(dataset.indices))
        del dataset.indices[len(counts) :]
    elif not dataset.makes_batches:
        counts = _count_items(dataset, spec, 1)
    dataset.item_samples = counts if counts_samples else []
    if batch_ends and not dataset.batch_size:
        dataset.batch_size = max(round(batch_ends[-1] / len(batch_ends)), 1)
    draw = Draw(
        count=len(dataset.indices),
        indices=dataset.indices,
        size=0 if dataset.is_stream else len(dataset.dataset),
        source=dataset.describe(has_ready_batches=max(counts, default=1) > 1),
        is_stream=dataset.is_stream,
        sampler=type(getattr(dataset.loader, "sampler", None)).__name__,
        batch_ends=batch_ends,
        fetched_together=(dataset.batch_size or 1) if fetches_batches else 0,
        item_samples=sum(counts) / len(counts) if counts else 1,
        has_own_collate=dataset.collate_fn not in (None, default_collate, default_convert),
    )
    draw.notes = list(_notes(draw, dataset, lazy_samplers))
    return draw


def _sampled_indices(dataset: UserDataset, spec: TaskSpec, least_batches: int) -> tuple[list[Any], list[int]]:
    """With them, after how many each batch ends, where the batch sampler is the user's own."""
    loader = dataset.loader
    batcher = None if loader is None else loader.batch_sampler
    sampler: Any = None if loader is None else getattr(batcher, "sampler", loader.sampler)
    count = max(spec.num_samples, least_batches * (dataset.batch_size or 1))
    if loader is None or (not dataset.has_own_batches and type(sampler) is SequentialSampler):
        # A folder's first samples are all of one class, so an order that is no choice is shuffled.
        size = len(dataset.dataset)
        return random.Random(spec.seed).sample(range(size), min(count, size)), []
    with _generators_seeded([loader, sampler, batcher], spec.seed), time_limit(spec.time_limit) as restart_limit:
        if not dataset.has_own_batches:
            return list(itertools.islice(sampler, count)), []
        indices: list[Any] = []
        ends: list[int] = []
        # The batch sampler of a loader that keeps its workers repeats itself for ever.
        for batch in itertools.islice(batcher or (), length_of(loader)):
            if len(batch):
                restart_limit()
                indices += list(batch)
                ends.append(len(indices))
            if len(indices) >= count and len(ends) >= least_batches:
                break
    return (indices if least_batches else indices[:count]), ends


def _count_items(dataset: UserDataset, spec: TaskSpec, most: int) -> list[int]:
    """The samples in each item, until they are enough or the Dataset ends. Only fetching the items tells."""
    least_items = LEAST_BATCHES if spec.whole_batches and not dataset.makes_batches else 0
    counts: list[int] = []
    total = 0
    with time_limit(spec.time_limit) as restart_limit:
        for count in itertools.islice(_samples_in_each_item(dataset, spec), most):
            restart_limit()
            counts.append(count)
            total += count
            if spec.whole_batches and total >= spec.num_samples and len(counts) >= least_items:
                break
    return counts


def _samples_in_each_item(dataset: UserDataset, spec: TaskSpec) -> Iterable[int]:
    if dataset.is_asked_for_batches:
        return map(len, dataset.indices)
    count = partial(_samples_in, None if dataset.makes_batches else dataset.collate_fn)
    loader = dataset.loader
    if spec.script and loader is not None and loader.num_workers:
        # A script's own process fetches nothing, so that its workers inherit no open file and no filled cache.
        return DataLoader(
            dataset.dataset,
            batch_size=None,
            sampler=None if dataset.is_stream else dataset.indices,
            num_workers=1,
            collate_fn=count,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )
    dataset.worker.start()
    items = dataset.dataset if dataset.is_stream else map(dataset.dataset.__getitem__, dataset.indices)
    counts = (count(item) for item in items)
    return iter(partial(dataset.worker.call, next, counts, None), None)


def _samples_in(collate_fn: Callable[[Any], Any] | None, item: Any) -> int:
    return count_samples(collate_fn(item)) if collate_fn else 1


def _notes(draw: Draw, dataset: UserDataset, lazy_samplers: set[str]) -> Iterator[str]:
    for name in sorted(lazy_samplers):
        yield (
            f"{name} would list more than {LONGEST_LISTED_EPOCH:,} indices at the start of each epoch. They are drawn "
            "one by one instead, so that cost is left out."
        )
    if draw.item_samples > 1:
        yield (
            f"Each item is a ready batch, with {draw.item_samples:.4g} samples on average. "
            "A sample's time is an item's time divided by that."
        )
    if draw.fetched_together:
        yield "__getitems__ fetches whole batches. A sample's time is a batch's time divided by the mean batch size."
    elif dataset.has_getitems:
        yield "__getitems__ is timed with one index, so a cost that a batch shares counts in full."


@contextlib.contextmanager
def _generators_seeded(holders: list[Any], seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for holder in holders:
            generator = getattr(holder, "generator", None)
            if isinstance(generator, torch.Generator):
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield


# --- torch's samplers list a whole epoch before they give an index. For 10^9 items, no memory is enough for that.

LONGEST_LISTED_EPOCH = 20_000_000
_WEIGHTED_DRAWS_AT_ONCE = 2**16


class _LazyForm(NamedTuple):
    """How many indices a sampler would list, and how it can give them one by one."""

    listed: Callable[[Any], int]
    indices: Callable[[Any], Iterator[int]]


def _drawn_from(population: Any, count: int) -> Iterator[int]:
    return (population[random.randrange(len(population))] for _ in range(count))


def _random(sampler: Any) -> Iterator[int]:
    return _drawn_from(range(len(sampler.data_source)), len(sampler))


def _distributed(sampler: Any) -> Iterator[int]:
    own = range(sampler.rank, len(sampler.dataset), sampler.num_replicas)
    return _drawn_from(own, len(sampler)) if sampler.shuffle else iter(own)


def _weighted(sampler: Any) -> Iterator[int]:
    for start in range(0, len(sampler), _WEIGHTED_DRAWS_AT_ONCE):
        count = min(len(sampler) - start, _WEIGHTED_DRAWS_AT_ONCE)
        yield from torch.multinomial(sampler.weights, count, replacement=True).tolist()


_LAZY_FORMS: dict[Any, _LazyForm] = {
    RandomSampler: _LazyForm(lambda sampler: 0 if sampler.replacement else len(sampler.data_source), _random),
    SubsetRandomSampler: _LazyForm(len, lambda sampler: _drawn_from(sampler.indices, len(sampler))),
    DistributedSampler: _LazyForm(lambda sampler: len(sampler.dataset), _distributed),
    WeightedRandomSampler: _LazyForm(len, _weighted),
}


@contextlib.contextmanager
def lazy_huge_samplers() -> Iterator[set[str]]:
    """It gives the names of the samplers for which it has stood in."""
    replaced: set[str] = set()

    def lazy_if_huge(own_iter: Callable[[Any], Iterator[int]], form: _LazyForm) -> Callable[[Any], Iterator[int]]:
        def __iter__(sampler: Any) -> Iterator[int]:
            if form.listed(sampler) <= LONGEST_LISTED_EPOCH:
                return own_iter(sampler)
            replaced.add(type(sampler).__name__)
            return form.indices(sampler)

        return __iter__

    # In the classes, since libraries wrap these samplers in their own.
    with Patches() as patches:
        for kind, form in _LAZY_FORMS.items():
            patches.set(kind, "__iter__", lazy_if_huge(kind.__iter__, form))
        yield replaced
