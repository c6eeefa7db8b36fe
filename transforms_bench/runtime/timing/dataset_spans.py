"""Timing what a user's Dataset does for one sample: its steps, its loading, and the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...model.ids import NO_TRANSFORM
from ...model.interfaces import Timing
from ..tree.nodes import Tree
from .line_times import LineTimes
from .spans import AroundStep, LiveSpan, Recorder, spans_of_dataset
from .timer import Clock


class DatasetSpans:
    """The spans of one Dataset, whose own code calls them."""

    def __init__(self, tree: Tree, recorder: Recorder, clock: Clock) -> None:
        self._recorder = recorder
        self._clock = clock
        self.tree = tree
        self.root = LiveSpan("", [self.tree], spans_of_dataset(self.tree))
        self.steps = self.root.children or [LiveSpan(NO_TRANSFORM, [])]
        self._inner = [inner for step in self.steps for inner in step.descendants()]

    def wrap_calls(self) -> None:
        """Until the recorder is closed."""
        self._recorder.wrap_spans(self.root)
        self._recorder.wrap_readers(self.tree)

    def time_own_lines(self, fetch: Callable[[], Any]) -> tuple[LineTimes, Any]:
        """What each of the user's lines takes outside the steps and loading, and the output."""
        recorder = self._recorder

        def clock_of_other() -> int:
            return self._clock() - recorder.load_ns - sum(recorder.times_ns.get(step, 0) for step in self.steps)

        with LineTimes(clock_of_other, lambda: recorder.is_directly_in(self.root)) as lines:
            _, output = self.time(fetch)
        return lines, output

    def time(self, fetch: Callable[[], Any], around: AroundStep | None = None) -> tuple[Timing, Any]:
        recorder = self._recorder
        recorder.begin()
        start = self._clock()
        output = recorder.within(self.root, fetch, around=around)
        whole_ns = self._clock() - start
        steps_ns = [recorder.times_ns.get(step, 0) for step in self.steps]
        timing = Timing(
            steps_ns,
            inner_ns=[recorder.times_ns.get(span) for span in self._inner],
            load_ns=recorder.load_ns,
            other_ns=max(whole_ns - sum(steps_ns) - recorder.load_ns, 0),
        )
        return timing, output
