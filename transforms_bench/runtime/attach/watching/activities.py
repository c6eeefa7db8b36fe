"""What a training thread is doing, read from its stack: getting a batch, running a model, or something else.

The stacks on which signs of training came are the step's paths. A call that is on one of them is no fetch, though it
may be a generator. Any other stack leaves those paths at some frame, and from there on it is a fetch if it is

- the `for` around the step, asking for its next item;
- a call of an iterator's method, of `next`, or of a function with a name such as `get_batch`; or
- a wait for another thread or process.

Whatever torch calls, apart from its DataLoader, is the model's work. Loops and calls are read from the bytecode, so no
source is needed.
"""

from __future__ import annotations

import enum
import functools
import inspect
import os
import re
import weakref
from collections.abc import Hashable
from types import CodeType
from typing import NamedTuple

import torch

from ...user_files.imports import is_ours, is_standard, is_users
from ...user_files.lines import describe_line
from ..signs import HOOKS_FILE
from .bytecode import Bytecode, Instruction, read_bytecode
from .frames import FramePosition

_ITERATOR_METHODS = ("__next__", "__iter__")
_FETCH_NAME = re.compile(r"next|_*(get|next|load|fetch|sample|read)_(\w+_)?(mini)?batch(es)?")
_WAITING_MODULES = re.compile(r"[/\\]((queue|threading)\.py$|(multiprocessing|concurrent)[/\\])")
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_MOST_PATHS = 64
_MOST_CACHED_STACKS = 4096


class Fetch(enum.Enum):
    """How a stack gets a batch."""

    NONE = enum.auto()
    SURE = enum.auto()
    # Scripts also wait for a checkpoint or a logger, so this one counts only if it comes in most steps.
    IF_REGULAR = enum.auto()


class _Owner(enum.Enum):
    """Whose code a frame runs."""

    # The user's, or that of any library but torch.
    SCRIPT = enum.auto()
    DATA_LOADER = enum.auto()
    MODEL = enum.auto()
    TORCH = enum.auto()
    # The standard library's, a decorator's, or ours.
    PLUMBING = enum.auto()


_PARTS_OF_TORCH = {
    "utils/data/": _Owner.DATA_LOADER,
    "nn/": _Owner.MODEL,
    # Decorators stand around the script's own functions, and say nothing of what those do.
    **dict.fromkeys(("utils/_contextlib", "autograd/grad_mode", "amp/", "_dynamo/eval_frame"), _Owner.PLUMBING),
}


class Function:
    """A code object, which this does not keep alive."""

    def __init__(self, code: CodeType) -> None:
        _functions[id(code)] = self
        self._code = weakref.ref(code, functools.partial(_functions.pop, id(code)))
        self.name = code.co_name
        self.title = re.sub(r"\.<\w+>", "", getattr(code, "co_qualname", code.co_name))
        self.file = code.co_filename
        self.waits_for_others = is_standard(self.file) and bool(_WAITING_MODULES.search(self.file))
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.owner = _owner_of(self.file)

    @functools.cached_property
    def bytecode(self) -> Bytecode:
        return read_bytecode(self._code())

    def instruction_at(self, offset: int) -> Instruction:
        return self.bytecode.kinds[self.bytecode.index_of(offset)]

    def line_at(self, offset: int) -> str:
        return describe_line(self.file, self.bytecode.lines[self.bytecode.index_of(offset)])


# A function, and the offset of the instruction at which it stands.
Site = tuple[Function, int]
# The outermost frame first.
Stack = tuple[Site, ...]
_functions: dict[int, Function] = {}


def read_stack(positions: list[FramePosition]) -> Stack:
    return tuple((_functions.get(id(code)) or Function(code), offset) for code, offset in reversed(positions))


def _owner_of(file: str) -> _Owner:
    if file.startswith(_TORCH_FOLDER):
        within = file[len(_TORCH_FOLDER) :].replace(os.sep, "/")
        return next((owner for start, owner in _PARTS_OF_TORCH.items() if within.startswith(start)), _Owner.TORCH)
    return _Owner.PLUMBING if is_ours(file) or is_standard(file) or file == HOOKS_FILE else _Owner.SCRIPT


class Activity(NamedTuple):
    """What one stack shows."""

    fetch: Fetch = Fetch.NONE
    # Of a fetch: the innermost frame of it that the user will know.
    site: Site | None = None
    # The call or loop by which the stack leaves the step's paths. None in the header of a `for` around the step.
    branch: Hashable = None
    is_in_training_loop: bool = False
    # A loop that has no step in it, and whether that is a `for` which waits for an iterator.
    is_in_other_loop: bool = False
    feeds_other_loop: bool = False
    runs_model: bool = False


