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

import bisect
import ctypes
import dis
import enum
import functools
import gc
import inspect
import os
import re
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice, repeat, takewhile, tee
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import torch

from ..hook.interception import HOOKS_FILE
from ..user_code import describe_line, has_users_lines, is_ours, is_standard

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
    own = [site for site in inside if has_users_lines(site[0].file)]
    return (own or inside or calls[:1])[-1]


# --- Reading a function's loops, and the instructions that may ask for a batch, on Python 3.9 and later.


class Instruction(enum.Enum):
    """What an instruction may have to do with a fetch."""

    OTHER = enum.auto()
    FOR = enum.auto()
    # A call of `next`, or of a method `get` without arguments, which is a queue's.
    NEXT = enum.auto()
    GET = enum.auto()


@dataclass
class Bytecode:
    """The instructions and loops of one function."""

    offsets: list[int] = field(default_factory=list)
    kinds: list[Instruction] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    # As ranges of offsets, the outermost first. That of a `for` begins with the instruction that asks for an item.
    loops: list[range] = field(default_factory=list)

    def index_of(self, offset: int) -> int:
        """A frame may stand in the cache that follows its instruction."""
        return max(bisect.bisect_right(self.offsets, offset) - 1, 0)


def read_bytecode(code: CodeType | None) -> Bytecode:
    """None stands for a function that is gone."""
    if code is None:
        return Bytecode([0], [Instruction.OTHER], [0])
    instructions = list(dis.get_instructions(code))
    calls_of_next = _calls_of_next(instructions)
    line_starts = dict(dis.findlinestarts(code))
    bytecode = Bytecode()
    line = code.co_firstlineno
    # By each loop's first offset.
    loop_ends: dict[int, int] = {}
    start = None
    previous = None
    is_in_handlers = False
    for instruction in instructions:
        line = line_starts.get(instruction.offset) or line
        # Before Python 3.11, a frame stands at an instruction's prefix. In 3.11, a call may happen in its PRECALL.
        start = instruction.offset if start is None else start
        name = instruction.opname
        if name in ("EXTENDED_ARG", "PRECALL"):
            continue
        kind = Instruction.OTHER
        # From 3.12 on, exception handlers come last, and jump back without being loops.
        is_in_handlers |= name == "PUSH_EXC_INFO" and sys.version_info >= (3, 12)
        if name == "FOR_ITER":
            kind = Instruction.FOR
            loop_ends[start] = instruction.argval
        elif "JUMP" in name and instruction.argval <= instruction.offset and not is_in_handlers:
            loop_ends[instruction.argval] = max(loop_ends.get(instruction.argval, 0), instruction.offset + 2)
        elif instruction.offset in calls_of_next:
            kind = Instruction.NEXT
        elif name.startswith("CALL") and previous in (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get")):
            kind = Instruction.GET
        bytecode.offsets.append(start)
        bytecode.kinds.append(kind)
        bytecode.lines.append(line)
        start = None
        previous = name, instruction.argval
    bytecode.loops = [range(first, end) for first, end in sorted(loop_ends.items())]
    return bytecode


def _calls_of_next(instructions: list[dis.Instruction]) -> set[int]:
    """Their offsets. Such a call is the one that takes `next` off the stack of values again."""
    offsets = set()
    for index, load in enumerate(instructions):
        if load.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or load.argval != "next":
            continue
        depth = dis.stack_effect(load.opcode, load.arg)
        for later in instructions[index + 1 :]:
            depth += dis.stack_effect(later.opcode, later.arg, jump=False)
            if depth <= 1 and later.opname.startswith("CALL"):
                offsets.add(later.offset)
                break
            if depth <= 0:
                break
    return offsets


# --- Reading the frames of another thread, without that thread ever noticing.
#
# Python may hand the GIL over between any two of its instructions. The other thread would then move on, and leave us a
# stack that never was. Worse, a frame that we hold would keep its variables after it has returned: files would stay
# open, and tensors on the GPU. So each reading is one chain of iterators that are all written in C. It runs within a
# single call of list(), and is freed with its frames before that returns.
#
# Python 3.11 also collects garbage within such a call, where a finalizer may give the GIL up. It then reads frames that
# are gone and crashes, or deadlocks (CPython's issue 106883). So there, collecting is off meanwhile.

T = TypeVar("T")
# A code object, and the offset of the instruction at which a frame of it stands.
FramePosition = tuple[CodeType, int]
_METH_NOARGS = 4


class _MethodDef(ctypes.Structure):
    """Python's PyMethodDef, which is part of its stable ABI."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _make_code_reader() -> Callable[[Any], CodeType]:
    """PyFrame_GetCode as a built-in method. Reading f_code, or a call through ctypes, would run the audit hooks."""
    address = ctypes.cast(ctypes.pythonapi.PyFrame_GetCode, ctypes.c_void_p)
    definition = _MethodDef(b"get_code", address, _METH_NOARGS, None)
    # The method refers to it for as long as Python runs.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyDescr_NewMethod", ctypes.pythonapi))(FrameType, ctypes.addressof(definition))


_code_of = _make_code_reader()
# The script's own, while collecting is off.
_thresholds: list[tuple[int, ...]] = []


def can_read_frames() -> bool:
    """Without the GIL, frames change while they are read. Python 3.11.0 shows those that it is taking down."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)()) and sys.version_info[:3] != (3, 11, 0)


def own_positions() -> list[FramePosition]:
    """The innermost first."""
    return list(_positions(_with_callers([sys._getframe(1)])))


def positions_of(thread: int) -> list[FramePosition]:
    """The innermost first. Empty if the thread has ended."""
    return _at_once(lambda: _positions(_with_callers(map(dict.get, _snapshot(), [thread]))))


def innermost_positions() -> dict[int, FramePosition]:
    """By thread."""

    def of_each_thread() -> Iterator[tuple[int, FramePosition]]:
        for_threads, for_frames = tee(_snapshot())
        frames = chain.from_iterable(map(dict.values, for_frames))
        return zip(chain.from_iterable(for_threads), _positions(frames))

    return dict(_at_once(of_each_thread))


def _snapshot() -> Iterator[Any]:
    """It is taken only once it is asked for."""
    return islice(iter(sys._current_frames, None), 1)


def _with_callers(frame: Iterable[Any]) -> Iterator[Any]:
    return takewhile(bool, accumulate(chain(frame, repeat("f_back")), getattr))


def _positions(frames: Iterator[Any]) -> Iterator[FramePosition]:
    for_codes, for_offsets = tee(frames)
    return zip(map(_code_of, for_codes), map(attrgetter("f_lasti"), for_offsets))


def _at_once(make_chain: Callable[[], Iterator[T]]) -> list[T]:
    if sys.version_info[:2] != (3, 11):
        return list(make_chain())
    # Scripts switch the collector off and on far more often than they set this.
    _thresholds.append(gc.get_threshold())
    gc.set_threshold(0)
    try:
        return list(make_chain())
    finally:
        _collect_again()


def _collect_again() -> None:
    if _thresholds:
        gc.set_threshold(*_thresholds[0])
        _thresholds.pop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_collect_again)
