"""Which random generators a worker draws from, and the state in which it found them. No generator moves by this."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .....model.watching import GeneratorUse, WorkerTrace
from ....timing.random_states import GLOBAL_GENERATORS, TWISTER, generators_of, is_generator, numpy_state, state_of
from ....tree import paths
from ....tree.libraries import step_name
from ....tree.nodes import QUICK_WALK_OBJECTS, Tree
from ....user_files.lines import line_naming

# After the first batch, in which a Dataset may set itself up, so many samples show whether a generator is in use.
_SAMPLES = 8
# How far a Mersenne Twister is followed, to see whether a state comes after another.
_CHUNK_WORDS = 2**16
_MOST_CHUNKS = 64


class _State(NamedTuple):
    """A generator at one moment."""

    digest: int
    # What seeding changes and drawing does not, where the generator has such a thing.
    stream: Any = None
    # Else NumPy's form of a Mersenne Twister's state.
    twister: dict[str, Any] | None = None


class _Found(NamedTuple):
    """A generator, with what a report says of it. Its digest is filled in later."""

    generator: Any
    draws: GeneratorUse


class GeneratorCheck:
    """Adds to a trace the generators that go on from where the worker found them."""

    def __init__(self, trace: WorkerTrace, dataset: Any, collate_fn: Any, is_stream: bool) -> None:
        self._trace = trace
        self._found = _find_generators(dataset, collate_fn, is_stream)
        self._at_start = self._read_states()
        self._after_first_batch: list[_State] = []
        self._samples = 0

    def look(self, batches: int, samples: int) -> bool:
        if batches == 1:
            self._after_first_batch = self._read_states()
            return False
        self._samples += samples
        if not self._found or self._samples < _SAMPLES:
            return False
        for found, start, between, now in zip(
            self._found, self._at_start, self._after_first_batch, self._read_states()
        ):
            if now.digest != between.digest and _follows(now, start):
                self._trace.draws.append(replace(found.draws, digest=start.digest))
        self._found = []
        return True

    def _read_states(self) -> list[_State]:
        return [_state_of(found.generator) for found in self._found]


def _find_generators(dataset: Any, collate_fn: Any, is_stream: bool) -> list[_Found]:
    """The workers of a stream may rightly shuffle alike, and then share it out. So there, only its steps count."""
    of_dataset = Tree(dataset, QUICK_WALK_OBJECTS)
    of_collate = Tree(collate_fn, QUICK_WALK_OBJECTS)
    found = list(_held_by([node.target for node in of_dataset.descendants()]))
    found += _anywhere_in(of_collate)
    if not is_stream:
        found = [_Found(one, GeneratorUse(name, 0, is_global=True)) for name, one in GLOBAL_GENERATORS.items()] + found
        found += _anywhere_in(of_dataset)
    of_dataset.release()
    of_collate.release()
    first_of_each: dict[int, _Found] = {}
    for one in found:
        first_of_each.setdefault(id(one.generator), one)
    return list(first_of_each.values())


def _anywhere_in(tree: Tree) -> Iterator[_Found]:
    yield from _held_by(tree.objects)
    for function, key in tree.globals:
        if is_generator(value := paths.read(function, key)):
            yield _Found(
                value, GeneratorUse(f"{key.name} in {function.__qualname__}", 0, line_naming(key.name, function))
            )
    for value in filter(is_generator, tree.objects):
        yield _Found(value, GeneratorUse("a generator in a list or a closure", 0))


def _held_by(holders: list[Any]) -> Iterator[_Found]:
    for holder in holders:
        for name, value in generators_of(holder):
            line = line_naming(f".{name}", type(holder).__init__)
            package = type(holder).__module__.partition(".")[0]
            yield _Found(value, GeneratorUse(f"{step_name(holder)}.{name}", 0, line, package=package))


def _state_of(generator: Any) -> _State:
    digest = state_of(generator).digest
    if isinstance(generator, torch.Generator):
        return _State(digest, stream=generator.initial_seed())
    state = numpy_state(generator)
    if state["bit_generator"] == TWISTER:
        return _State(digest, twister=state)
    # PCG64 has an increment, and Philox a key.
    return _State(digest, stream=repr([state["state"].get(name) for name in ("inc", "key")]))


def _follows(later: _State, earlier: _State) -> bool:
    """False where it was seeded in between, as a Dataset does that draws by each sample's index."""
    if later.twister is None or earlier.twister is None:
        return bool(later.stream == earlier.stream)
    first, second = _twister_at(later.twister).random_raw(2)
    twister = _twister_at(earlier.twister)
    for _ in range(_MOST_CHUNKS):
        words = twister.random_raw(_CHUNK_WORDS)
        if np.any((words[:-1] == first) & (words[1:] == second)):
            return True
    return False


def _twister_at(state: dict[str, Any]) -> Any:
    twister: Any = np.random.MT19937(0)
    twister.state = {"bit_generator": TWISTER, "state": state["state"]}
    return twister
