"""The second guard: running the steps with and without the changes, from the same seeds, also on odd images."""

import contextlib
import copy
import functools
import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from ...analysis.sameness import NO_LIMIT, Mismatch, PixelLimit, require_same
from ...model.enums import Agreement, Tolerance
from ...model.snapshot import Snapshot
from ...runtime.process.seeds import Generators
from ...runtime.speed_up.outline import CHOICES, Line, library_name, name_of, outline_of, texts_of
from ...runtime.speed_up.plan import Swap
from ...runtime.speed_up.replacing import given_of, run_steps
from ...runtime.speed_up.switch import Switch
from ...runtime.timing import timer
from ...runtime.timing.leaves import leaves
from ...runtime.timing.snapshot import take_snapshot
from ...runtime.tree.nodes import Tree
from ...runtime.tree.wrapping import Wrappers
from ...runtime.user_files.loading import describe_error
from .observing import Arguments
from .original import Original
from .parts import MOST_LEVELS, MOST_LEVELS_OF_A_STEP

LEVELS_AT_THE_END = {Tolerance.EXACT: 0, Tolerance.TWO_LEVELS: MOST_LEVELS, Tolerance.EACH_STEP: NO_LIMIT}
_SAMPLES_FOR_A_STEP = 12
# Of the mean, in levels. Rounding down in place of to the nearest would give 0.5.
_MOST_DRIFT = 0.2
_ODD_SIZES = {"tiny": (3, 4), "small": (30, 41), "thin": (9, 700), "tall": (500, 17)}
_ODD_MODES = ("L", "P", "RGBA")
# RandomIoUCrop never ends on some thin images.
_LIMIT_S = 1.0
# No run of the search gets a seed by counting.
_FIRST_SEED = 1_000_003


def pixel_limit(steps: Iterable[Any], levels: float) -> PixelLimit:
    normalizers = [step for step in steps if library_name(step) and name_of(step) == "Normalize"]
    return PixelLimit(levels, [np.ravel(step.std).astype(float).tolist() for step in normalizers])


def check_steps(
    container: Any, module: Any, samples: list[Arguments], tolerance: Tolerance, limit_s: float
) -> Agreement:
    """Raises Mismatch, with the reason, unless what the module makes of a list of steps keeps the tolerance."""
    switch = Switch(container, module.apply_to)

    def tuned(*inputs: Any, **keywords: Any) -> Any:
        with switch.on():
            return container(*inputs, **keywords)

    objects = Tree(container).objects
    limit = pixel_limit(objects, LEVELS_AT_THE_END[tolerance])
    agreement = _BothWays(container, tuned, objects, limit, limit_s).check(samples)
    if tolerance == Tolerance.EACH_STEP:
        lines = outline_of(container)
        (swaps,) = (checked.swaps for checked in module.CHECKED if checked.outline == texts_of(container))
        for swap in swaps:
            _check_replacement(lines, swap, module, samples, limit_s)
    return agreement


def check_against_itself(container: Any, samples: list[Arguments], limit_s: float) -> None:
    both = _BothWays(container, container, Tree(container).objects, PixelLimit(0, []), limit_s)
    both.check(samples, thorough=False)


def _check_replacement(lines: list[Line], swap: Swap, module: Any, samples: list[Arguments], limit_s: float) -> None:
    """On what the original steps in its place are given."""
    first = lines[swap.lines.start]
    originals = [lines[number].step for number in swap.lines]
    original = functools.partial(run_steps, first.container, originals)
    replacement = module.Replacement(first.container, originals, swap, is_shared=False)
    limit = pixel_limit([line.step for line in lines[: swap.lines.stop]], MOST_LEVELS_OF_A_STEP)
    given = _calls_of(first.step, lines[0].step, samples[:_SAMPLES_FOR_A_STEP])
    if given:
        _BothWays(original, replacement, Tree(originals).objects, limit, limit_s).check(given)
    # The real samples come first. Odd images may well lie just where all values round one way.
    drift = np.mean([one.drift for one in limit.differences[: len(given)]] or [0])
    if abs(drift) > _MOST_DRIFT:
        raise Mismatch(f"{name_of(first.step)} moves the mean by {drift:.2g} levels of 255")


