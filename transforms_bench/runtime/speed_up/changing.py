"""Changing objects in place. Nothing is copied, since a copy would miss what the script sets later.

An object gets a subclass of its own, which still answers to the name of the original class.
"""

import abc
import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from torchvision.datasets.vision import StandardTransform

from .outline import containers_in, is_container, outline_of
from .plan import CHECKED, READERS, Swap
from .replacing import MAKING_SAMPLE, FasterSteps, call_with_steps

set_class = vars(object)["__class__"].__set__


def apply_to(root: Any) -> Any:
    """Changes the lists of steps that are as they were checked. They run the faster steps only for this root."""
    twins: dict[int, Any] = {}
    if not is_container(root):
        _give_twins(root, twins)
    members: dict[str, Any] = {}
    has_shared = False
    for outermost in containers_in(root, but=list(twins.values())):
        for container, swaps in _changes_in(outermost):
            faster = FasterSteps(container, swaps, outermost, is_shared=container is not root)
            earlier = faster_steps_of(container)
            has_shared |= faster.is_shared
            if container is root:
                members = _running(faster)
            elif earlier is None or earlier.is_shared:
                _change_class(container, _running(faster))
    if has_shared or (READERS and not callable(root)):
        members = members | _marking_samples(root.__class__, members)
    if members:
        _change_class(root, members | _applied_again_in_copies(root.__class__))
    return root


def faster_steps_of(step: Any) -> Any:
    found = vars(type(step)).get("faster")
    return found if isinstance(found, FasterSteps) else None


def sample_methods_of(kind: type) -> list[str]:
    """Those by which it makes samples."""
    names = ["__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward"]
    return [name for name in names if any(name in vars(base) for base in inspect.getmro(kind))]


def _changes_in(container: Any) -> list[tuple[Any, dict[int, Swap]]]:
    """Each container in its outline that has swaps, and those by position."""
    lines = outline_of(container)
    texts = [line.text for line in lines]
    changes: dict[int, tuple[Any, dict[int, Swap]]] = {}
    for swap in next((checked.swaps for checked in CHECKED if checked.outline == texts), []):
        line = lines[swap.lines.start]
        _, swaps = changes.setdefault(id(line.container), (line.container, {}))
        swaps[line.position] = swap
    return list(changes.values())


def _give_twins(holder: Any, twins: dict[int, Any]) -> None:
    """A list of steps in the holder's own attribute gives way to a twin with the same state, and itself stays."""
    own = vars(holder)
    for name, value in list(own.items()):
        if is_container(value) and _changes_in(value):
            if id(value) not in twins:
                twin = object.__new__(value.__class__)
                object.__setattr__(twin, "__dict__", vars(value))
                twins[id(value)] = apply_to(twin)
            own[name] = twins[id(value)]
        elif type(value) is StandardTransform:  # torchvision's Datasets hold their transforms there too.
            pair = copy.copy(value)
            _give_twins(pair, twins)
            if vars(pair) != vars(value):
                own[name] = pair


def _change_class(value: Any, members: dict[str, Any]) -> None:
    own: Any = value.__class__

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        make, arguments, *state = own.__reduce_ex__(self, protocol)
        call: Any = [own if part is type(self) else part for part in (make, *arguments)]
        if "__setstate__" not in members:
            return functools.partial(*call), (), *state
        return _blank_root if state and state[0] else _whole_root, tuple(call), *state

    same = {"__class__": own, "__module__": own.__module__, "__slots__": (), "__reduce_ex__": __reduce_ex__}
    # A class or its metaclass may register its subclasses, and must not hear of this one.
    make_class: Any = abc.ABCMeta.__new__ if isinstance(own, abc.ABCMeta) else type.__new__
    with mock.patch.object(own, "__init_subclass__", lambda: None):
        set_class(value, make_class(type(own), own.__name__, (own,), same | members))


def _running(faster: FasterSteps) -> dict[str, Any]:
    def __call__(self: Any, *inputs: Any, **keywords: Any) -> Any:
        return call_with_steps(self, faster.of(self), inputs, keywords)

    def __repr__(self: Any) -> str:
        return f"{self.__class__.__repr__(self)}, which runs {faster.of(self)}"

    members = {"faster": faster, "faster_transforms": property(faster.of), "__call__": __call__}
    return members if faster.is_shared else members | {"__repr__": __repr__}


def _marking_samples(own: type, members: dict[str, Any]) -> dict[str, Any]:
    """Methods that tell the replacements that they are wanted."""

    def marked(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(own, name))
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            made = _making_sample(members.get(name) or getattr(own, name), self, *arguments, **keywords)
            # An iterator that can save its place must stay what it is.
            is_stream = name == "__iter__" and made is not self and not hasattr(made, "state_dict")
            return _marked_stream(made) if is_stream else made

        return method

    return {"marks_samples": True, **{name: marked(name) for name in sample_methods_of(own)}}


def _making_sample(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    before = MAKING_SAMPLE.set(True)
    try:
        with READERS[0].in_place() if READERS else contextlib.nullcontext():
            return call(*arguments, **keywords)
    finally:
        MAKING_SAMPLE.reset(before)


def _marked_stream(stream: Iterator[Any]) -> Iterator[Any]:
    end = object()
    while (sample := _making_sample(next, stream, end)) is not end:
        yield sample


def _applied_again_in_copies(own: Any) -> dict[str, Any]:
    """A spawned worker gets the originals, and has globals of its own, so it changes them itself."""

    def __setstate__(self: Any, state: Any) -> None:
        set_class(self, own)
        if hasattr(own, "__setstate__"):
            self.__setstate__(state)
        else:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            vars(self).update(attributes or {})
            for name, value in slots.items():
                setattr(self, name, value)
        apply_to(self)

    return {"__setstate__": __setstate__}


def _blank_root(make: Callable[..., Any], *arguments: Any) -> Any:
    blank = make(*arguments)
    _change_class(blank, _applied_again_in_copies(blank.__class__))
    return blank


def _whole_root(make: Callable[..., Any], *arguments: Any) -> Any:
    return apply_to(make(*arguments))
