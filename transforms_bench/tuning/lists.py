"""What can be done with a plain list of steps: a better order, cropping first, and caching the steps that draw nothing.

A plain list is a library's own Compose. Only the library's own classes move, since a subclass may do anything.

The conversion to floats and Normalize work on each pixel alone, and draw nothing. So they pass a flip or a crop
exactly, unless the crop pads. They pass a bilinear resize too, whose weights add up to one; on 8 bits it then rounds
once in each direction. Other filters can overshoot, which 8 bits would clip.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from ..runtime.speed_up.ordering import Order, describe, may_reorder, run_steps
from ..runtime.timing.images import describe as describe_image
from ..runtime.timing.images import images_in
from ..runtime.tree import paths
from ..runtime.tree.libraries import is_librarys_class, runs_plainly, step_name, takes_keywords
from ..runtime.tree.nodes import Node
from ..runtime.tree.wrapping import Wrappers
from .check import SeededSamples, deviations_in
from .rewrites import FilePlan, Rewrite
from .trials import Trial

_KEPT_CALLS = 16
# Half a level for each rounding, and a little for the weights, which are rounded too.
_RESIZE_LEVELS = 1.25
_OPENCV_BILINEAR = 1
# Of a list's time, what the steps must take that an edit would spare.
_LEAST_SPARED_SHARE = 0.15
_FLIPS = ("RandomHorizontalFlip", "RandomVerticalFlip", "HorizontalFlip", "VerticalFlip")
_CONVERSIONS = ("ToTensor", "MaybeToTensor", "ToDtype", "ConvertImageDtype", "ToImage", "PILToTensor", "Normalize")
_RESIZES = ("Resize", "RandomResizedCrop", "SmallestMaxSize", "LongestMaxSize")
_REORDER = "ordering.run_in_better_order"
_CONVERT_LATE = Rewrite("convert-late", "floats are made after the steps that shrink the image", (_REORDER,))
_NORMALIZE_LATE = Rewrite(
    "normalize-late",
    "Normalize comes after the steps that shrink the image",
    ("albumentations_order.run_albumentations_in_better_order",),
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


def _as_keys(holder: Any, path: paths.KeyPath) -> list[Any]:
    """As plain attributes and items."""
    keys: list[Any] = []
    for key in path:
        if key.kind == paths.CLASS:
            keys += ["__class__", "__mro__", key.name]
        elif key.kind == paths.GLOBAL:
            keys += ["__globals__", key.name]
        elif key.kind == paths.CELL:
            keys += ["__closure__", holder.__code__.co_freevars.index(key.name), "cell_contents"]
        else:
            keys.append(key.name)
        holder = paths.read(holder, key)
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
    stand_in = Rewrite("cache-steps", "", ("decoding.convert_later", "edits.run_from_cache"))
    return Edit(FilePlan((stand_in,), cached=(cached,)), text, names[-1])


def _order_as_edit(one: PlainList, new: list[int], least_side: int, fits_all: bool) -> str:
    text = f"[{', '.join(step_name(one.steps[place]) for place in new)}]"
    text += f", for images of at least {least_side} pixels a side" * bool(least_side)
    return text + ", in a list that only images in colour go through" * (not fits_all)
