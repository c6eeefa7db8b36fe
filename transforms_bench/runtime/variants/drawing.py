"""Drawing a run's samples from a user's Dataset, as its loader would."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, SequentialSampler, default_collate, default_convert

from ...model.draws import Draw
from ...model.spec import TaskSpec
from ..timing.timer import time_limit
from .huge_samplers import LONGEST_LISTED_EPOCH, lazy_huge_samplers
from .ready_batches import count_samples
from .user_dataset import UserDataset, length_of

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
