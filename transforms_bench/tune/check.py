"""Holding what a Dataset returns with a plan against what it returns without, from the same seeds.

This is far stricter than the audit. Every target and every random draw must be the same, and an image may move only
by the tolerance. Half of the samples are made with the steps' random branches forced, so that a rare branch which
magnifies a small difference shows too.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision import transforms
from torchvision.transforms import v2

from ..bench.equality import BETWEEN_BUILDS, PixelGap, compare_leaves
from ..runtime.model.names import Agreement, InputError
from ..runtime.model.records import Leaf, Role, Snapshot
from ..runtime.state import Generators
from ..runtime.timing import timer
from ..runtime.timing.libraries import is_librarys_class
from ..runtime.timing.outputs import take_snapshot
from ..runtime.timing.tree import Tree, Wrappers
from ..runtime.tune.patching import is_photo, is_plain_image
from ..runtime.variants.datasets import UserDataset
from .report import PixelDifference
from .rewrites import FilePlan, load

# It stands around the making of each sample.
AroundSample = Callable[[], contextlib.AbstractContextManager[Any]]

# In levels: what float32 adds to a difference of whole levels.
ROUNDING = 0.001
MOST_SAMPLES = 64
# Slow or large samples are fewer, but no fewer than this.
_LEAST_SAMPLES = 20
_ENOUGH_NS = 2e9
_ENOUGH_BYTES = 4e8
_ALL_TAKEN_TIMES = 6
# The first sample may open files, or fill a buffer.
_OPENING_S = 120
_TARGET_WORDS = re.compile(r"mask|label|target|seg|annot|\bgt", re.IGNORECASE)
# In a mask, at least this share of the pixels equal their left neighbour.
_LEAST_FLAT_SHARE = 0.6


class Mismatch(Exception):
    """Two outputs do not agree. Its text says on what."""


class SeededSamples:
    """The same samples of a Dataset, as often as they are asked for."""

    def __init__(self, own: UserDataset, limit_s: float, clock: timer.Clock) -> None:
        self._own = own
        self._limit_s = limit_s
        self.clock = clock
        self.tree = Tree(own.dataset)
        self.generators = Generators(self.tree.objects)
        self._forcings = list(_forcings(self.tree.objects))
        self.count = MOST_SAMPLES
        self._draws_at_start = ""

    def calls(self, around: AroundSample = contextlib.nullcontext, forces: bool = True) -> Iterator[Callable[[], Any]]:
        """Each makes the next sample. It gives None where a forced branch fails, as a step may by its own right."""
        stream: list[Iterator[Any]] = []

        def fetch(number: int) -> Any:
            if not self._own.is_stream:
                return self._own.fetch_one(self._own.indices[number % len(self._own.indices)])
            if not stream or (sample := next(stream[0], stream)) is stream:
                stream[:] = [iter(self._own.dataset)]
                sample = next(stream[0])
            return sample

        def make(number: int) -> Any:
            forcing = self._forcings[number // 2 : number // 2 + 1] if forces and number % 2 else []
            self.generators.seed(number)
            self._draws_at_start = self.generators.draws_made()
            try:
                with _forced(*forcing), timer.time_limit(self._limit_s, 0 if number else _OPENING_S), around():
                    return fetch(number)
            except (Exception, timer.OutOfTime) as error:
                if forcing:
                    return None
                raise Mismatch(f"making a sample fails: {timer.describe_failure(error, self._limit_s)}") from None

        for number in range(self.count):
            yield lambda number=number: make(number)  # type: ignore[misc]

    def has_drawn(self) -> bool:
        """Since the sample began."""
        return self.generators.draws_made() != self._draws_at_start

    def check_first(self) -> None:
        try:
            next(self.calls())()
        except Mismatch as failure:
            raise InputError(str(failure)) from None

    def snapshots(self, around: AroundSample = contextlib.nullcontext) -> Iterator[Snapshot]:
        for make in self.calls(around):
            yield replace(take_snapshot(make()), draws=self.generators.draws_made())


def has_chance(step: Any) -> bool:
    return type(getattr(step, "__dict__", {}).get("p")) in (int, float)


def _forcings(objects: list[Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Each is a `p` for every step that has one: all branches taken, with each option of a choice, then each alone."""
    chances = [one for one in objects if has_chance(one) and 0 < one.p < 1]
    choices = [one for one in objects if isinstance(one, transforms.RandomChoice | v2.RandomChoice)]
    times = max([_ALL_TAKEN_TIMES, *(len(one.transforms) for one in choices)]) if chances or choices else 0
    for number, taken in enumerate([*[chances] * times, *([one] for one in chances)]):
        options = [(one, np.eye(len(one.transforms))[number % len(one.transforms)].tolist()) for one in choices]
        yield [(one, float(any(one is other for other in taken))) for one in chances] + options


