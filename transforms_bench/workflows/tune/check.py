"""The second guard: running both pipelines from the same seeds, on real and odd images, with each branch forced."""

import contextlib
import copy
import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ...analysis.equality import compare_leaves
from ...analysis.nearness import BETWEEN_BUILDS
from ...model.enums import Agreement
from ...model.snapshot import Role
from ...runtime.process.seeds import Generators
from ...runtime.timing import timer
from ...runtime.timing.leaves import leaves
from ...runtime.timing.snapshot import take_snapshot
from ...runtime.tree.libraries import is_choice
from ...runtime.tree.nodes import Tree
from ...runtime.user_files.loading import describe_error

# A call's arguments.
Inputs = tuple[Any, ...]

_ODD_SIZES = {"tiny": (3, 4), "small": (30, 41), "thin": (9, 700), "tall": (500, 17)}
# RandomIoUCrop never ends on some thin images.
_LIMIT_S = 1.0
# In levels: what float32 adds to a difference of whole levels.
_ROUNDING = 0.001
# No run of the search gets a seed by counting.
_FIRST_SEED = 1_000_003


class Mismatch(Exception):
    """The two pipelines do not agree. Its text says on what."""


def check(
    original: Any, tuned: Any, samples: list[Inputs], most_levels: float, limit_s: float, thorough: bool = True
) -> Agreement:
    """Raises Mismatch, with the reason, unless the two agree to within `most_levels` of 255."""
    found = []
    seeds = iter(range(_FIRST_SEED, 2**31))
    sides = _Side(original, limit_s), _Side(tuned, limit_s)
    cases = [(f"sample {number + 1} of the check", inputs) for number, inputs in enumerate(samples)]
    odd = list(odd_inputs(samples[0]))
    for name, inputs in cases:
        found.append(_compare(sides, name, inputs, next(seeds), most_levels))
    for side in sides:
        side.limit_s = min(limit_s, max(_LIMIT_S, 20 * sides[0].longest_s))
    forcings = _forcings(sides) if thorough else []
    for number, branches in enumerate(forcings):
        with branches as forced:
            # Every odd image meets the first two forcings, in which nothing and then everything is forced.
            # The later ones get the last two in turn, which have the most contrast.
            odd_cases = odd if number < 2 or not odd else [odd[-1 - number % 2]]
            for name, inputs in [*odd_cases, cases[number % len(cases)]]:
                found.append(_compare(sides, name + forced, inputs, next(seeds), most_levels))
    return Agreement.worst(found)


