"""The process-wide state that a measurement sets: random streams, and settings."""

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from ..variants.user_steps import is_albumentations
from ..variants.variant import Variant
from .settings import apply_settings, read_settings


def seed_all(variant: Variant, seed: int) -> None:
    # torch.manual_seed would cost 200 µs, to seed devices that are not in use.
    torch.default_generator.manual_seed(seed)
    if variant.device == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    if cv2 := sys.modules.get("cv2"):
        cv2.setRNGSeed(seed >> 1)
    if variant.seeded:
        shared = np.random.default_rng(seed), random.Random(seed)
        for one in variant.seeded:
            # Albumentations would give every transform the same seed, so that all of their coins fall alike.
            one.set_random_state(*shared) if is_albumentations(one) else one.set_random_seed(seed)


def draws_made(variant: Variant) -> str:
    """Equal for two variants that, from one seed, have drawn equally much from the same streams."""
    _, key, position, *_ = np.random.get_state()
    streams = [torch.get_rng_state().numpy(), np.append(key, position), np.array(random.getstate()[1])]
    own = [
        zlib.crc32(repr((one.random_generator.bit_generator.state, one.py_random.getstate())).encode())
        if is_albumentations(one)
        else 1
        for one in variant.seeded[:1]
    ]
    return f"{[zlib.crc32(stream.tobytes()) for stream in streams]} {own}"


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
