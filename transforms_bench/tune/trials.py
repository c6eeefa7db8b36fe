"""Trying a rewrite on the very calls that a Dataset makes.

Each such call runs both ways, from one seed, on copies of its arguments. That shows at once whether the rewrite
applies, how far its result lies from the original's, and what it saves. A gain of a hundredth of a sample would be lost
in the noise of a whole loader, but here it is a large part of the call.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from ..bench.statistics import paired_ratio
from ..results.summary import Ratio
from ..runtime.model.records import Role
from ..runtime.timing.libraries import is_librarys_class, runs_plainly, step_name, takes_keywords
from ..runtime.timing.outputs import describe_image, images_in, leaves, take_snapshot
from ..runtime.timing.tree import CELL, CLASS, GLOBAL, KeyPath, Node, Wrappers, held_at
from ..runtime.tune.decoding import encoded_bytes, is_unread
from ..runtime.tune.ordering import Order, describe, may_reorder, run_steps
from ..runtime.tune.patching import function_at
from .check import Mismatch, SeededSamples, deviations_in, difference, differing, overall
from .report import PixelDifference
from .rewrites import DIRECT_DECODING, FilePlan, Rewrite, load

# What --tolerance step allows, in levels of 255. Rounding down in place of to the nearest would give a drift of 0.5.
MOST_LEVELS_OF_A_STEP = 4
_MOST_DRIFT = 0.2
# Of a sample's time. A smaller gain is not worth the lines in anyone's code.
_LEAST_SAVED_SHARE = 0.005
# A function is tried on so many calls, or on those of the first seconds.
_MOST_CALLS = 40
_LEAST_CALLS = 12
_ENOUGH_NS = 1e9


@dataclass
class Trial:
    """What the calls of one rewrite have shown."""

    rewrite: Rewrite
    # What puts it into a file, and for an order what to write in place of that.
    plan: FilePlan
    edit: str = ""
    # Of each call that ran both ways.
    times_ns: list[tuple[int, int]] = field(default_factory=list)
    differences: list[PixelDifference] = field(default_factory=list)
    # Of all calls that it might have taken, and of those that it was asked to.
    calls: int = 0
    asked: int = 0
    mismatch: str = ""

    @property
    def wants_more(self) -> bool:
        is_enough = len(self.times_ns) >= _LEAST_CALLS and np.sum(self.times_ns) > _ENOUGH_NS
        return not self.mismatch and len(self.times_ns) < _MOST_CALLS and not is_enough

    @property
    def ratio(self) -> Ratio:
        new, old = np.maximum(np.transpose(self.times_ns), 1).astype(float)
        return paired_ratio(new, old, np.arange(len(new)))

    @property
    def saved_ns(self) -> float:
        """In all the samples."""
        return sum(old - new for new, old in self.times_ns) * self.calls / max(self.asked, 1)

    def run(
        self, samples: SeededSamples, faster: Callable[..., Any], original: Callable[..., Any], scale: Any = 255
    ) -> None:
        """Each of the two makes its arguments, and gives the call."""
        self.calls += 1
        if not self.wants_more:
            return
        self.asked += 1
        outputs, times_ns = {}, {}
        # The first of two calls is the slower, so they take turns.
        for prepare in (original, faster) if len(self.times_ns) % 2 else (faster, original):
            call = prepare()
            samples.generators.seed(self.asked)
            start = samples.clock()
            try:
                output = call()
            except Exception as error:
                output = error
            times_ns[prepare] = samples.clock() - start
            if output is NotImplemented or (prepare is original and isinstance(output, Exception)):
                return
            outputs[prepare] = output, samples.generators.draws_made()
        try:
            self._compare(outputs[faster], outputs[original], scale)
            self.times_ns.append((times_ns[faster], times_ns[original]))
        except Mismatch as mismatch:
            self.mismatch = str(mismatch)

    def _compare(self, faster: tuple[Any, str], original: tuple[Any, str], scale: Any) -> None:
        if isinstance(faster[0], Exception):
            raise Mismatch(f"it fails with {faster[0]!r}")
        if faster[1] != original[1]:
            raise Mismatch("it draws other random numbers")
        if [type(one) for _, one in leaves(faster[0])] != [type(one) for _, one in leaves(original[0])]:
            raise Mismatch("it returns other types")
        found, expected = take_snapshot(faster[0]), take_snapshot(original[0])
        image = next((path for path, leaf in expected.leaves.items() if leaf.role == Role.PIXELS), None)
        if differing(expected, found) - {image}:
            raise Mismatch("it changes a target")
        if image is not None:
            leaf = expected.leaves[image]
            most_levels = MOST_LEVELS_OF_A_STEP if self.rewrite.levels else 0
            is_float = "float" in leaf.form
            self.differences.append(difference(leaf, found.leaves[image], scale if is_float else 1, most_levels))

    def why_not(self, all_samples_ns: float) -> str:
        """Empty where it is worth having."""
        if self.mismatch:
            return self.mismatch
        if abs(drift := overall(self.differences).drift) > _MOST_DRIFT:
            return f"it moves the mean by {drift:.2g} levels of 255"
        ratio = self.ratio
        if ratio.high is None or ratio.high >= 1:
            return f"it is not surely faster here, with {ratio.ratio:.2f} of the time"
        return "it saves too little here" if self.saved_ns < _LEAST_SAVED_SHARE * all_samples_ns else ""


def try_functions(samples: SeededSamples, rewrites: list[Rewrite], base: FilePlan) -> list[Trial]:
    """Those that took some call, as the Dataset makes its samples with `base`."""
    module = load(base + FilePlan(tuple(rewrites)))
    trials = {rewrite.functions[0].rpartition(".")[2]: Trial(rewrite, FilePlan((rewrite,))) for rewrite in rewrites}
    is_trying = False

    def try_one(trial: Trial, faster: Any, original: Any, /, *arguments: Any, **keywords: Any) -> Any:
        nonlocal is_trying
        if not is_trying:
            is_trying = True
            try:
                # It must find its image undecoded.
                copied = _reopened if trial.rewrite == DIRECT_DECODING else _copied
                ways = [
                    lambda way=way: functools.partial(way, *map(copied, arguments), **keywords)
                    for way in (faster, original)
                ]
                trial.run(samples, *ways)
            finally:
                is_trying = False
        return NotImplemented

    for number, (owner, name, faster) in enumerate(module.FASTER):
        if trial := trials.get(faster.__name__):
            module.FASTER[number] = owner, name, functools.partial(try_one, trial, faster, function_at(owner, name))
    for make in samples.calls(module.faster_functions):
        make()
    return [trial for trial in trials.values() if trial.times_ns or trial.mismatch]


def _copied(argument: Any) -> Any:
    """Only a tensor is ever changed in place. An image is decoded now, which is no function's time."""
    if isinstance(argument, Image.Image):
        argument.load()
    return copy.deepcopy(argument) if isinstance(argument, torch.Tensor) and not argument.requires_grad else argument