def odd_inputs(inputs: Inputs) -> Iterator[tuple[str, Inputs]]:
    image, *rest = inputs
    if not isinstance(image, Image.Image) and not (torch.is_tensor(image) and image.ndim == 3):
        return
    for name, size in _ODD_SIZES.items():
        resized = v2.Resize(size)(*inputs)
        yield f"a {name} image", tuple(resized) if rest else (resized,)
    height, width = v2.functional.get_size(image)
    noise = np.random.default_rng(0).integers(0, 2, (height, width, 3), np.uint8) * np.uint8(255)
    stripes = np.broadcast_to((np.arange(width) // 5 % 2 * 255).astype(np.uint8)[:, None], noise.shape)
    flat = {"black": noise * 0, "white": noise | 255, "grey": noise * 0 + 128}
    for name, pixels in (flat | {"striped": stripes, "saturated": noise}).items():
        made: Any = Image.fromarray(np.ascontiguousarray(pixels))
        if torch.is_tensor(image):
            plain = v2.functional.to_dtype(v2.functional.pil_to_tensor(made), image.dtype, scale=True)[: len(image)]
            made = tv_tensors.wrap(plain, like=image) if isinstance(image, tv_tensors.TVTensor) else plain
        yield f"a {name} image", (made.convert(image.mode) if isinstance(image, Image.Image) else made, *rest)


class _Side:
    """One of the two pipelines, ready to be run from a seed."""

    def __init__(self, pipeline: Any, limit_s: float) -> None:
        self.pipeline = pipeline
        self.limit_s = limit_s
        self.longest_s = 0.0
        self.objects = Tree(pipeline).objects
        self._generators = Generators(self.objects)

    def run(self, inputs: Inputs, seed: int) -> tuple[Any, str, Any]:
        """Its output, how far it has drawn, and what it has left of its input."""
        inputs = copy.deepcopy(inputs)
        start = time.monotonic()
        with timer.guarded(self.limit_s, []):
            self._generators.seed(seed)
            output = self.pipeline(*inputs)
        self.longest_s = max(self.longest_s, time.monotonic() - start)
        return output, self._generators.draws_made(), take_snapshot(inputs[0], whole=False).checksums

    def branching(self) -> list[Any]:
        return [one for one in self.objects if is_choice(one) or _has_a_chance(one)]


def _has_a_chance(step: Any) -> bool:
    return type(getattr(step, "__dict__", {}).get("p")) in (int, float)


def _forcings(sides: tuple[_Side, _Side]) -> Iterator[Any]:
    """Nothing forced; every branch taken; each one taken alone; and each option of every choice."""
    ours, theirs = (side.branching() for side in sides)
    # A step that stands twice in the original is one object there and two in the file. Then all move together.
    aligned = [type(one).__name__ for one in ours] == [type(one).__name__ for one in theirs]
    most_options = max([len(one.transforms) for one in ours if is_choice(one)], default=1)

    @contextlib.contextmanager
    def forced(text: str, taken: set[int] | None, option: int = 0) -> Iterator[str]:
        with contextlib.ExitStack() as restore:
            for number, one in [pair for side in (ours, theirs) for pair in enumerate(side)]:
                restore.callback(setattr, one, "p", one.p)
                if is_choice(one):
                    one.p = [float(n == option % len(one.transforms)) for n in range(len(one.transforms))]
                else:
                    one.p = float(taken is None or number in taken)
            yield text

    yield contextlib.nullcontext("")
    if not ours:
        return
    for option in range(most_options):
        yield forced(" with every branch taken", None, option)
    if aligned:
        for number, one in enumerate(ours):
            option = random.Random(number).randrange(most_options)
            yield forced(f" with only {type(one).__name__} taken", {number}, option)
    yield forced(" with no branch taken", set())


def _compare(sides: tuple[_Side, _Side], case: str, inputs: Inputs, seed: int, most_levels: float) -> Agreement:
    try:
        expected, draws, left = sides[0].run(inputs, seed)
    except (Exception, timer.OutOfTime):
        return Agreement.IDENTICAL  # The original does not take this input, so there is nothing to keep.
    try:
        output, tuned_draws, tuned_left = sides[1].run(inputs, seed)
    except (Exception, timer.OutOfTime) as error:
        raise Mismatch(f"it fails on {case}: {describe_error(error).partition(chr(10))[0]}") from None
    if draws != tuned_draws or left != tuned_left:
        raise Mismatch(f"it {'draws other random numbers' if draws != tuned_draws else 'changes its input'} on {case}")
    if [(path, type(one)) for path, one in leaves(expected)] != [(path, type(one)) for path, one in leaves(output)]:
        raise Mismatch(f"it returns other types on {case}")
    ours = take_snapshot(expected).leaves
    theirs = take_snapshot(output).leaves
    worst = Agreement.IDENTICAL
    for path, a in ours.items():
        b = theirs[path]
        where = f" at {path}" if path else ""
        found = compare_leaves(path, a, b, BETWEEN_BUILDS)
        if found == Agreement.IDENTICAL:
            continue
        if found == Agreement.UNCHECKED:
            raise Mismatch(f"the output{where} is a {a.form}, which cannot be compared")
        if a.role != Role.PIXELS or (a.form, a.shape) != (b.form, b.shape) or a.values is None or b.values is None:
            raise Mismatch(f"the output{where} differs on {case}")
        levels = float(np.max(np.abs(a.values.astype(float) - b.values) / _level(sides[0], a.values)))
        if not levels <= (most_levels + _ROUNDING if most_levels else 0):
            raise Mismatch(f"a pixel{where} is {levels:.2g} levels of 255 off on {case}")
        worst = Agreement.CLOSE
    return worst


def _level(original: _Side, values: np.ndarray) -> Any:
    """One level of 255 in the output's own units."""
    if values.dtype.kind != "f":
        return 1.0
    deviations = [
        np.asarray(one.std, float) for one in original.objects if isinstance(one, transforms.Normalize | v2.Normalize)
    ]
    fitting = [one.reshape(-1, 1, 1) for one in deviations if values.ndim >= 3 and one.size in (1, values.shape[-3])]
    return min(fitting, key=lambda one: -one.mean(), default=np.ones(1)) ** -1 / 255