def _calls_of(step: Any, container: Any, samples: list[Arguments]) -> list[Arguments]:
    calls = []

    def note(_: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        calls.append(copy.deepcopy(Arguments(inputs, keywords)))
        return call(*inputs, **keywords)

    tree = Tree(container)
    branches = _Branches(tree.objects)
    with contextlib.closing(Wrappers(note)) as wrappers:
        for node in tree.descendants():
            if node.target is step:
                wrappers.add(node)
        for number, (inputs, keywords) in enumerate(copy.deepcopy(samples)):
            with branches.forced(branches.chances, option=number):
                Generators(tree.objects).seed(number)
                container(*inputs, **keywords)
    return calls[: len(samples)]


def whole_samples(original: Original, switch: Switch) -> list[Snapshot]:
    draws = original.generators.draws_made
    try:
        with switch.on():
            return [replace(take_snapshot(sample), draws=draws()) for sample in original.samples()]
    except Exception as error:
        raise Mismatch(f"making a sample fails: {describe_error(error).splitlines()[0]}") from None


def odd_arguments(arguments: Arguments) -> Iterator[tuple[str, Arguments]]:
    if not arguments.keywords:
        yield from ((name, Arguments(inputs, {})) for name, inputs in _odd_inputs(arguments.inputs))
    elif given_of((), arguments.keywords)[:3] == ("ndarray", "uint8", 3):
        for name, (image,) in _odd_inputs((Image.fromarray(arguments.keywords["image"]),)):
            yield name, Arguments((), arguments.keywords | {"image": np.array(image)})


def _odd_inputs(inputs: tuple[Any, ...]) -> Iterator[tuple[str, tuple[Any, ...]]]:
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
    """The original and what stands for it, which run from the same seeds. `objects` are those of the original."""

    def __init__(
        self,
        original: Callable[..., Any],
        tuned: Callable[..., Any],
        objects: list[Any],
        limit: PixelLimit,
        limit_s: float,
    ) -> None:
        self._original = original
        self._tuned = tuned
        self._limit = limit
        self._limit_s = limit_s
        self._longest_s = 0.0
        self._generators = Generators(objects)
        self._branches = _Branches(objects)
        self._seeds = itertools.count(_FIRST_SEED)

    def check(self, samples: list[Arguments], thorough: bool = True) -> Agreement:
        cases = [(f"sample {number} of the check", arguments) for number, arguments in enumerate(samples, 1)]
        found = [self._compare(*case) for case in cases]
        if not self._longest_s:
            raise Mismatch("the original steps fail on a copy of their own input")
        self._limit_s = min(self._limit_s, max(_LIMIT_S, 20 * self._longest_s))
        odd = list(odd_arguments(samples[0])) if thorough else []
        for number, (forced, branches) in enumerate(self._branches.forcings() if thorough else []):
            # Every odd image meets the first two forcings, in which nothing and then everything is forced.
            # The later ones get the last two in turn, which have the most contrast.
            odd_cases = odd if number < 2 or not odd else [odd[-1 - number % 2]]
            with branches:
                for name, arguments in [*odd_cases, cases[number % len(cases)]]:
                    found.append(self._compare(name + forced, arguments))
        return Agreement.worst(found)

    def _compare(self, case: str, arguments: Arguments) -> Agreement:
        seed = next(self._seeds)
        try:
            expected, types, left = self._run(self._original, arguments, seed)
        except (Exception, timer.OutOfTime):
            return Agreement.IDENTICAL  # The original does not take this input, so there is nothing to keep.
        try:
            output, tuned_types, tuned_left = self._run(self._tuned, arguments, seed)
        except (Exception, timer.OutOfTime) as error:
            raise Mismatch(f"it fails on {case}: {describe_error(error).splitlines()[0]}") from None
        if left != tuned_left:
            raise Mismatch(f"it changes its input on {case}")
        if types != tuned_types:
            raise Mismatch(f"it returns other types on {case}")
        return require_same(expected, output, self._limit, case)

    def _run(self, call: Callable[..., Any], arguments: Arguments, seed: int) -> tuple[Snapshot, list[type], Any]:
        """Its output, the types in that, and what it has left of its image."""
        inputs, keywords = copy.deepcopy(arguments)
        start = time.perf_counter()
        with timer.guarded(self._limit_s, []):
            self._generators.seed(seed)
            output = call(*inputs, **keywords)
        self._longest_s = max(self._longest_s, time.perf_counter() - start)
        snapshot = replace(take_snapshot(output), draws=self._generators.draws_made())
        left = take_snapshot(inputs[0] if inputs else keywords.get("image"), whole=False)
        return snapshot, [type(one) for _, one in leaves(output)], left.checksums


class _Branches:
    """The steps that are taken by chance, and the choices."""

    def __init__(self, objects: list[Any]) -> None:
        self.chances = [one for one in objects if type(getattr(one, "__dict__", {}).get("p")) in (int, float)]
        choices = [one for one in objects if isinstance(one, CHOICES) and "p" in vars(one)]
        self._choices = [one for one in choices if one not in self.chances]

    def forcings(self) -> Iterator[tuple[str, Any]]:
        """Nothing forced; every branch taken; each one taken alone; and each option of every choice."""
        most_options = max((len(one.transforms) for one in self._choices), default=1)
        yield "", contextlib.nullcontext()
        if not self.chances and not self._choices:
            return
        for option in range(most_options):
            yield " with every branch taken", self.forced(self.chances, option)
        for number, one in enumerate(self.chances):
            yield f" with only {name_of(one)} taken", self.forced([one], random.Random(number).randrange(most_options))
        yield " with no branch taken", self.forced([], 0)

    @contextlib.contextmanager
    def forced(self, taken: list[Any], option: int) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            for one in self.chances + self._choices:
                restore.callback(vars(one).update, p=one.p)
            for one in self.chances:
                vars(one)["p"] = float(any(one is other for other in taken))
            for one in self._choices:
                vars(one)["p"] = [float(n == option % len(one.transforms)) for n in range(len(one.transforms))]
            yield
