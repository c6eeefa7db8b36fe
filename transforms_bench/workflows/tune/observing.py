"""Running the original on some samples, to see what each step is given, and where each list's output ends up."""

import contextlib
import copy
import functools
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...runtime.speed_up.outline import containers_in, is_container, steps_of
from ...runtime.speed_up.plan import Given
from ...runtime.speed_up.replacing import call_with_steps, given_of, is_image
from ...runtime.speed_up.switch import steps_in
from ...runtime.timing.leaves import leaves
from ...runtime.tree.libraries import is_function
from ...runtime.tree.nodes import Node, Tree
from ...runtime.tree.wrapping import Wrappers
from ...runtime.user_files.imports import is_users
from .sites import SiteKey, Sites, key_of, new_site
from .wrappers import followed_by_users_code, passes_result_on


class Arguments(NamedTuple):
    """Those of one call."""

    inputs: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass
class Called:
    """A list of steps that other code calls, with what it was first called with for each sample."""

    container: Any
    inputs: list[Arguments]


def observe(root: Any, samples: Iterable[Any]) -> tuple[Sites, list[Called]]:
    """Iterating `samples` makes them."""
    observer = _Observer(root)
    with contextlib.closing(Wrappers(observer.around)) as wrappers:
        beside = [node for node in Tree(root).children if not is_function(node.target)]
        for node in (*beside, *map(Node, observer.containers.values())):
            wrappers.add(node)
        for sample in samples:
            observer.end_sample(sample)
    return observer.sites(), [called for called in observer.called.values() if called.inputs]


class _Observer:
    """Containers go by their ids."""

    def __init__(self, root: Any) -> None:
        self.containers = {id(step): step for step in steps_in(root) if is_container(step)}
        self.called = {id(container): Called(container, []) for container in containers_in(root)}
        # These are read now, since a container no longer looks plain once its calls are wrapped.
        self._keys = {number: key_of(container) for number, container in self.containers.items()}
        self._steps = {number: steps_of(container) for number, container in self.containers.items()}
        self._followed = {self._keys[number] for number in followed_by_users_code(root) & self.called.keys()}
        self._seen: dict[SiteKey, list[Counter[Given]]] = {
            self._keys[number]: [Counter() for _ in steps] for number, steps in self._steps.items()
        }
        # For the sample that is being made: the images that each has returned, with the count of writes to each.
        self._returned: dict[int, list[tuple[Any, int]]] = {}

    def around(
        self, container: Any, call: Callable[..., Any], inputs: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        number = id(container)
        self._note_handed_on((inputs, keywords))
        if bool(keywords) == bool(inputs) or number not in self.containers:
            return call(*inputs, **keywords)
        if number in self.called and number not in self._returned:
            self.called[number].inputs.append(copy.deepcopy(Arguments(inputs, keywords)))
        counts = self._seen[self._keys[number]]
        spies = [functools.partial(_spy, *pair) for pair in zip(self._steps[number], counts, strict=True)]
        output = call_with_steps(container, spies, inputs, keywords)
        if number in self.called:
            if _callers_pass_result_on():
                self._followed.add(self._keys[number])
            images = [value for _, value in leaves(output) if is_image(value)]
            self._returned.setdefault(number, []).extend((image, _writes_to(image)) for image in images)
        return output

    def _note_handed_on(self, arguments: Any) -> None:
        """A transform may return its input untouched on all but rare draws."""
        given = {id(value) for _, value in leaves(arguments)}
        for number, images in self._returned.items():
            if any(id(image) in given for image, _ in images):
                self._followed.add(self._keys[number])

    def end_sample(self, sample: Any) -> None:
        ends = {id(value) for _, value in leaves(sample)}
        for number, images in self._returned.items():
            if any(id(image) not in ends or _writes_to(image) != writes for image, writes in images):
                self._followed.add(self._keys[number])
        self._returned = {}

    def sites(self) -> Sites:
        by_key = {key: self.containers[number] for number, key in self._keys.items()}
        return {key: new_site(container, self._seen[key], key in self._followed) for key, container in by_key.items()}


def _callers_pass_result_on() -> bool:
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is observe.__code__:
            break
        if is_users(frame.f_code.co_filename) and passes_result_on(frame.f_code, line):
            return True
    return False


def _spy(step: Any, seen: Counter[Given], /, *inputs: Any, **keywords: Any) -> Any:
    seen[given_of(inputs, keywords)] += 1
    return step(*inputs, **keywords)


def _writes_to(image: Any) -> int:
    return getattr(image, "_version", 0)
