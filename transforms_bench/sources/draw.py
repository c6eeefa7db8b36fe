"""A seeded draw that opens only the images it takes, and replaces each unusable one by the next."""

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..model.files import stamp
from ..model.sample import StoredImage
from .notes import Notes, Unusable

T = TypeVar("T")
# A sample with its width and height.
Drawn = tuple[StoredImage, tuple[int, int]]

_BATCH = 64
_THREADS = 4


@dataclass
class DrawLog:
    """What a draw leaves besides its samples."""

    notes: Notes = field(default_factory=Notes)
    watched: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def watch(self, path: Path) -> None:
        self.watched.setdefault(str(path), stamp(path))


def draw(
    candidates: Sequence[T],
    count: int,
    seed: int,
    load: Callable[[T, Notes], Drawn],
    name_of: Callable[[T], str],
    notes: Notes,
) -> Iterator[Drawn]:
    def attempt(candidate: T) -> tuple[Drawn | None, Notes]:
        repairs = Notes()
        try:
            return load(candidate, repairs), repairs
        except Unusable as problem:
            skipped = Notes()
            skipped.add(f"images {problem.cause}, skipped", problem.example(name_of(candidate)))
            return None, skipped

    order = list(candidates)
    random.Random(seed).shuffle(order)
    position = 0
    taken = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        while taken < count and position < len(order):
            batch = order[position : position + min(count - taken, _BATCH)]
            position += len(batch)
            for drawn, found in pool.map(attempt, batch):
                notes.update(found)
                if drawn is not None:
                    taken += 1
                    yield drawn
