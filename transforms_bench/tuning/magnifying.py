"""Whether a later step could magnify a small difference, which `close` must rule out.

A faster function often moves only one pixel in a hundred, and a threshold then magnifies only one of those in some
hundreds. The plain check could miss that. So here each such function gets an image that is a level brighter all over.
A rare branch in the user's own code cannot be forced at all, so that code must not draw once a pixel has moved.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from ..runtime.speed_up.converting import is_plain_image
from ..runtime.speed_up.pillow import is_photo
from ..runtime.tree.libraries import is_librarys_class
from ..runtime.tree.wrapping import Wrappers
from .check import AroundSample, Check, Mismatch, SeededSamples, has_chance
from .rewrites import FilePlan
from .writing import load

_SAMPLES_FOR_BRANCHES = 4
# The levels of a few such functions add up.
_MOST_LEVELS = 8


def refuse_magnifying(samples: SeededSamples, check: Check, plan: FilePlan) -> None:
    """It raises Mismatch."""

    def on_brighter(faster: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return faster(*map(_brighter, arguments), **keywords)

    _refuse_own_branches(samples, plan)
    try:
        check.compare(_with_moving(plan, on_brighter), _MOST_LEVELS)
    except Mismatch:
        raise Mismatch("a later step could magnify its small difference") from None


def _brighter(value: Any) -> Any:
    if is_photo(value):
        return value.point(lambda level: min(level + 1, 255))
    return value.clamp(max=254) + 1 if is_plain_image(value, torch.uint8) else value


def _with_moving(plan: FilePlan, wrapper: Callable[..., Any]) -> AroundSample:
    """The plan, with a wrapper around each function that moves pixels. That gets the function first."""
    module = load(plan)
    moving = {function.rpartition(".")[2] for one in plan.rewrites if one.levels for function in one.functions}
    module.FASTER[:] = [
        (owner, name, functools.partial(wrapper, faster) if faster.__name__ in moving else faster)
        for owner, name, faster in module.FASTER
    ]
    around: AroundSample = module.faster_functions
    return around


def _refuse_own_branches(samples: SeededSamples, plan: FilePlan) -> None:
    """The generators are read wherever a step begins or ends, and a draw belongs to the innermost one that runs."""
    can_be_forced = [False]
    draws, has_moved, has_branched = "", False, False

    def look() -> None:
        nonlocal draws, has_branched
        before, draws = draws, samples.generators.draws_made()
        has_branched |= has_moved and draws != before and not can_be_forced[-1]

    def around_step(step: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        look()
        can_be_forced.append(is_librarys_class(type(step)) or has_chance(step))
        try:
            return call(*inputs, **keywords)
        finally:
            look()
            can_be_forced.pop()

    def moves(faster: Any, /, *arguments: Any, **keywords: Any) -> Any:
        nonlocal has_moved
        look()
        had_moved, has_moved = has_moved, True
        result = faster(*arguments, **keywords)
        has_moved = had_moved or result is not NotImplemented
        return result

    with contextlib.closing(Wrappers(around_step)) as wrappers:
        for node in samples.tree.descendants():
            wrappers.add(node)
        for make in itertools.islice(samples.calls(_with_moving(plan, moves)), _SAMPLES_FOR_BRANCHES):
            has_moved = False
            make()
            look()
    if has_branched:
        raise Mismatch("your own code draws after it, and a branch there cannot be forced")