@contextlib.contextmanager
def _forced(forcing: Any = ()) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for step, chance in forcing:
            restore.callback(vars(step).update, p=step.p)
            vars(step)["p"] = chance
        yield


class Check:
    """It makes the original's samples twice, which shows the parts that repeat from a seed."""

    def __init__(self, samples: SeededSamples) -> None:
        self._samples = samples
        self.expected: list[Snapshot] = []
        start, size = samples.clock(), 0
        try:
            for snapshot in samples.snapshots():
                self.expected.append(snapshot)
                size += sum(leaf.values.nbytes for leaf in snapshot.leaves.values() if leaf.values is not None)
                is_enough = samples.clock() - start > _ENOUGH_NS or size > _ENOUGH_BYTES
                if is_enough and len(self.expected) >= _LEAST_SAMPLES:
                    break
            samples.count = len(self.expected)
            self._unsteady = {path for pair in zip(self.expected, samples.snapshots()) for path in differing(*pair)}  # noqa: B905
        except Mismatch as failure:
            raise InputError(str(failure)) from None
        by_path: dict[str, list[Leaf]] = {}
        for path, leaf in itertools.chain.from_iterable(one.leaves.items() for one in self.expected):
            by_path.setdefault(path, []).extend([leaf] * (leaf.role == Role.PIXELS))
        pictures = {path: leaves for path, leaves in by_path.items() if leaves}
        self.is_possible = bool(pictures) and not self._unsteady & {*pictures, "draws"}
        first = next(iter(pictures.values()), [])
        deviations = deviations_in(samples.tree.objects)
        # For each image, as opposed to a target: how many levels of 255 a difference of 1 is.
        self.scales = {
            path: level_scale(leaves, deviations) for path, leaves in pictures.items() if _is_image(path, leaves, first)
        }

    def pairs(self, around: AroundSample, may_draw: bool = False) -> Iterator[tuple[Leaf, Leaf, str]]:
        """Of each image, the original and what it has become. It raises Mismatch where anything else differs."""
        for expected, found in zip(self.expected, self._samples.snapshots(around), strict=True):
            if "draws" in self._unsteady:
                continue
            paths = differing(expected, found) - self._unsteady
            if may_draw and "draws" in paths:
                continue
            for path in paths:
                if path == "draws":
                    raise Mismatch("it draws other random numbers")
                if path not in self.scales or path not in expected.leaves.keys() & found.leaves:
                    raise Mismatch(f"it changes the target at {path}" if path else "it changes the output")
            for path in sorted(self.scales.keys() & expected.leaves.keys() - self._unsteady):
                yield expected.leaves[path], found.leaves[path], path

    def compare(self, around: AroundSample, most_levels: float) -> PixelDifference | None:
        """Raises Mismatch, with the reason, unless the samples keep to that. None where they cannot be compared."""
        found = [(path, difference(a, b, self.scales[path], most_levels)) for a, b, path in self.pairs(around)]
        whole = overall([one for _, one in found])
        whole.paths = list(dict.fromkeys(path for path, one in found if one.most))
        return whole if self.is_possible else None


