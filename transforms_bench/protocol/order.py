"""Which sample comes next, and in which order the variants run on it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
WARM_UP_SAMPLES = 5


@dataclass(frozen=True)
class Visit:
    """One sample in one pass."""

    position: int
    pass_index: int = 0
    # How many visits come before it in its pass.
    number: int = 0
    # Visits of one round are measured by the same processes.
    round: int = 0
    opens_round: bool = False


@dataclass(frozen=True)
class Schedule:
    """The samples of each pass, cut into rounds, and the order of the variants on each."""

    positions: range
    # For the shuffle.
    salt: str = ""
    # In each pass; None where the variants run in this process, which cannot be renewed.
    rounds: int | None = None
    # Where the first pass has fewer.
    first_rounds: int | None = None
    # How many samples each fresh process runs first, off the clock.
    warm_up: int = WARM_UP_SAMPLES

    def visits(self, pass_index: int) -> list[Visit]:
        if pass_index == 0:
            rounds = self.first_rounds or self.rounds or 0
            rounds_before = 0
        else:
            rounds = self.rounds or 0
            rounds_before = (self.first_rounds or rounds) + (pass_index - 1) * rounds
        visits: list[Visit] = []
        for number, position in enumerate(self.positions):
            own_round = rounds_before + number * rounds // len(self.positions)
            opens_round = not visits or own_round != visits[-1].round
            visits.append(Visit(position, pass_index, number, own_round, opens_round))
        return visits

    def order(self, items: Sequence[T], visit: Visit) -> list[T]:
        places = balanced_order(len(items), visit.number, f"{self.salt}/{visit.pass_index}") if items else []
        return [items[place] for place in places]


def balanced_order(count: int, number: int, salt: str) -> list[int]:
    """The `number`-th order of `count` variants, from a shuffled Williams design.

    Within each block of orders, every variant takes every place equally often, and follows every other equally often.
    The first place is slower, and a variant inherits its forerunner's caches and free memory.
    """
    rows = count if count % 2 == 0 else 2 * count
    block, within = divmod(number, rows)
    rng = random.Random(f"{salt}/{block}")
    labels = rng.sample(range(count), count)
    row = rng.sample(range(rows), rows)[within]
    zigzag = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    order = [labels[(start + row) % count] for start in zigzag]
    return order if row < count else order[::-1]
