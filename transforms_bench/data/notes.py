"""What was repaired or skipped, counted by cause.

A dataset may have one fault a million times. So a report gets one line for each cause, with a count and the first
example.
"""

from collections.abc import Iterable, Iterator

import msgspec

from ..runtime.model.files import printable

CONVERTED = "images that are not RGB, converted"
SCALED = "images of 16 or 32 bits, scaled to 8"
FLAT = "images of nearly one colour"
KEPT_IN_OWN_MODE = "images that are not RGB, kept in their own mode"
# Said of a whole collection, so it has no count.
BOXES_ONLY = "boxes only: the samples have no segmentation, so no variant builds masks"
FEWER_THAN_ASKED = "samples were asked for"

_LONGEST_EXAMPLE = 200


class Unusable(Exception):
    """An image, an annotation or a shape that cannot be used. `cause` is the same for all of its kind."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail

    def example(self, where: str) -> str:
        return f"{where}, {self.detail}" if self.detail else where


class Note(msgspec.Struct, frozen=True):
    """How often one cause was met, and where it was met first."""

    cause: str
    count: int
    first_example: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.count:,} (first: {self.first_example})"


class Notes:
    """Collects one Note for each cause, in the order in which the causes are met."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._first_examples: dict[str, str] = {}

    def __iter__(self) -> Iterator[Note]:
        for cause, count in self._counts.items():
            example = self._first_examples[cause][:_LONGEST_EXAMPLE]
            yield Note(cause, count, printable(example))

    def add(self, cause: str, example: str, count: int = 1) -> None:
        self._counts[cause] = self._counts.get(cause, 0) + count
        self._first_examples.setdefault(cause, example)

    def update(self, other: "Notes") -> None:
        for cause, count in other._counts.items():
            self.add(cause, other._first_examples[cause], count)

    def discard(self, cause: str) -> None:
        self._counts.pop(cause, None)
        self._first_examples.pop(cause, None)


def without_conversions(notes: Iterable[Note]) -> list[Note]:
    """A sample file's notes, as they hold for a run that keeps each image's own mode."""
    kept = []
    for note in notes:
        if note.cause == CONVERTED:
            kept.append(Note(KEPT_IN_OWN_MODE, note.count, note.first_example))
        elif note.cause != SCALED:
            kept.append(note)
    return kept


def count_of(notes: Iterable[Note], cause: str) -> int:
    return sum(note.count for note in notes if note.cause == cause)
