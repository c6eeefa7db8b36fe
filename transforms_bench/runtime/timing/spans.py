"""Timing calls that the user's own code makes: the transforms inside a step or a Dataset, and reading and decoding."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ...model.calls import SampleRecord
from ...model.ids import Span, distinct_names
from ..tree import paths
from ..tree.libraries import is_sequence, is_sequence_class, library_of, step_name
from ..tree.nodes import Node, Tree
from ..tree.observing import CalledStep
from ..tree.wrapping import Wrappers
from ..user_files.lines import is_from_signal_handler
from .call_log import CallLog
from .images import is_undecoded
from .line_times import LineTimes
from .readers import ENTROPY, READERS, pillow_decoders, places_of
from .timer import Clock

# It stands around each step, and gets the step's index, its call and that call's arguments.
AroundStep = Callable[..., Any]


@dataclass(eq=False)
class LiveSpan:
    """A span with the nodes whose calls it times. They are several where its parent holds one object twice."""

    name: str
    nodes: list[Node]
    children: list[LiveSpan] = field(default_factory=list)
    # Its name without the number that tells two of a kind apart.
    transform: str | None = None
    # In place of nodes, where it stands for any object of this class.
    kind: type | None = None

    def __post_init__(self) -> None:
        # By the id of an object or by a class, the spans down to it. A container may run its steps' steps itself.
        self.routes: dict[Any, list[LiveSpan]] = {}
        for child in reversed(self.children):
            self.routes |= {key: [child, *route] for key, route in child.routes.items()}
        self.routes |= {child.kind or id(child.target): [child] for child in self.children}
        library = library_of(self.target)
        self.was_skipped = library.was_skipped if library else None

    @property
    def target(self) -> Any:
        return self.nodes[0].target if self.nodes else None

    def descendants(self) -> Iterator[LiveSpan]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def describe(self) -> Span:
        transform = None if self.transform == self.name else self.transform
        return Span(self.name, [child.describe() for child in self.children], transform)


def spans_of_dataset(dataset: Node, called: Sequence[CalledStep]) -> list[LiveSpan]:
    """A Compose at the top is opened into its steps."""
    steps: list[Node] = []
    for node in dataset.children:
        steps += node.children if is_sequence(node.target) else [node]
    others = [inner for step in called for inner in (step.children if is_sequence_class(step.kind) else [step])]
    return _numbered(_as_spans(steps) + _spans_of_classes(others))


def _spans_of_classes(steps: Sequence[CalledStep]) -> list[LiveSpan]:
    """Steps of one class count together."""
    children: dict[type, list[CalledStep]] = {}
    for step in steps:
        children.setdefault(step.kind, []).extend(step.children)
    return _numbered(
        [LiveSpan("", [], _spans_of_classes(some), kind.__name__, kind) for kind, some in children.items()]
    )


def _numbered(spans: list[LiveSpan]) -> list[LiveSpan]:
    for span, name in zip(spans, distinct_names(str(span.transform) for span in spans)):
        span.name = name
    return spans


def spans_inside(step: Node) -> list[LiveSpan]:
    """A wrapper of the user's around one Compose shows the steps of that."""
    holds_one = len({id(child.target) for child in step.children}) == 1
    if holds_one and is_sequence(step.children[0].target) and not library_of(step.target):
        return _as_spans(step.children[0].children)
    return _as_spans(step.children)


def _as_spans(nodes: list[Node]) -> list[LiveSpan]:
    by_target: dict[int, list[Node]] = {}
    for node in nodes:
        by_target.setdefault(id(node.target), []).append(node)
    return _numbered(
        [LiveSpan("", same, spans_inside(same[0]), step_name(same[0].target)) for same in by_target.values()]
    )


