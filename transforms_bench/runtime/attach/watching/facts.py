"""Reading how a DataLoader is set up, and where its parts are written."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from torch.utils.data import BatchSampler, IterableDataset, Subset

from ....model.watching import LoaderFacts
from ...tree.libraries import is_function, step_name
from ...user_files.lines import defining_line
from ...variants.user_dataset import batch_size_of, length_of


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
