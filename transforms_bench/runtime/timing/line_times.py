"""Finding the line of the user's own code on which a call spends most of its time."""

from __future__ import annotations

import collections
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...model.interfaces import LineCosts
from ..user_files.imports import is_users
from ..user_files.lines import describe_line

# Tracing slows plain Python down many times, so it ends after so many calls and lines.
MOST_EVENTS_IN_TRAINING = 50_000
MOST_EVENTS_APART = 1_000_000


class LineTimes:
    """Within its block, each of the user's lines is charged with the libraries' code that it calls.

    It sees nothing where a debugger or a coverage tool traces the thread already.
    """

    def __init__(
        self,
        clock: Callable[[], int] = time.perf_counter_ns,
        counts: Callable[[], bool] = lambda: True,
        most_events: int = MOST_EVENTS_APART,
    ) -> None:
        """A call that begins where `counts` says no is not looked into."""
        self._clock = clock
        self._counts = counts
        self._most_events = most_events
        self._times_ns: collections.Counter[tuple[str, int]] = collections.Counter()
        self._events_by_line: collections.Counter[tuple[str, int]] = collections.Counter()
        # The running line of each of the user's frames, the innermost last.
        self._lines: list[tuple[str, int]] = []
        self._charged_until = 0
        self._is_tracing = False
        self._events = 0

    def __enter__(self) -> LineTimes:
        self._is_tracing = sys.gettrace() is None
        if self._is_tracing:
            sys.settrace(self._on_call)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_tracing:
            sys.settrace(None)

    def costs(self, samples: float) -> LineCosts:
        """For one of so many samples. A trace that was ended early gives none, since it may lack the slowest line."""
        if self._events > self._most_events:
            return {}
        return {
            describe_line(*line): (time_ns / samples, self._events_by_line[line] / samples)
            for line, time_ns in self._times_ns.items()
        }

    def take_slowest(self) -> str:
        """Since it was last asked. Empty if none of the user's lines ran."""
        slowest = self._times_ns.most_common(1)
        self._times_ns.clear()
        if self._events > self._most_events:
            self._lines.clear()
            sys.settrace(self._on_call)
        self._events = 0
        return describe_line(*slowest[0][0]) if slowest else ""

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self._goes_on() or not self._counts():
            return None
        self._charge()
        if not is_users(frame.f_code.co_filename):
            return None
        self._lines.append((frame.f_code.co_filename, frame.f_lineno))
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self._goes_on():
            return None
        self._charge()
        if event == "line":
            self._lines[-1:] = [(frame.f_code.co_filename, frame.f_lineno)]
        elif event == "return":
            del self._lines[-1:]
        return self._on_line

    def _goes_on(self) -> bool:
        self._events += 1
        if self._events > self._most_events:
            self._charge()
            sys.settrace(None)
        return self._events <= self._most_events

    def _charge(self) -> None:
        now = self._clock()
        if self._lines:
            self._times_ns[self._lines[-1]] += now - self._charged_until
            self._events_by_line[self._lines[-1]] += 1
        self._charged_until = now
