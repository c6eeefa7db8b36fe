"""The clock around one epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ...model.loaders import Cell, Cut, EpochTiming
from ..timing.timer import Clock
from .counting import SampleCounter

# Workers deliver in waves of one batch each. An epoch is cut only between two, and has at least so many.
_LEAST_WAVES = 3
_LEAST_NS = 1000


def time_batches(
    begin: Callable[[], Iterable[Any]],
    counter: SampleCounter,
    cell: Cell,
    length: int | None,
    limit_s: float,
    clock: Clock,
) -> EpochTiming:
    """As a plain loop would, from `begin()` on. It stops `limit_s` after the start-up. `length` is in batches."""
    wave = max(cell.setup.workers, 1)
    least_batches = max(cell.least_waves, _LEAST_WAVES) * wave
    counter.take()
    start = started_up = clock()
    batches = 0
    for batch in begin():
        counter.add(batch)
        batches += 1
        if batches == wave:
            started_up = clock()
        elif batches % wave == 0 and batches >= least_batches and batches != length:
            now = clock()
            if now - started_up >= limit_s * 1e9:
                samples = counter.take()
                whole = samples * length / batches if length and length > batches else None
                cut = Cut((started_up - start) / 1e9, samples * wave / batches, whole)
                return EpochTiming((now - start) / 1e9, round(samples), batches, cut)
    # A coarse clock can read 0.
    seconds = max(clock() - start, _LEAST_NS) / 1e9
    if not batches:
        raise ValueError(
            "the loader gave no batch. A stream must start anew in each __iter__, and drop_last needs a whole batch"
        )
    return EpochTiming(seconds, round(counter.take()), batches)
