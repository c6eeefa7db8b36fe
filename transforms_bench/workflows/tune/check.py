"""The second guard: running the steps with and without the changes, from the same seeds, also on odd images."""

import contextlib
import copy
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ...analysis.sameness import Mismatch, PixelLimit, require_same
from ...model.enums import Agreement
from ...model.snapshot import Snapshot
from ...runtime.process.seeds import Generators
from ...runtime.speed_up.outline import CHOICES
from ...runtime.speed_up.switch import Switch
from ...runtime.timing import timer
from ...runtime.timing.leaves import leaves
from ...runtime.timing.snapshot import take_snapshot
from ...runtime.tree.nodes import Tree
from ...runtime.user_files.loading import describe_error
from .observing import Arguments
from .original import Original

_ODD_SIZES = {"tiny": (3, 4), "small": (30, 41), "thin": (9, 700), "tall": (500, 17)}
_ODD_MODES = ("L", "P", "RGBA")
# RandomIoUCrop never ends on some thin images.
_LIMIT_S = 1.0
# No run of the search gets a seed by counting.
_FIRST_SEED = 1_000_003


def pixel_limit(pipeline: Any, most_levels: float) -> PixelLimit:
    normalizers = [one for one in Tree(pipeline).objects if isinstance(one, transforms.Normalize | v2.Normalize)]
    return PixelLimit(most_levels, [np.ravel(one.std).astype(float).tolist() for one in normalizers])


def check_steps(
    pipeline: Any, switch: Switch, samples: list[Arguments], most_levels: float, limit_s: float, thorough: bool = True
) -> Agreement:
    """Raises Mismatch, with the reason, unless the switch changes its output by at most `most_levels` of 255."""
    seeds = iter(range(_FIRST_SEED, 2**31))
    both = _BothWays(pipeline, switch, pixel_limit(pipeline, most_levels), limit_s)
    cases = [(f"sample {number + 1} of the check", inputs) for number, inputs in enumerate(samples)]
    found = [both.compare(name, inputs, next(seeds)) for name, inputs in cases]
    if not both.longest_s:
        raise Mismatch("the original steps fail on a copy of their own input")
    both.limit_s = min(limit_s, max(_LIMIT_S, 20 * both.longest_s))
    odd = list(odd_inputs(samples[0])) if thorough else []
    for number, branches in enumerate(_forcings(both.objects) if thorough else []):
        with branches as forced:
            # Every odd image meets the first two forcings, in which nothing and then everything is forced.
            # The later ones get the last two in turn, which have the most contrast.
            odd_cases = odd if number < 2 or not odd else [odd[-1 - number % 2]]
            for name, inputs in [*odd_cases, cases[number % len(cases)]]:
                found.append(both.compare(name + forced, inputs, next(seeds)))
    return Agreement.worst(found)


def whole_samples(original: Original, switch: Switch) -> list[Snapshot]:
    draws = original.loader.generators.draws_made
    try:
        with switch.on():
            return [replace(take_snapshot(sample), draws=draws()) for sample in original.samples()]
    except Exception as error:
        raise Mismatch(f"making a sample fails: {describe_error(error).splitlines()[0]}") from None


def odd_inputs(inputs: Arguments) -> Iterator[tuple[str, Arguments]]:
    image, *rest = inputs
    if not isinstance(image, Image.Image) and not (torch.is_tensor(image) and image.ndim == 3):
        return
    if isinstance(image, Image.Image):
        for mode in _ODD_MODES:
            yield f"an image of mode {mode}", (image.convert("RGB").convert(mode), *rest)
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


class _BothWays:
    """A pipeline that runs from a seed, as it is and with a switch on."""

    def __init__(self, pipeline: Any, switch: Switch, limit: PixelLimit, limit_s: float) -> None:
        self._pipeline = pipeline
        self._switch = switch
        self._limit = limit
        self.limit_s = limit_s
        self.longest_s = 0.0
        self.objects = Tree(pipeline).objects
        self._generators = Generators(self.objects)

    def compare(self, case: str, inputs: Arguments, seed: int) -> Agreement:
        try:
            expected, types, left = self._run(inputs, seed)
        except (Exception, timer.OutOfTime):
            return Agreement.IDENTICAL  # The original does not take this input, so there is nothing to keep.
        try:
            with self._switch.on():
                output, tuned_types, tuned_left = self._run(inputs, seed)
        except (Exception, timer.OutOfTime) as error:
            raise Mismatch(f"it fails on {case}: {describe_error(error).splitlines()[0]}") from None
        if left != tuned_left:
            raise Mismatch(f"it changes its input on {case}")
        if types != tuned_types:
            raise Mismatch(f"it returns other types on {case}")
        return require_same(expected, output, self._limit, case)

    def _run(self, inputs: Arguments, seed: int) -> tuple[Snapshot, list[type], Any]:
        """Its output, the types in that, and what it has left of its input."""
        inputs = copy.deepcopy(inputs)
        start = time.perf_counter()
        with timer.guarded(self.limit_s, []):
            self._generators.seed(seed)
            output = self._pipeline(*inputs)
        self.longest_s = max(self.longest_s, time.perf_counter() - start)
        snapshot = replace(take_snapshot(output), draws=self._generators.draws_made())
        return snapshot, [type(one) for _, one in leaves(output)], take_snapshot(inputs[0], whole=False).checksums


def _forcings(objects: list[Any]) -> Iterator[Any]:
    """Nothing forced; every branch taken; each one taken alone; and each option of every choice."""
    chances = [one for one in objects if type(getattr(one, "__dict__", {}).get("p")) in (int, float)]
    choices = [one for one in objects if isinstance(one, CHOICES) and "p" in vars(one) and one not in chances]
    most_options = max((len(one.transforms) for one in choices), default=1)

    @contextlib.contextmanager
    def forced(text: str, taken: list[Any], option: int = 0) -> Iterator[str]:
        with contextlib.ExitStack() as restore:
            for one in chances + choices:
                restore.callback(vars(one).update, p=one.p)
            for one in chances:
                vars(one)["p"] = float(any(one is other for other in taken))
            for one in choices:
                vars(one)["p"] = [float(n == option % len(one.transforms)) for n in range(len(one.transforms))]
            yield text

    yield contextlib.nullcontext("")
    if not chances and not choices:
        return
    for option in range(most_options):
        yield forced(" with every branch taken", chances, option)
    for number, one in enumerate(chances):
        yield forced(f" with only {type(one).__name__} taken", [one], random.Random(number).randrange(most_options))
    yield forced(" with no branch taken", [])
