"""Trying a rewrite on the very calls that a Dataset makes.

Each such call runs both ways, from one seed, on copies of its arguments. That shows at once whether the rewrite
applies, how far its result lies from the original's, and what it saves. A gain of a hundredth of a sample would be lost
in the noise of a whole loader, but here it is a large part of the call.
"""

import copy
import functools
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..analysis.intervals import paired_ratio
from ..analysis.summary import Ratio
from ..model.snapshot import Role
from ..runtime.speed_up.decoding import encoded_bytes, is_unread
from ..runtime.speed_up.patching import function_at
from ..runtime.timing.leaves import leaves
from ..runtime.timing.snapshot import take_snapshot
from .check import Mismatch, SeededSamples, difference, differing, overall
from .rewrites import DIRECT_DECODING, FilePlan, Rewrite
from .summary import PixelDifference
from .writing import load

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
