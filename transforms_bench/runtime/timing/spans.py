"""Timing calls that the user's own code makes: the transforms inside a step or a Dataset, and reading and decoding."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from ...model.ids import Span, distinct_names
from ..tree import paths
from ..tree.libraries import is_sequence, library_of, step_name
from ..tree.nodes import Node, Tree
from ..tree.wrapping import Wrappers
from .timer import Clock

# It stands around each step, and gets the step's index, its call and that call's arguments.
AroundStep = Callable[..., Any]

# The usual readers and decoders: each one's module, and the attributes that lead to it.
_READERS = [
    ("PIL.Image", "open"),
    ("numpy", "load"),
    ("cv2", "imread"),
    ("cv2", "imdecode"),
    *(("torchvision.io", name) for name in ("read_file", "read_image", "decode_image", "decode_jpeg", "decode_png")),
]
# The second is that of a file which `tune` has written.
_DECODING_METHODS = ("load", "_as_new_image")


@dataclass(eq=False)
class LiveSpan:
    """A span with the nodes whose calls it times. They are several where its parent holds one object twice."""

    name: str
    nodes: list[Node]
    children: list[LiveSpan] = field(default_factory=list)
    # Its name without the number that tells two of a kind apart.
    transform: str | None = None

    def __post_init__(self) -> None:
        self.child_by_target = {id(child.target): child for child in self.children}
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


def spans_of_dataset(dataset: Node) -> list[LiveSpan]:
    """A Compose at the top is opened into its steps."""
    steps: list[Node] = []
    for node in dataset.children:
        steps += node.children if is_sequence(node.target) else [node]
    return _as_spans(steps)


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
    transforms = [step_name(same[0].target) for same in by_target.values()]
    return [
        LiveSpan(name, same, spans_inside(same[0]), transform)
        for name, transform, same in zip(distinct_names(transforms), transforms, by_target.values())
    ]


def _image_file_classes() -> list[type]:
    """Some of Pillow's formats, such as WebP and TIFF, decode in a method of their own."""
    module = sys.modules.get("PIL.ImageFile")
    classes = [module.ImageFile] if module else []
    for kind in classes:
        classes += [subclass for subclass in kind.__subclasses__() if subclass not in classes]
    return classes


class Recorder:
    """Records the time of each span, and of loading, while one sample is made."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._span_wrappers = Wrappers(self._time_span)
        self._load_wrappers = Wrappers(self._time_load)
        # The span that is running, and the thread that it runs in. Calls from other threads are not timed.
        self._current: LiveSpan | None = None
        self._thread = 0
        self._is_loading = False
        self._synchronize: Callable[[], None] | None = None
        self._around_steps: dict[LiveSpan, Callable[..., Any]] = {}
        # Of the last recording. A span that did not run has no time.
        self.times_ns: dict[LiveSpan, int] = {}
        self.load_ns = 0
        # What the last reader was given, if that was a file's name.
        self.loaded_file: str | None = None
        self.failed_in: str | None = None

    def close(self) -> None:
        """Leaves the user's objects as they were."""
        self._load_wrappers.close()
        self._span_wrappers.close()
        self.times_ns = {}

    def wrap_spans(self, root: LiveSpan) -> None:
        for span in root.descendants():
            for node in span.nodes:
                self._span_wrappers.add(node)

    def wrap_readers(self, tree: Tree) -> None:
        """The usual ones, also under the names that the user's code has imported them by, and a Dataset's `loader`.

        It comes after `wrap_spans`, whose functions it also wraps under the user's names for them.
        """
        for module_name, *attributes in _READERS:
            module = sys.modules.get(module_name)
            if module and attributes[0] in vars(module):
                path = tuple(paths.Key(paths.ATTRIBUTE, name) for name in attributes)
                self._load_wrappers.add_function(Node(module), path)
        for kind in _image_file_classes():
            for name in vars(kind).keys() & _DECODING_METHODS:
                self._load_wrappers.add_function(Node(kind), (paths.Key(paths.ATTRIBUTE, name),))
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
        self._current = span
        if around:
            self._around_steps = {child: functools.partial(around, n) for n, child in enumerate(span.children)}
        try:
            return call(*inputs)
        finally:
            self._current = None
            self._around_steps = {}

    def is_directly_in(self, span: LiveSpan) -> bool:
        """In none of its children, and not loading."""
        return self._current is span and not self._is_loading

    def load(self, reader: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a reader of our own, and counts its time as loading."""
        return self._time_load(reader, reader, arguments, {})

    def _time_load(self, _: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._current is None or self._is_loading or threading.get_ident() != self._thread:
            return call(*arguments, **keywords)
        if arguments and isinstance(arguments[0], (str, PurePath)):
            self.loaded_file = str(arguments[0])
        self._is_loading = True
        start = self._clock()
        try:
            return call(*arguments, **keywords)
        finally:
            self._is_loading = False
            self.load_ns += self._clock() - start

    def _time_span(
        self, target: Any, call: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        parent = self._current
        span = parent.child_by_target.get(id(target)) if parent else None
        if span is None or self._is_loading or threading.get_ident() != self._thread:
            return call(*arguments, **keywords)
        if span in self._around_steps:
            call = functools.partial(self._around_steps[span], call)
        self._current = span
        if self._synchronize:
            self._synchronize()
        # Pillow decodes lazily, so loading can happen inside a step. It is taken out of every span around it.
        start = self._clock() - self.load_ns
        try:
            return call(*arguments, **keywords)
        except BaseException:
            self.failed_in = span.name
            raise
        finally:
            if self._synchronize:
                self._synchronize()
            spent_ns = self._clock() - self.load_ns - start
            self._current = parent
            if not (span.was_skipped and span.was_skipped(target)):
                self.times_ns[span] = self.times_ns.get(span, 0) + spent_ns
