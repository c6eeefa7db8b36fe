"""Which seed a sample gets, and in which order the variants run on it."""

import hashlib
import random


def sample_seed(seed: int, sample_id: int | str, pass_index: int = 0) -> int:
    """Depends on the sample alone, not on its place in a run or a shard."""
    digest = hashlib.blake2b(f"{seed}/{sample_id}/{pass_index}".encode(), digest_size=4).digest()
    return int.from_bytes(digest, "big")


def balanced_order(count: int, turn: int, salt: str) -> list[int]:
    """The order of `count` variants on the `turn`-th sample, from a shuffled Williams design.

    Within each block of turns, every variant takes every place equally often, and follows every other equally often.
    The first place is slower, and a variant inherits its forerunner's caches and free memory.
    """
    rows = count if count % 2 == 0 else 2 * count
    block, within = divmod(turn, rows)
    rng = random.Random(f"{salt}/{block}")
    labels = rng.sample(range(count), count)
    row = rng.sample(range(rows), rows)[within]
    zigzag = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    order = [labels[(start + row) % count] for start in zigzag]
    return order if row < count else order[::-1]