class Recorder:
    """Records the time of each span, and of loading, while one sample is made.

    On request it also tells a CallLog or a LineTimes of each. Its clock stands still while it keeps a log.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.off_clock_ns = 0
        self._log: CallLog | None = None
        self._lines: LineTimes | None = None
        self._root: LiveSpan | None = None
        self._span_wrappers = Wrappers(self._time_span)
        self._load_wrappers = Wrappers(self._time_load)
        # The span that is running, and the thread that it runs in. Calls from other threads are not timed.
        self._current: LiveSpan | None = None
        self._thread = 0
        self._is_loading = False
        self._synchronize: Callable[[], None] | None = None
        self._around_steps: dict[LiveSpan, Callable[..., Any]] = {}
        # Of all steps that have ever run, in any thread.
        self.called_ids: set[int] = set()
        # Of the last recording. A span that did not run has no time.
        self.times_ns: dict[LiveSpan, int] = {}
        self.load_ns = 0
        # What the last reader was given, if that was a file's name.
        self.loaded_file: str | None = None
        self.failed_in: str | None = None

    def now(self) -> int:
        return self._clock() - self.off_clock_ns

    def close(self) -> None:
        """Leaves the user's objects as they were."""
        self._load_wrappers.close()
        self._span_wrappers.close()
        self.times_ns = {}
        self._root = None

    def wrap_spans(self, root: LiveSpan) -> None:
        for span in root.descendants():
            for node in span.nodes:
                self._span_wrappers.add(node)
            if span.kind:
                self._span_wrappers.add_class(span.kind)

    def wrap_readers(self, tree: Tree) -> None:
        """The usual ones, also under the names that the user's code has imported them by, and a Dataset's `loader`.

        It comes after `wrap_spans`, whose functions it also wraps under the user's names for them.
        """
        for place in (*places_of(READERS), *pillow_decoders()):
            self._load_wrappers.add_function(*place)
        for holder in tree.objects:
            if callable(getattr(holder, "__dict__", {}).get("loader")):
                self._load_wrappers.add_function(Node(holder), (paths.Key(paths.ATTRIBUTE, "loader"),))
        self._load_wrappers.add_globals(tree)
        self._span_wrappers.add_globals(tree)

    def begin(self, synchronize: Callable[[], None] | None = None) -> None:
        """`synchronize` waits for a device, whose work would else count for whichever span waits next."""
        self._synchronize = synchronize
        self.times_ns = {}
        self.load_ns = 0
        self.loaded_file = None
        self.failed_in = None
        self._thread = threading.get_ident()

    def within(self, span: LiveSpan, call: Callable[..., Any], *inputs: Any, around: AroundStep | None = None) -> Any:
        """Records the span's descendants while `call` runs. `around` stands around each of its children."""
        self._current = self._root = span
        self._tell_stage()
        if around:
            self._around_steps = {child: functools.partial(around, n) for n, child in enumerate(span.children)}
        try:
            return call(*inputs)
        finally:
            self._current = None
            self._around_steps = {}

    @contextlib.contextmanager
    def tracing(self, lines: LineTimes) -> Iterator[None]:
        self._lines = lines
        try:
            with lines:
                yield
        finally:
            self._lines = None

    def _tell_stage(self) -> None:
        if self._lines:
            self._lines.switch("load" if self._is_loading else "other" if self._current is self._root else None)

    def recorded(
        self, trees: Sequence[Tree], inspects: bool, make: Callable[[], tuple[Any, Any]]
    ) -> tuple[Any, Any, SampleRecord | None]:
        """`make` gives the times and the output of one sample. The record is None where it could not be kept."""
        entropy = Wrappers(self._note_entropy)

        def open_log() -> None:
            self._log = CallLog(trees, inspects)
            for place in places_of(ENTROPY):
                entropy.add_function(*place)

        try:
            self._tell_log(open_log)
            start = self.now()
            timing, output = make()
            if self._log:
                self._tell_log(self._log.finish, output, self.now() - start, self.load_ns)
            return timing, output, self._log.record if self._log else None
        finally:
            self._log = None
            entropy.close()

    @property
    def is_logging(self) -> bool:
        return self._log is not None

    def _tell_log(self, method: Callable[..., Any], *arguments: Any) -> None:
        start = self._clock()
        is_loading, self._is_loading = self._is_loading, True  # Reading an image's values calls Pillow's `load`.
        try:
            method(*arguments)
        except Exception as error:  # Whatever a step returns must not cost the sample.
            self._log = None
            if is_from_signal_handler(error):
                raise
        finally:
            self._is_loading = is_loading
            self.off_clock_ns += self._clock() - start

    def _note_entropy(self, _: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any) -> Any:
        if self._log and self._current and threading.get_ident() == self._thread:
            self._log.note_entropy()
        return call(*arguments, **keywords)

    def step(self, span: LiveSpan, call: Callable[..., Any], *inputs: Any) -> Any:
        """Calls a step that no other code calls, so that a log has it."""
        return self._time_route([span], span.target, call, inputs, {})

    def load(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a reader of our own, and counts its time as loading."""
        return self._time_load(reader, reader, arguments, {})

    def _time_load(self, _: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._current is None or self._is_loading or threading.get_ident() != self._thread:
            return call(*arguments, **keywords)
        if arguments and isinstance(arguments[0], (str, PurePath)):
            self.loaded_file = str(arguments[0])
        decodes = self._log and arguments and is_undecoded(arguments[0])
        self._is_loading = True
        self._tell_stage()
        start = self._clock()
        try:
            result = call(*arguments, **keywords)
        finally:
            self._is_loading = False
            self.load_ns += self._clock() - start
            self._tell_stage()
        if self._log:
            self._tell_log(self._log.note_loaded, arguments[0] if decodes else result)
        # PyAV's compiled generators decode as they are iterated. One of Python's own is the user's.
        is_lazy = type(result).__name__ == "generator" and not inspect.isgenerator(result)
        return self._loading(result) if is_lazy else result

    def _loading(self, items: Iterator[Any]) -> Iterator[Any]:
        end = object()
        with contextlib.closing(items):  # type: ignore[type-var]
            while (item := self.load(next, items, end)) is not end:
                yield item

    def _time_span(
        self, target: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        self.called_ids.add(id(target))
        parent = self._current
        route = parent.routes.get(id(target)) or parent.routes.get(type(target)) if parent else None
        if route is None or self._is_loading or threading.get_ident() != self._thread:
            return call(*arguments, **keywords)
        if route[0] in self._around_steps:
            call = functools.partial(self._around_steps[route[0]], call)
        return self._time_route(route, target, call, arguments, keywords)

    def _time_route(
        self, route: list[LiveSpan], target: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: Any
    ) -> Any:
        parent, span = self._current, route[-1]
        if self._log:
            self._tell_log(self._log.enter, target, arguments, keywords)
        self._current = span
        self._tell_stage()
        if self._synchronize:
            self._synchronize()
        output = None
        # Pillow decodes lazily, so loading can happen inside a step. It is taken out of every span around it.
        start = self._clock() - self.off_clock_ns - self.load_ns
        try:
            output = call(*arguments, **keywords)
            return output
        except BaseException:
            self.failed_in = span.name
            raise
        finally:
            if self._synchronize:
                self._synchronize()
            spent_ns = self._clock() - self.off_clock_ns - self.load_ns - start
            self._current = parent
            self._tell_stage()
            if not (span.was_skipped and span.was_skipped(target)):
                for one in route:
                    self.times_ns[one] = self.times_ns.get(one, 0) + spent_ns
            if self._log:
                self._tell_log(self._log.leave, output, spent_ns)
