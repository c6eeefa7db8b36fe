"""Timing calls that the user's own code makes: the transforms inside a step or a Dataset, and reading and decoding.

A span is one such transform. The `Recorder` stands around each wrapped call while one sample is made. Pillow decodes
lazily, so time in a reader counts as loading wherever it falls. What is left of a sample is `other`, whose slow lines a
tracer can find.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FrameType
from typing import Any, NamedTuple

from ..model.messages import LineCosts, Timing
from ..model.names import NO_TRANSFORM, Span, distinct_names
from ..model.records import SampleRecord
from ..user_code import describe_line, has_users_lines, is_from_signal_handler, is_installed, is_ours
from .calls import CallLog, random_steps_in
from .libraries import is_sequence, is_sequence_class, library_of, step_name
from .outputs import is_undecoded
from .timer import Clock
from .tree import ATTRIBUTE, CalledStep, Key, KeyPath, Node, Tree, Wrappers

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
                self._load_wrappers.add_function(Node(holder), (Key(ATTRIBUTE, "loader"),))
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


# --- Timing what a user's Dataset does for one sample: its steps, its loading, and the rest.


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


# --- The calls that read and decode, and those that draw from a source of randomness whose state cannot be read.

# By module, and by any class in it. Those that a script has not imported, or that its release lacks, are passed over.
READERS = {
    "PIL.Image": "open",
    "numpy": "load",
    "numpy.lib.npyio:NpzFile": "__getitem__",
    "cv2": "imread imdecode",
    "cv2:VideoCapture": "__init__ open read grab retrieve set release",
    "torchvision.io": "read_file read_image decode_image decode_jpeg decode_png read_video",
    "torchvision.io:VideoReader": "__init__ __next__ seek",
    "torchvision.datasets.video_utils": "read_video",
    "torchcodec.decoders:VideoDecoder": "__init__ __getitem__ get_frame_at get_frames_at get_frames_in_range "
    "get_frame_played_at get_frames_played_at get_frames_played_in_range get_all_frames",
    "decord:VideoReader": "__init__ __getitem__ get_batch next seek seek_accurate skip_frames",
    "av": "open",
    "av.container:InputContainer": "decode demux seek close",
    "av:Packet": "decode",
    "av:VideoFrame": "to_ndarray to_image",
    "h5py:File": "__init__ close",
    "h5py:Group": "__getitem__",
    "h5py:Dataset": "__getitem__ __array__ read_direct",
    "nibabel": "load",
    "nibabel.arrayproxy:ArrayProxy": "__array__ __getitem__",
    "tifffile": "imread",
}
# After these, what a step draws does not follow from the state in which it found the generators. NumPy's unseeded
# generators get their seeds through `_urandom`.
ENTROPY = {
    "random": "_urandom seed setstate",
    "random:Random": "seed",
    "numpy.random": "seed set_state",
    "torch": "manual_seed set_rng_state",
    "os": "urandom",
    "cv2": "randn randu randShuffle",
}


def places_of(table: dict[str, str]) -> Iterator[tuple[Node, KeyPath]]:
    for where, names in table.items():
        module_name, _, class_name = where.partition(":")
        holder = sys.modules.get(module_name)
        if holder and class_name:
            holder = vars(holder).get(class_name)
        for name in names.split() if holder else ():
            if name in vars(holder):
                yield Node(holder), (Key(ATTRIBUTE, name),)


def pillow_decoders() -> Iterator[tuple[Node, KeyPath]]:
    """Some of its formats, such as WebP and TIFF, decode in a method of their own."""
    module = sys.modules.get("PIL.ImageFile")
    classes = [module.ImageFile] if module else []
    for kind in classes:
        classes += [subclass for subclass in kind.__subclasses__() if subclass not in classes]
        if "load" in vars(kind):
            yield Node(kind), (Key(ATTRIBUTE, "load"),)


# --- Finding the user's lines, and the library calls under them, that take the time outside the steps.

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
        if has_users_lines(code.co_filename):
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
