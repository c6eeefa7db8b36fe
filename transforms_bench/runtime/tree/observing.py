"""Finding the transforms that a sample really calls, however its code comes by them.

A profiler's hook sees each call of a library's transform. Only its class is kept, since the object may be made anew
for each sample.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from ..user_files.lines import is_from_signal_handler
from .libraries import CALL_METHODS, is_function, library_of, only_holds
from .nodes import QUICK_WALK_OBJECTS, Node, Tree

# The hook slows plain Python down, so it ends after so many calls and returns.
_MOST_EVENTS = 20_000
_METHODS = {*CALL_METHODS, "_wrapped_call_impl", "_call_impl"}


class CalledStep(NamedTuple):
    """A class of transform that was called, with those of the steps that it held."""

    kind: type
    children: tuple[CalledStep, ...]


def observe(fetch: Callable[[], Any], known: Tree, found: list[CalledStep]) -> Any:
    """Adds the outermost transforms that it calls outside any of `known`. A running profiler is left alone."""
    known_ids = {id(node.target) for node in known.descendants()}
    events = 0
    inside: FrameType | None = None

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        nonlocal events, inside
        events += 1
        code = frame.f_code
        if events > _MOST_EVENTS:
            sys.setprofile(None)
        elif inside is not None:
            inside = None if event == "return" and frame is inside else inside
        elif event == "call" and code.co_name in _METHODS and code.co_argcount:
            step = frame.f_locals.get(code.co_varnames[0])
            if id(step) in known_ids:
                inside = frame
            elif library_of(step) and not only_holds(step):
                inside = frame
                _add(step, found)

    if sys.getprofile() is not None:
        return fetch()
    sys.setprofile(on_event)
    try:
        return fetch()
    finally:
        sys.setprofile(None)


def _add(step: Any, found: list[CalledStep]) -> None:
    try:
        tree = Tree(step, QUICK_WALK_OBJECTS)
        called = _as_classes(tree)
        tree.release()
        if called not in found:
            found.append(called)
    except Exception as error:  # It would be raised in the user's code.
        if is_from_signal_handler(error):
            raise


def _as_classes(node: Node) -> CalledStep:
    children = [_as_classes(child) for child in node.children if not is_function(child.target)]
    return CalledStep(type(node.target), tuple(children))
