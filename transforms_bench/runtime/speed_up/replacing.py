"""Running faster steps in the place of the originals, for as long as all is as it was checked."""

import contextlib
import contextvars
import copy
import warnings
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_flatten
from torchvision import tv_tensors

from .outline import HOOKS, arguments_of, is_container, library_name, name_of, parts_of, steps_of, texts_of
from .plan import Given, Swap

# True while an object that speed_up() was given makes a sample.
MAKING_SAMPLE = contextvars.ContextVar("making_sample", default=False)


def is_image(value: Any) -> bool:
    if isinstance(value, tv_tensors.TVTensor):
        return isinstance(value, (tv_tensors.Image, tv_tensors.Video))
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 3


def given_of(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Given:
    if keywords:
        return _given_image(keywords.get("image"), alone=False)
    if len(inputs) == 1 and is_image(inputs[0]):
        return _given_image(inputs[0], alone=True)
    found = {_given_image(leaf, alone=False) for leaf in tree_flatten(inputs)[0] if is_image(leaf)}
    return found.pop() if len(found) == 1 else Given("other")


def _given_image(image: Any, alone: bool) -> Given:
    if isinstance(image, Image.Image):
        return Given("PIL", image.mode, alone=alone)
    if isinstance(image, np.ndarray) and image.ndim == 3:
        return Given("ndarray", str(image.dtype), image.shape[2], alone=alone)
    # Every attribute of a tv_tensor costs many times that of a plain one.
    plain = image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else None
    if plain is None or plain.ndim != 3 or not plain.is_cpu or plain.requires_grad:
        return Given("other")
    return Given(type(image).__name__, str(plain.dtype), len(plain), plain.stride(0) > plain.stride(2), alone)


def call_with_steps(container: Any, steps: list[Any], inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Runs the container's own code on other steps."""
    other = object.__new__(container.__class__)
    vars(other).update(vars(container), transforms=steps, _modules=dict(enumerate(steps)))
    return other(*inputs, **keywords)


def run_steps(container: Any, steps: list[Any], /, *inputs: Any, **keywords: Any) -> Any:
    """Some of a container's steps, one after the other."""
    if keywords:
        for step in steps[:-1]:
            # Albumentations drops boxes that are no longer visible after each step.
            keywords = container.check_data_post_transform(step(**keywords))
        return steps[-1](**keywords)
    has_several = len(inputs) > 1
    for step in steps:
        output = step(*inputs)
        inputs = output if has_several else (output,)
    return output


class Replacement:
    """Stands for some steps. It runs the faster ones on inputs that they were checked on, and else the originals."""

    __slots__ = ("__name__", "_checked_on", "_container", "_faster", "_is_shared", "_originals")

    def __init__(self, container: Any, originals: list[Any], swap: Swap, is_shared: bool) -> None:
        self.__name__ = f"faster {' + '.join(map(name_of, originals))}"
        self._container = container
        self._originals = originals
        self._faster = swap.faster(*originals)
        self._checked_on = swap.checked_on
        self._is_shared = is_shared

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        is_wanted = (MAKING_SAMPLE.get() or not self._is_shared) and torch.get_default_dtype() is torch.float32
        is_checked = is_wanted and given_of(inputs, keywords) in self._checked_on
        return run_steps(self._container, self._faster if is_checked else self._originals, *inputs, **keywords)

    def __repr__(self) -> str:
        return self.__name__


class FasterSteps:
    """The steps of one container, with replacements. The container keeps its own list, which may still be edited."""

    def __init__(self, container: Any, swaps: dict[int, Swap], outermost: Any, is_shared: bool) -> None:
        """`swaps` go by the position of their first step. `outermost` is the container that other code calls."""
        self.is_shared = is_shared
        self.outline = texts_of(outermost)
        self._steps = steps_of(container)
        replaced: list[Any] = []
        for start, swap in sorted(swaps.items(), reverse=True):
            originals = self._steps[start : start + len(swap.lines)]
            self._steps[start : start + len(originals)] = [Replacement(container, originals, swap, is_shared)]
            replaced += filter(library_name, originals)
        self._lists = _lists_in(outermost)
        # Where each argument of a replaced step is kept. A chance may change, since each branch was checked.
        self._arguments = [
            (vars(step), name) for step in replaced for name in (*arguments_of(step), *HOOKS) if name != "p"
        ]
        self._checked_state = [
            copy.copy(one) if isinstance(one, (list, dict)) else one for one in self._state(container)
        ]

    def of(self, container: Any) -> list[Any]:
        # A new array or tensor does not tell whether it is equal.
        with contextlib.suppress(ValueError, RuntimeError):
            if self._state(container) == self._checked_state:
                return self._steps
        warnings.warn("The steps were changed after speed_up(), so the originals run. Run tune again.", stacklevel=1)
        return parts_of(container)

    def _state(self, container: Any) -> list[Any]:
        """It is read for every sample, so it must be quick."""
        return [*(own.get(name) for own, name in self._arguments), *map(parts_of, (container, *self._lists))]


def _lists_in(step: Any) -> list[Any]:
    if not is_container(step):
        return []
    return [step, *(inner for part in parts_of(step) for inner in _lists_in(part))]