def differing(a: Snapshot, b: Snapshot) -> set[str]:
    """The paths. Objects of a Dataset's own classes cannot be compared."""
    paths = {"draws"} if a.draws != b.draws else set()
    for path in a.leaves.keys() & b.leaves:
        one, other = a.leaves[path], b.leaves[path]
        if one.role != Role.OPAQUE and compare_leaves(path, one, other, BETWEEN_BUILDS) != Agreement.IDENTICAL:
            paths.add(path)
    return paths | (a.leaves.keys() ^ b.leaves)


def _is_image(path: str, leaves: list[Leaf], first: list[Leaf]) -> bool:
    """Other views of an image are images too. A mask is known by its name, its one channel or its flat areas."""

    def channels(leaf: Leaf) -> int:
        assert leaf.values is not None
        return leaf.values.shape[-3] if leaf.values.ndim > 2 else 1

    def is_flat(values: Any) -> bool:
        return values.shape[-1] < 2 or (values[..., 1:] == values[..., :-1]).mean() >= _LEAST_FLAT_SHARE

    is_named_target = leaves is not first and _TARGET_WORDS.search(path)
    has_too_few_channels = channels(leaves[0]) < min(channels(first[0]), 3)
    return not (is_named_target or has_too_few_channels or all(is_flat(leaf.values) for leaf in leaves))


def deviations_in(steps: list[Any]) -> list[np.ndarray]:
    """The `std` of each Normalize."""
    found = [getattr(one, "std", None) for one in steps if "Normalize" in type(one).__name__]
    return [np.ravel(std).astype(float) for std in found if std is not None]


def level_scale(leaves: list[Leaf], deviations: list[np.ndarray]) -> Any:
    """For floats, by the Normalize that has made them, or else by the range that they span."""
    arrays = [leaf.values for leaf in leaves if leaf.values is not None]
    if arrays[0].dtype.kind != "f":
        return 1
    fitting = [one for one in deviations if arrays[0].ndim >= 3 and len(one) in (1, arrays[0].shape[-3])]
    if fitting:
        deviation = max(fitting, key=np.mean)
        # Caffe's images run to 255 when they are normalised.
        is_in_levels = deviation.mean() > 1 or max(np.ptp(one) for one in arrays) * deviation.mean() > 64
        return deviation.reshape(-1, 1, 1) * (1 if is_in_levels else 255)
    return 255 / max(max(one.max() for one in arrays) - min(one.min() for one in arrays), 1e-6)


def difference(expected: Leaf, found: Leaf, scale: Any, most_levels: float) -> PixelDifference:
    if (expected.form, expected.shape) != (found.form, found.shape) or expected.values is None or found.values is None:
        raise Mismatch("it gives an image of another type or size")
    if expected.layout != found.layout and not most_levels:
        # Later code would see that, as in the order in which it draws noise.
        raise Mismatch("it gives an image with another layout in memory")
    if np.array_equal(expected.values, found.values, equal_nan=expected.values.dtype.kind == "f"):
        return PixelDifference()
    # A row for each channel of each image in a stack, since the scale may be a channel's.
    scales = np.broadcast_to(scale, expected.values.shape)[..., 0, 0].reshape(-1, 1)
    new, old = (one.astype(np.float32).reshape(len(scales), -1) for one in (found.values, expected.values))
    gap = PixelGap(new, old, level=1 / scales)
    if not most_levels or not gap.most <= most_levels + ROUNDING:
        raise Mismatch(f"it moves a pixel by {gap.most:.3g} levels of 255")
    return PixelDifference(gap.most, gap.mean(), float(gap.drifts().mean()))


def overall(differences: list[PixelDifference]) -> PixelDifference:
    most, mean, drift = np.transpose([(one.most, one.mean, one.drift) for one in differences or [PixelDifference()]])
    return PixelDifference(float(most.max()), float(mean.mean()), float(drift.mean()))


# --- Whether a later step could magnify a small difference, which `close` must rule out.
#
# A faster function often moves only one pixel in a hundred, and a threshold then magnifies only one of those in some
# hundreds. The plain check could miss that. So here each such function gets an image that is a level brighter all over.
# A rare branch in the user's own code cannot be forced at all, so that code must not draw once a pixel has moved.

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
