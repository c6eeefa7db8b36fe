"""Timing steps that take a few µs, where one call would show little but cold caches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...model.interfaces import Timing
from .leaves import leaves
from .snapshot import take_snapshot

LOOP_NS = 1_000_000
MOST_CALLS = 50
# A loop keeps to another's count of calls while its time is within this factor of LOOP_NS.
_LEEWAY = 4
StepInputs = tuple[Any, ...]


def time_in_loop(
    once: Callable[[StepInputs], tuple[Timing, Any]], fresh: Callable[[], StepInputs], calls: int
) -> tuple[Timing, Any]:
    """The median call, and an output. `once` times the steps on inputs that `fresh` makes.

    Each call is timed by itself, so that what happens between two stays off the clock. Calls get faster as caches
    warm up, so a longer loop would flatter the faster of two variants. `calls` is the count of the one that ran
    first, or 0 for that one.
    """
    inputs = fresh()
    before = _state(inputs)
    once(inputs)  # To warm up.
    in_place = _state(inputs) != before
    timings = list[Timing]()
    spent_ns = 0
    while len(timings) < MOST_CALLS and spent_ns < _limit_ns(len(timings), calls):
        # Freed first, so that every call finds the same free memory.
        output = None
        timing, output = once(fresh() if in_place else inputs)
        timings.append(timing)
        spent_ns += sum(timing.steps_ns)
    median = sorted(timings, key=lambda timing: sum(timing.steps_ns))[(len(timings) - 1) // 2]
    median.calls = len(timings)
    return median, output


def _state(inputs: StepInputs) -> object:
    """A sketch can miss a small change. A tensor also counts how often it was written to."""
    tensors = [one for _, one in leaves(inputs) if torch.is_tensor(one) and not one.is_inference()]
    return take_snapshot(inputs, whole=False).checksums, [one._version for one in tensors]


def _limit_ns(done: int, calls: int) -> float:
    if not calls:
        return LOOP_NS
    return LOOP_NS * _LEEWAY if done < calls else LOOP_NS / _LEEWAY
