"""torch's samplers list a whole epoch before they give an index. For 10^9 items, no memory is enough for that."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DistributedSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..patches import Patches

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
