"""The random generators that a variant draws from, and putting the state of the process back after a measurement."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from ..timing.random_states import GLOBAL_GENERATORS, state_of
from ..tree.libraries import library_of, parts_of
from .settings import apply_settings, read_settings


class Generators:
    """The global random generators, and those that a pipeline's objects have of their own."""

    def __init__(self, objects: Iterable[Any] = (), device: str = "cpu") -> None:
        self._device = device
        # The user's own objects that offer set_random_seed, and the libraries' transforms that have a generator.
        self._users: list[Any] = []
        self._transforms: list[Any] = []
        for one in objects:
            library = library_of(one)
            if library and library.seed and _has_method(one, "set_random_state"):
                self._transforms.append(one)
            elif _has_method(one, "set_random_seed"):
                self._users.append(one)
        # A container seeds its own parts. These are the others, by the function that seeds them.
        parts = {id(part) for transform in self._transforms for part in parts_of(transform)}
        self._outermost: dict[Any, list[Any]] = {}
        for transform in self._transforms:
            library = library_of(transform)
            if library and id(transform) not in parts:
                self._outermost.setdefault(library.seed, []).append(transform)

    def seed(self, seed: int) -> None:
        # torch.manual_seed would cost 200 µs, to seed devices that are not in use.
        torch.default_generator.manual_seed(seed)
        if self._device == "cuda":
            torch.cuda.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        if cv2 := sys.modules.get("cv2"):
            cv2.setRNGSeed(seed >> 1)  # It takes a signed 32-bit number.
        for seed_transforms, transforms in self._outermost.items():
            seed_transforms(transforms, seed)
        for one in self._users:
            one.set_random_seed(seed)

    def draws_made(self) -> str:
        """Equal for two variants that, from one seed, have drawn equally much from the same streams."""
        checksums = [state_of(generator).digest for generator in GLOBAL_GENERATORS.values()]
        for first, *_ in self._outermost.values():
            library = library_of(first)
            if library and library.generators:
                checksums += [state_of(generator).digest for generator in library.generators(first)]
        # Nothing is known of a generator of the user's, but that the variant has one.
        return f"{checksums} {bool(self._users)}"

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Seeding replaces an object's generator. It gets its own back."""
        seeded = [one for one in self._transforms + self._users if hasattr(one, "__dict__")]
        saved = [dict(vars(one)) for one in seeded]
        try:
            yield
        finally:
            for one, attributes in zip(seeded, saved):
                vars(one).clear()
                vars(one).update(attributes)


def _has_method(one: Any, name: str) -> bool:
    """Without hasattr on the object itself, whose __getattr__ may do anything."""
    return hasattr(type(one), name) or name in getattr(one, "__dict__", ())


@contextlib.contextmanager
def preserved_state(device: str = "cpu") -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        settings = read_settings()
        restore.callback(lambda: apply_settings(settings, read_settings()))
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        restore.callback(sys.path.__setitem__, slice(None), list(sys.path))
        if device == "cuda" and torch.cuda.is_available():
            restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state())
        yield
