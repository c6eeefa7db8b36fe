"""Making the record of one sample, as the recorder tells of each step that begins and ends.

The generators are read at each of those moments, and whatever has moved since the last belongs to the innermost step
that is running. So each step has its own draws, apart from those of the steps inside it.
"""

from __future__ import annotations

import inspect
import pickle
import random
import re
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from ..model.records import ImageFacts, SampleRecord, StepCall
from ..user_code import defining_line, describe_line, has_users_lines
from .libraries import is_function, is_librarys_class, library_of, step_name
from .outputs import describe_image, images_in, is_undecoded
from .tree import ATTRIBUTE, ITEM, QUICK_WALK_OBJECTS, Node, Tree, held_at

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
            named = [held_at(function, key) for function, key in tree.globals]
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
        return [describe_image(image, self.record.is_inspected) for image in images_in(value)]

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
            call.inputs[place] = describe_image(image, self.record.is_inspected)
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
        if has_users_lines(frame.f_code.co_filename):
            return describe_line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return ""


# --- Finding random generators and reading their states. No generator moves by this.

TWISTER = "MT19937"
TWISTER_WORDS = 624
GLOBAL_GENERATORS = {
    "torch's global generator": torch.default_generator,
    "NumPy's global generator": np.random,
    "the generator of Python's random": random,
}
_KINDS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
# Where torch's state has the place of its next word.
_TORCH_POSITION = slice(16, 24)


class GeneratorState(NamedTuple):
    """A generator at one moment."""

    digest: int
    # Of a Mersenne Twister: how many words of its table it has used.
    position: int | None = None


def is_generator(value: Any) -> bool:
    if not isinstance(value, _KINDS) or isinstance(value, random.SystemRandom):
        return False
    return not isinstance(value, torch.Generator) or value.device.type == "cpu"


def generators_of(holder: Any) -> Iterator[tuple[str, Any]]:
    """Those in its attributes, with their names."""
    attributes = getattr(holder, "__dict__", None)
    for name, value in list(attributes.items()) if isinstance(attributes, dict) else []:
        if is_generator(value):
            yield name, value


def numpy_state(generator: Any) -> dict[str, Any]:
    """Of any but torch's, in NumPy's form."""
    if generator is random or isinstance(generator, random.Random):
        *key, position = generator.getstate()[1]
        return {"bit_generator": TWISTER, "state": {"key": np.array(key, np.uint32), "pos": position}}
    if isinstance(generator, (types.ModuleType, np.random.RandomState)):
        return dict(generator.get_state(legacy=False))
    return dict(generator.bit_generator.state)


def state_of(generator: Any) -> GeneratorState:
    if isinstance(generator, torch.Generator):
        data = generator.get_state().numpy().tobytes()
        return GeneratorState(zlib.crc32(data), int.from_bytes(data[_TORCH_POSITION], "little"))
    if generator is random or isinstance(generator, random.Random):
        words = generator.getstate()[1]
        return GeneratorState(hash(words) % 2**32, words[-1])
    state = numpy_state(generator)["state"]
    if "pos" in state:
        return GeneratorState(zlib.crc32(state["key"].tobytes(), state["pos"]), state["pos"])
    return GeneratorState(zlib.crc32(pickle.dumps(state)))


def words_between(before: GeneratorState, after: GeneratorState) -> int:
    """How much was drawn. Where that is not known, it is much."""
    if before == after:
        return 0
    if before.position is None or after.position is None:
        return TWISTER_WORDS
    return (after.position - before.position) % TWISTER_WORDS or TWISTER_WORDS


# --- The random steps that a Dataset holds for its samples. Here alone, a class's name says that it is random.

_RANDOM_NAME = re.compile(r"Rand|Augment$|AugmentWide|AugMix|Jitter|Elastic")
# Such steps are for the training loop to call.
_FOR_BATCHES = re.compile(r"gpu|cuda|device|batch|mix", re.IGNORECASE)
# Set to False, such an attribute turns the steps off on purpose.
_SWITCH = re.compile(r"aug|jitter|flip|rand", re.IGNORECASE)


def random_steps_in(dataset: Tree, collate_fn: Any, called_ids: set[int]) -> list[str]:
    """Those in the Dataset's own attributes that only its samples could run."""
    of_collate = Tree(collate_fn, QUICK_WALK_OBJECTS)
    has_steps = bool(of_collate.children)
    of_collate.release()
    if has_steps:
        return []
    nodes = [node for node in dataset.descendants() if _is_random(node) and _is_the_datasets_own(node, dataset)]
    # A stream may run them for many samples at once, and a Dataset in its own threads.
    if any(id(node.target) in called_ids for node in nodes):
        return []
    return list(dict.fromkeys(step_name(node.target) for node in nodes))


def _is_random(node: Node) -> bool:
    """Kornia's steps are usually called on batches."""
    chance = getattr(node.target, "__dict__", {}).get("p")
    if node.children or package_of(node.target) in ("", "kornia", "torch") or chance == 0:
        return False
    return bool(_RANDOM_NAME.search(step_name(node.target))) or (isinstance(chance, float) and chance < 1)


def _is_the_datasets_own(node: Node, dataset: Tree) -> bool:
    """And not that of a trainer, a model or a configuration that it refers to."""
    while node.parent is not dataset and node.parent:
        node = node.parent
    holder = dataset.target
    for key in node.path:
        may_hold = hasattr(type(holder), "__getitem__") or hasattr(type(holder), "__iter__") or library_of(holder)
        if not may_hold or key.kind not in (ATTRIBUTE, ITEM) or _FOR_BATCHES.search(str(key.name)):
            return False
        if any(value is False and _SWITCH.search(name) for name, value in getattr(holder, "__dict__", {}).items()):
            return False
        holder = held_at(holder, key)
    return True
