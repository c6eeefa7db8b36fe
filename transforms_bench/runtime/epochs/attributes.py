"""A DataLoader's setup, as the attributes that hold it. The same object then loads with other attributes."""

from __future__ import annotations

import contextlib
import copy
import multiprocessing
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from ...model.loaders import LoaderSetup, OwnLoader
from ..variants.user_dataset import batch_size_of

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