def _reopened(argument: Any) -> Any:
    if isinstance(argument, Image.Image) and is_unread(argument):
        return Image.open(io.BytesIO(encoded_bytes(argument)))
    return argument


# --- What can be done with a plain list of steps: a better order, cropping first, and caching the steps that draw
# nothing.
#
# A plain list is a library's own Compose. Only the library's own classes move, since a subclass may do anything.
#
# The conversion to floats and Normalize work on each pixel alone, and draw nothing. So they pass a flip or a crop
# exactly, unless the crop pads. They pass a bilinear resize too, whose weights add up to one; on 8 bits it then rounds
# once in each direction. Other filters can overshoot, which 8 bits would clip.

_KEPT_CALLS = 16
# Half a level for each rounding, and a little for the weights, which are rounded too.
_RESIZE_LEVELS = 1.25
_OPENCV_BILINEAR = 1
# Of a list's time, what the steps must take that an edit would spare.
_LEAST_SPARED_SHARE = 0.15
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip", "HorizontalFlip", "VerticalFlip")
_CONVERSIONS = ("ToTensor", "MaybeToTensor", "ToDtype", "ConvertImageDtype", "ToImage", "PILToTensor", "Normalize")
_RESIZES = ("Resize", "RandomResizedCrop", "SmallestMaxSize", "LongestMaxSize")
_REORDER = "run_in_better_order"
_CONVERT_LATE = Rewrite("convert-late", "floats are made after the steps that shrink the image", (_REORDER,))
_NORMALIZE_LATE = Rewrite(
    "normalize-late",
    "Normalize comes after the steps that shrink the image",
    ("run_albumentations_in_better_order",),
)


