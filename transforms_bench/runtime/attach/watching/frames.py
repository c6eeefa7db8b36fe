"""Reading the frames of another thread, without that thread ever noticing.

Python may hand the GIL over between any two of its instructions. The other thread would then move on, and leave us a
stack that never was. Worse, a frame that we hold would keep its variables after it has returned: files would stay open,
and tensors on the GPU. So each reading is one chain of iterators that are all written in C. It runs within a single
call of list(), and is freed with its frames before that returns.

Python 3.11 also collects garbage within such a call, where a finalizer may give the GIL up. It then reads frames that
are gone and crashes, or deadlocks (CPython's issue 106883). So there, collecting is off meanwhile.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, islice, repeat, takewhile, tee
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, TypeVar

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