class StepPaths:
    """The stacks on which one thread has given signs of training, against which its other stacks are read."""

    def __init__(self) -> None:
        self._paths: set[Stack] = set()
        self._activities: dict[Stack, Activity] = {}

    def add(self, path: Stack) -> bool:
        """Whether it is new."""
        if path in self._paths or len(self._paths) >= _MOST_PATHS:
            return False
        self._paths.add(path)
        self._activities.clear()
        return True

    def activity_of(self, stack: Stack) -> Activity:
        if stack not in self._activities:
            if len(self._activities) >= _MOST_CACHED_STACKS:
                self._activities.clear()
            self._activities[stack] = self._read(stack)
        return self._activities[stack]

    def _read(self, stack: Stack) -> Activity:
        depths = {path: _shared_depth(stack, path) for path in self._paths}
        depth = max(depths.values(), default=0)
        if depth >= len(stack) or stack[depth][0].owner in (_Owner.TORCH, _Owner.MODEL):
            return Activity()
        function, offset = stack[depth]
        nearest = [path for path, shared in depths.items() if shared == depth < len(path)]
        steps = [path[depth][1] for path in nearest if path[depth][0] is function]
        loops = [loop for loop in function.bytecode.loops if offset in loop]
        around_step = [loop for loop in loops if any(step in loop for step in steps)]
        others = [loop for loop in loops if loop not in around_step]
        if around_step and not others and function.instruction_at(offset) == Instruction.FOR:
            return Activity(Fetch.SURE, _known_site(stack[depth:]), is_in_training_loop=True)
        # A loop further out counts only if the step has none nearer to it. That one may go over seeds or folds.
        has_nearer_loop = any(map(_is_in_loop, (site for path in nearest for site in path[depth:])))
        is_in_training_loop = bool(around_step) or (any(map(_is_in_loop, stack[:depth])) and not has_nearer_loop)
        branch = function, others[0] if others else function.bytecode.index_of(offset)
        return _read_calls(stack[depth:], Activity(Fetch.NONE, None, branch, is_in_training_loop, bool(others)))


def _read_calls(calls: Stack, activity: Activity) -> Activity:
    """`calls` begin at the frame that leaves the step's paths."""
    for index, (caller, offset) in enumerate(calls):
        callee = calls[index + 1][0] if index + 1 < len(calls) else None
        if index and _is_in_loop(calls[index]):
            activity = activity._replace(is_in_other_loop=True)
        if callee and callee.owner in (_Owner.TORCH, _Owner.MODEL):
            return activity._replace(runs_model=callee.owner == _Owner.MODEL)
        if caller.owner != _Owner.SCRIPT:
            continue
        instruction = caller.instruction_at(offset)
        fetch = _fetch_in_call(instruction, callee, activity.is_in_training_loop)
        if instruction == Instruction.FOR and callee:
            activity = activity._replace(feeds_other_loop=True)
        if fetch != Fetch.NONE:
            return activity._replace(fetch=fetch, site=_known_site(calls[index:]))
    return activity


def _fetch_in_call(instruction: Instruction, callee: Function | None, is_in_training_loop: bool) -> Fetch:
    if instruction == Instruction.NEXT and (callee is None or callee.is_generator):
        return Fetch.SURE
    if callee and (callee.name in _ITERATOR_METHODS or _FETCH_NAME.fullmatch(callee.name)):
        return Fetch.SURE
    if callee and callee.owner == _Owner.DATA_LOADER:
        return Fetch.SURE
    is_waiting = callee is not None and callee.waits_for_others
    if (callee.name == "get" and is_waiting) if callee else instruction == Instruction.GET:
        return Fetch.SURE if is_in_training_loop else Fetch.IF_REGULAR
    return Fetch.IF_REGULAR if is_waiting else Fetch.NONE


def _shared_depth(one: Stack, other: Stack) -> int:
    differing = (depth for depth, (site, other_site) in enumerate(zip(one, other)) if site != other_site)
    return next(differing, min(len(one), len(other)))


def _is_in_loop(site: Site) -> bool:
    function, offset = site
    return function.owner == _Owner.SCRIPT and any(offset in loop for loop in function.bytecode.loops)


def _known_site(calls: Stack) -> Site | None:
    """The user's innermost frame within the fetch, or else a library's, or else the one that asks."""
    if any(function.owner == _Owner.DATA_LOADER and function.name == "__del__" for function, _ in calls):
        return None  # A DataLoader ends the workers of an epoch that was left.
    inside = [site for site in calls[1:] if site[0].owner == _Owner.SCRIPT]
    own = [site for site in inside if is_users(site[0].file)]
    return (own or inside or calls[:1])[-1]
