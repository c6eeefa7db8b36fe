"""Collating samples and putting the batch into shared memory, as a DataLoader's worker does."""

from __future__ import annotations

import contextlib
import io
import pickle
import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch.utils.data import default_collate

from ..variants.as_worker import call_as_worker, worker_info


def collate(batch: list[Any]) -> Any:
    """For variants without a collate_fn: stacks what has one shape, and else keeps lists, as for detection."""
    if not _has_objects(batch[0]):
        with contextlib.suppress(TypeError, RuntimeError, KeyError):
            return default_collate(batch)
    return list(zip(*batch)) if isinstance(batch[0], tuple) else batch


def _has_objects(sample: Any) -> bool:
    """Their number differs from one image to the next, even where those of one batch happen to agree."""
    target = sample[1] if isinstance(sample, tuple) and len(sample) == 2 else sample
    return isinstance(target, dict) and ("boxes" in target or "bboxes" in target)


def hand_over(samples: Any, collate_fn: Callable[[Any], Any], dataset: Any = None) -> None:
    # In a worker, default_collate stacks straight into shared memory.
    batch = call_as_worker(worker_info(dataset), collate_fn, samples)
    # What cannot be pickled works without workers, and costs nothing to hand over there.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        _Sharing(io.BytesIO()).dump(batch)


class _Sharing(pickle.Pickler):
    """Copies each tensor's whole storage into shared memory, unless it is there. The tensor itself stays as it is."""

    # A worker moves a storage once, however many views of it are sent.
    _copied: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.device.type == "cpu" and value.layout == torch.strided and not value.is_shared():
                storage = value.untyped_storage()
                if storage.nbytes() and storage not in self._copied:
                    self._copied.add(storage)
                    torch.UntypedStorage._new_shared(storage.nbytes()).copy_(storage)
        # Nothing is loaded again, so a class need not be found by its name, as one of a script's cannot be.
        elif value is int or not isinstance(value, (type, types.FunctionType)):
            return NotImplemented
        return int, ()
