"""Finding the user's lines, and the library calls under them, that take the time outside the steps."""

from __future__ import annotations

import collections
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from ...model.interfaces import LineCosts
from ..user_files.imports import is_installed, is_ours, is_users
from ..user_files.lines import describe_line

# Tracing slows plain Python down many times, so it ends after so many calls and lines.
MOST_EVENTS = 1_000_000
_MOST_LINES = 32


class _Place(NamedTuple):
    """A line of the user's with the library call that it is in. Where there is no such line, the innermost call."""

    file: str = ""
    number: int = 0
    call: str = ""


class LineTimes:
    """Within its block, all time is charged to a place and to the stage that is running.

    It sees nothing where a debugger or a coverage tool traces the thread already.
    """

    def __init__(self, clock: Callable[[], int] = time.perf_counter_ns, most_events: int = MOST_EVENTS) -> None:
        self._clock = clock
        self._most_events = most_events
        self._times_ns: collections.Counter[tuple[str, _Place]] = collections.Counter()
        self._events_by_place: collections.Counter[tuple[str, _Place]] = collections.Counter()
        # Of the traced frames, the innermost last.
        self._places = [_Place()]
        self._stage: str | None = None
        self._charged_until = 0
        self._is_tracing = False
        self.events = 0

    def __enter__(self) -> LineTimes:
        self._places = [_Place()]
        self._is_tracing = sys.gettrace() is None and self.events <= self._most_events
        if self._is_tracing:
            sys.settrace(self._on_call)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_tracing:
            sys.settrace(None)
        self.switch(None)

    def switch(self, stage: str | None) -> None:
        """None is for a step, which is not looked into."""
        self._charge()
        self._stage = stage

    def costs(self, stage: str, samples: float) -> LineCosts:
        """For one of so many samples. A trace that was ended early gives none, since it may lack the slowest line."""
        by_line: dict[_Place, list[_Place]] = {}
        for own_stage, place in self._times_ns if self.events <= self._most_events else ():
            if own_stage == stage and place != _Place():
                by_line.setdefault(place._replace(call="") if place.file else place, []).append(place)
        costs = {}
        for line, places in by_line.items():
            time_ns = sum(self._times_ns[stage, place] for place in places)
            events = sum(self._events_by_place[stage, place] for place in places)
            call = next((place.call for place in places if 2 * self._times_ns[stage, place] > time_ns), "")
            text = describe_line(line.file, line.number) + f" (in {call})" * bool(call) if line.file else line.call
            costs[text] = time_ns / samples, events / samples
        return dict(sorted(costs.items(), key=lambda item: -item[1][0])[:_MOST_LINES])

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._stage is None or not self._goes_on():
            return None
        self._charge()
        code, outer = frame.f_code, self._places[-1]
        if is_users(code.co_filename):
            self._places.append(_Place(code.co_filename, frame.f_lineno))
        elif not (outer.file and outer.call) and is_installed(code.co_filename) and not is_ours(code.co_filename):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
            self._places.append(outer._replace(call=f"{package}.{name}"))
            frame.f_trace_lines = False
        else:
            return None
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        if not self._goes_on():
            return None
        self._charge()
        if event == "line":
            self._places[-1] = _Place(frame.f_code.co_filename, frame.f_lineno)
        elif event == "return" and len(self._places) > 1:
            self._places.pop()
        return self._on_line

    def _goes_on(self) -> bool:
        self.events += 1
        if self.events > self._most_events:
            sys.settrace(None)
        return self.events <= self._most_events

    def _charge(self) -> None:
        now = self._clock()
        if self._stage:
            self._times_ns[self._stage, self._places[-1]] += now - self._charged_until
            self._events_by_place[self._stage, self._places[-1]] += 1
        self._charged_until = now