class Edit(NamedTuple):
    """A change to a list that only the user can make, with the plan that stands in for it."""

    plan: FilePlan
    text: str
    # The step at whose line it goes.
    step: str


class _Run(NamedTuple):
    """One step on one input."""

    time_ns: int
    drew: bool
    pixels: int
    output_pixels: int
    output_kind: str


@dataclass
class PlainList:
    """A Compose, with what it was called with."""

    compose: Any
    path: list[Any]
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = field(default_factory=list)
    count: int = 0
    # Whether a sample had drawn before it, so that its input may be another in each epoch.
    follows_draw: bool = False

    @property
    def steps(self) -> list[Any]:
        return list(self.compose.transforms)

    def in_order(self, rewrite: Rewrite, new: list[int], least_side: int = 0) -> FilePlan:
        return FilePlan((rewrite,), (Order(self.path, list(map(describe, self.steps)), new, least_side),))


def plain_lists(samples: SeededSamples) -> list[PlainList]:
    """Those that the Dataset calls. Of several with the same steps, one stands for all."""
    nodes = {id(node.target): node for node in samples.tree.descendants() if _is_plain(node.target)}
    found: dict[tuple[str, ...], PlainList] = {}

    def note(compose: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        new = PlainList(compose, _as_keys(samples.tree.target, nodes[id(compose)].path))
        one = found.setdefault(tuple(map(describe, compose.transforms)), new)
        one.count += 1
        one.follows_draw |= samples.has_drawn()
        if len(one.calls) < _KEPT_CALLS:
            with contextlib.suppress(Exception):  # Not all that a step takes can be copied.
                one.calls.append(copy.deepcopy((inputs, keywords)))
        return call(*inputs, **keywords)

    with contextlib.closing(Wrappers(note)) as wrappers:
        for node in nodes.values():
            wrappers.add(Node(node.target))
        for make in samples.calls() if nodes else ():
            make()
    return [one for one in found.values() if one.calls]


def _is_plain(step: Any) -> bool:
    if takes_keywords(step):
        # One that records its steps must keep their order.
        records = getattr(step, "save_applied_params", False) or getattr(step, "replay_mode", False)
        return _name(step) == "Compose" and not records
    return any(isinstance(step, kind) and runs_plainly(step, kind) for kind in (transforms.Compose, v2.Compose))


def _as_keys(holder: Any, path: KeyPath) -> list[Any]:
    """As plain attributes and items."""
    keys: list[Any] = []
    for key in path:
        if key.kind == CLASS:
            keys += ["__class__", "__mro__", key.name]
        elif key.kind == GLOBAL:
            keys += ["__globals__", key.name]
        elif key.kind == CELL:
            keys += ["__closure__", holder.__code__.co_freevars.index(key.name), "cell_contents"]
        else:
            keys.append(key.name)
        holder = held_at(holder, key)
    return keys


def _name(step: Any) -> str:
    """Empty unless it is a library's own step, and is called as that is."""
    return type(step).__name__ if is_librarys_class(type(step)) and runs_plainly(step, type(step)) else ""


def try_orders(one: PlainList, samples: SeededSamples) -> Iterator[Trial]:
    for rewrite, new, least_side in _better_orders(one):
        trial = Trial(rewrite, one.in_order(rewrite, new, least_side))
        moved = [place for place, old in enumerate(new) if place != old]
        start, end = moved[0], moved[-1] + 1
        deviations = deviations_in(one.steps[:end])
        scale = 255 * deviations[-1].reshape(-1, 1, 1) if deviations else 255
        for inputs, keywords in copy.deepcopy(one.calls):
            given = _run(one.steps[:start], keywords or inputs)
            if keywords or may_reorder(given, one.steps[start], least_side):
                ways = [[one.steps[place] for place in new[start:end]], one.steps[start:end]]
                faster, original = (functools.partial(_prepared, steps, given) for steps in ways)
                trial.run(samples, faster, original, scale)
        trial.edit = _order_as_edit(one, new, least_side, fits_all=trial.calls == len(one.calls))
        trial.calls = trial.calls * one.count // len(one.calls)
        if trial.times_ns or trial.mismatch:
            yield trial


def _prepared(steps: list[Any], given: Any) -> Callable[[], Any]:
    return functools.partial(_run, steps, copy.deepcopy(given))


def _run(steps: list[Any], given: Any) -> Any:
    if isinstance(given, dict):
        return functools.reduce(lambda data, step: step(**data), steps, {"image": given["image"]})
    return run_steps(steps, given)


def _better_orders(one: PlainList) -> Iterator[tuple[Rewrite, list[int], int]]:
    """As far as the conversion can go, and as far as it can go exactly. Each comes with its least side."""
    steps = one.steps
    is_albumentations = takes_keywords(one.compose)
    start = next((place for place, step in enumerate(steps) if _converts(step, is_albumentations)), len(steps))
    moved, passed = [start], []
    levels, least_side = 0.0, 0
    # What the image is sure to have after a step. Before the first that sets it, it is the input's.
    side: int | None = None
    by_levels = {}
    for place, step in enumerate(steps[start + 1 :], start + 1):
        name = _name(step)
        if name == "Normalize" and len(moved) == 1 and not is_albumentations:
            moved.append(place)
            continue
        if name in _RESIZES and _is_smooth(step):
            levels += _RESIZE_LEVELS
            side = 0 if is_albumentations or getattr(step, "max_size", None) or not step.size else _least(step.size)
        elif name in ("CenterCrop", "RandomCrop") and not (
            vars(step).get("padding") or vars(step).get("pad_if_needed")
        ):
            # CenterCrop pads an image that is too small, with zeros, which only Normalize would change.
            if name == "CenterCrop" and len(moved) > 1 and (side or 0) < max(step.size):
                if side is not None:
                    break
                least_side = max(step.size)
            side = 0 if is_albumentations else min(step.size)
        elif name == "RandomIoUCrop":
            side = 0
        elif name not in _FLIPS:
            break
        passed.append(place)
        new = [*range(start), *passed, *moved, *range(place + 1, len(steps))]
        by_levels[bool(levels)] = (
            (_NORMALIZE_LATE if is_albumentations else _CONVERT_LATE)._replace(levels=levels),
            new,
            least_side,
        )
    yield from by_levels.values()


def _converts(step: Any, is_albumentations: bool) -> bool:
    """From 8 bits to float32."""
    name = _name(step)
    if is_albumentations:
        return name == "Normalize" and getattr(step, "normalization", "standard") == "standard" and step.p == 1
    scales = name == "ConvertImageDtype" or (name == "ToDtype" and step.scale is True)
    return name == "ToTensor" or (scales and step.dtype is torch.float32)


def _is_smooth(resize: Any) -> bool:
    if takes_keywords(resize):
        return bool(resize.interpolation == _OPENCV_BILINEAR)
    return getattr(resize.interpolation, "value", resize.interpolation) == "bilinear" and resize.antialias is True


def _least(size: Any) -> int:
    return int(min(size) if isinstance(size, list | tuple) else size)


def edits_of(one: PlainList, samples: SeededSamples) -> tuple[Edit | None, Edit | None]:
    """Cropping first, and caching."""
    if takes_keywords(one.compose):
        return None, None
    by_step = list(zip(*(_runs(one.steps, inputs, samples) for inputs, _ in copy.deepcopy(one.calls)), strict=True))
    times_ns = [sum(run.time_ns for run in runs) for runs in by_step]
    # What a better order or uint8 spares needs no such edit.
    shares = [
        time_ns / max(sum(times_ns), 1) * (step_name(step) not in _CONVERSIONS)
        for step, time_ns in zip(one.steps, times_ns, strict=True)
    ]
    return _crop_first(one, by_step, shares), _cache_steps(one, by_step, shares)


def _runs(steps: list[Any], inputs: tuple[Any, ...], samples: SeededSamples) -> Iterator[_Run]:
    def pixels(values: Any) -> int:
        return next((describe_image(image, with_values=False).pixels for image in images_in(values)), 0)

    for step in steps:
        before, draws, start = pixels(inputs), samples.generators.draws_made(), samples.clock()
        inputs = run_steps([step], inputs)
        time_ns = samples.clock() - start
        kind = "PIL" if isinstance(inputs[0], Image.Image) else type(inputs[0]).__name__
        yield _Run(time_ns, draws != samples.generators.draws_made(), before, pixels(inputs), kind)


def _crop_first(one: PlainList, by_step: list[tuple[_Run, ...]], shares: list[float]) -> Edit | None:
    start = 0
    for place, (step, runs) in enumerate(zip(one.steps, by_step, strict=True)):
        if all(run.pixels == run.output_pixels for run in runs):
            continue
        shrinks = sum(run.output_pixels for run in runs) < sum(run.pixels for run in runs) / 2
        if shrinks and _name(step) and sum(shares[start:place]) >= _LEAST_SPARED_SHARE:
            new = [*range(start), place, *range(start, place), *range(place + 1, len(shares))]
            plan = one.in_order(_CONVERT_LATE._replace(name="crop-first"), new)
            return Edit(plan, f"move {step_name(step)} ahead of {step_name(one.steps[start])}.", step_name(step))
        start = place + 1
    return None


def _cache_steps(one: PlainList, by_step: list[tuple[_Run, ...]], shares: list[float]) -> Edit | None:
    count = next((place for place, runs in enumerate(by_step) if any(run.drew for run in runs)), len(by_step))
    # Floats would take four times as long to read.
    while count and not shares[count - 1]:
        count -= 1
    if (
        one.follows_draw
        or sum(shares[:count]) < _LEAST_SPARED_SHARE
        or any(len(inputs) != 1 for inputs, _ in one.calls)
    ):
        return None
    cached = tuple(map(describe, one.steps)), (count, by_step[count - 1][0].output_kind)
    names = list(map(step_name, one.steps[:count]))
    text = (
        f"run {', '.join(names)} once on each image, before training, and save the results with numpy.save. Have the "
        "Dataset read those, and take these steps out of the list."
    )
    stand_in = Rewrite("cache-steps", "", ("convert_later", "run_from_cache"))
    return Edit(FilePlan((stand_in,), cached=(cached,)), text, names[-1])


def _order_as_edit(one: PlainList, new: list[int], least_side: int, fits_all: bool) -> str:
    text = f"[{', '.join(step_name(one.steps[place]) for place in new)}]"
    text += f", for images of at least {least_side} pixels a side" * bool(least_side)
    return text + ", in a list that only images in colour go through" * (not fits_all)
