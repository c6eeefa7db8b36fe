"""Timing what a user's Dataset does for one sample: its steps, its loading, and the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...model.calls import SampleRecord
from ...model.ids import NO_TRANSFORM
from ...model.interfaces import Timing
from ..tree.nodes import Tree
from ..tree.observing import CalledStep
from .line_times import LineTimes
from .spans import AroundStep, LiveSpan, Recorder, spans_of_dataset
from .unused_steps import random_steps_in


class DatasetSpans:
    """The spans of one Dataset, whose own code calls them. `called` are those that it was seen to call beside."""

    def __init__(self, tree: Tree, recorder: Recorder, called: Sequence[CalledStep] = ()) -> None:
        self._recorder = recorder
        self.tree = tree
        self.root = LiveSpan("", [self.tree], spans_of_dataset(self.tree, called))
        self.steps = self.root.children or [LiveSpan(NO_TRANSFORM, [])]
        self._inner = [inner for step in self.steps for inner in step.descendants()]

    def wrap_calls(self) -> None:
        """Until the recorder is closed."""
        self._recorder.wrap_spans(self.root)
        self._recorder.wrap_readers(self.tree)

    def time_lines(self, fetch: Callable[[], Any], lines: LineTimes) -> Any:
        """Adds what each line takes outside the steps, and gives the output."""
        with self._recorder.tracing(lines):
            return self.time(fetch)[1]

    def time(self, fetch: Callable[[], Any], around: AroundStep | None = None) -> tuple[Timing, Any]:
        recorder = self._recorder
        recorder.begin()
        start = recorder.now()
        output = recorder.within(self.root, fetch, around=around)
        whole_ns = recorder.now() - start
        steps_ns = [recorder.times_ns.get(step, 0) for step in self.steps]
        timing = Timing(
            steps_ns,
            inner_ns=[recorder.times_ns.get(span) for span in self._inner],
            load_ns=recorder.load_ns,
            other_ns=max(whole_ns - sum(steps_ns) - recorder.load_ns, 0),
        )
        return timing, output

    def add_unused_steps(self, record: SampleRecord, collate_fn: Any) -> None:
        if not record.drew:
            record.unused_steps = random_steps_in(self.tree, collate_fn, self._recorder.called_ids)
