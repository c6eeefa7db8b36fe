"""Making the record of one sample, as the recorder tells of each step that begins and ends.

The generators are read at each of those moments, and whatever has moved since the last belongs to the innermost step
that is running. So each step has its own draws, apart from those of the steps inside it.
"""

from __future__ import annotations

import inspect
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...model.calls import ImageFacts, SampleRecord, StepCall
from ..tree import paths
from ..tree.libraries import is_function, is_librarys_class, library_of, step_name
from ..tree.nodes import Tree
from ..user_files.imports import is_users
from ..user_files.lines import defining_line, describe_line
from .images import describe, images_in, is_undecoded
from .random_states import GLOBAL_GENERATORS, TWISTER_WORDS, generators_of, is_generator, state_of, words_between

_MOST_CALLS = 512
_MOST_GENERATORS = 32
# A coin takes at most so many words of a generator. With p=1 it decides nothing.
_COIN_WORDS = 2
# A sample's own frames lie below this function of ours.
_TOP_FUNCTION = "within"


@dataclass
class _Running:
    """A step, or the sample itself, while it runs."""

    call: StepCall | None
    idle_words: int = 0
    words: int = 0
    state: int = 0
    inner_ns: int = 0
    # Inputs whose values can be read only once the step has had them decoded.
    undecoded: list[tuple[int, Any]] = field(default_factory=list)

    @property
    def drew(self) -> bool:
        return self.words > self.idle_words


class CallLog:
    """`inspects` has it read the images' values too."""

    def __init__(self, trees: Iterable[Tree], inspects: bool) -> None:
        self.record = SampleRecord(is_inspected=inspects)
        self._generators: dict[int, Any] = {}
        self._states: dict[int, Any] = {}
        self._add_generators(GLOBAL_GENERATORS.values())
        for tree in trees:
            named = [paths.read(function, key) for function, key in tree.globals]
            self._add_generators(filter(is_generator, [*tree.objects, *named]))
        self._running = [_Running(None)]

    def _add_generators(self, generators: Iterable[Any]) -> None:
        for generator in generators:
            if id(generator) not in self._generators and len(self._generators) < _MOST_GENERATORS:
                self._generators[id(generator)] = generator
                self._states[id(generator)] = state_of(generator)

    def _note_draws(self) -> None:
        running = self._running[-1]
        is_first_draw = not running.words
        for key, generator in self._generators.items():
            before, now = self._states[key], state_of(generator)
            if words := words_between(before, now):
                self._states[key] = now
                running.words += words
                if is_first_draw:
                    running.state = zlib.crc32(before.digest.to_bytes(4, "little"), running.state)
        self.record.drew |= running.drew

    def note_entropy(self) -> None:
        """Something was drawn from a source whose state cannot be read."""
        self._running[-1].words += TWISTER_WORDS

    def _describe(self, value: Any) -> list[ImageFacts]:
        return [describe(image, self.record.is_inspected) for image in images_in(value)]

    def enter(self, step: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if len(self.record.calls) >= _MOST_CALLS:
            raise OverflowError
        self._note_draws()
        self._add_generators(generator for _, generator in generators_of(step))
        given = *arguments, *keywords.values()
        call = StepCall(step_name(step), package_of(step), _line_of(step), self.record.drew, self._describe(given))
        self.record.calls.append(call)
        if outer := self._running[-1].call:
            outer.has_inner_steps = True
        attributes = getattr(step, "__dict__", {})
        is_certain = any(
            type(attributes.get(name)) in (int, float) and attributes[name] in (0, 1) for name in ("p", "prob")
        )
        running = _Running(call, _COIN_WORDS if is_certain else 0)
        running.undecoded = [(place, image) for place, image in enumerate(images_in(given)) if is_undecoded(image)]
        self._running.append(running)

    def leave(self, output: Any, time_ns: int) -> None:
        self._note_draws()
        running = self._running.pop()
        call = running.call
        assert call
        call.outputs = self._describe(output)
        call.time_ns = max(time_ns - running.inner_ns, 0)
        call.random_state = running.state if running.drew else None
        # What looks like a needless coin may be a parameter, in a step that is not a library's.
        call.follows_draw |= bool(running.words and not running.drew and not call.package)
        for place, image in running.undecoded:
            call.inputs[place] = describe(image, self.record.is_inspected)
        self._running[-1].inner_ns += time_ns

    def note_loaded(self, value: Any) -> None:
        decoded = [image for image in images_in(value) if not is_undecoded(image)]
        if len(self.record.loaded) < _MOST_CALLS:
            self.record.loaded += self._describe(decoded)

    def finish(self, output: Any, time_ns: int, load_ns: int) -> SampleRecord:
        self._note_draws()
        self.record.outputs = self._describe(output)
        self.record.time_ns, self.record.load_ns = time_ns, load_ns
        return self.record


def package_of(step: Any) -> str:
    library = library_of(step)
    return library.modules[0].partition(".")[0] if library and not _defining_line(step) else ""


def _defining_line(step: Any) -> str:
    if is_function(step):
        return defining_line(inspect.unwrap(getattr(step, "func", step)))
    own = [kind for kind in type(step).__mro__ if not is_librarys_class(kind)]
    methods = [vars(kind).get(name) for kind in own for name in ("forward", "__call__", "transform", "apply")]
    return next(filter(None, (defining_line(inspect.unwrap(method)) for method in methods if method)), "")


def _line_of(step: Any) -> str:
    if line := _defining_line(step):
        return line
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == _TOP_FUNCTION and frame.f_globals.get("__package__") == __package__):
        # A file of tune's lies among the user's own, and stands between their line and the step.
        if is_users(frame.f_code.co_filename) and "is_faster_now" not in frame.f_globals:
            return describe_line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return ""
