"""Getting the variants of a task or a .py file into spawned workers. They may hold lambdas, which cannot be pickled."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ...model.spec import TaskSpec
from ..loaders.base import SampleMaker
from ..loaders.build import makers_of
from ..patches import Patches
from ..timing.spans import Recorder
from ..variants.build import build_variants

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
