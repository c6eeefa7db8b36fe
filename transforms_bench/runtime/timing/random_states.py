"""Finding random generators and reading their states. No generator moves by this."""

from __future__ import annotations

import pickle
import random
import types
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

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
