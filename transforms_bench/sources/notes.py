"""What was repaired or skipped, counted by cause."""

import re

from ..model.files import printable

CONVERTED = "images that are not RGB, converted"
SCALED = "images of 16 or 32 bits, scaled to 8"
FLAT = "images of nearly one colour"


class Unusable(Exception):
    """An image, an annotation or a shape that cannot be used. `cause` is the same for all of its kind."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail

    def example(self, where: str) -> str:
        return f"{where}, {self.detail}" if self.detail else where


class Notes:
    def __init__(self) -> None:
        self._causes: dict[str, tuple[int, str]] = {}

    def add(self, cause: str, example: str, count: int = 1) -> None:
        seen, first = self._causes.get(cause, (0, example))
        self._causes[cause] = seen + count, first

    def update(self, other: "Notes") -> None:
        for cause, (count, example) in other._causes.items():
            self.add(cause, example, count)

    def discard(self, cause: str) -> None:
        self._causes.pop(cause, None)

    def lines(self) -> list[str]:
        return [f"{cause}: {n:,} (first: {printable(first[:200])})" for cause, (n, first) in self._causes.items()]


def with_own_modes(lines: list[str]) -> list[str]:
    """A sample file's notes, as they hold for a run that converts nothing."""
    kept = "images that are not RGB, kept in their own mode"
    return [line.replace(CONVERTED, kept, 1) for line in lines if not line.startswith(SCALED)]


def count_in(lines: list[str], cause: str) -> int:
    """From the notes as text, which is all that a sample file or a result has of them."""
    found = (re.match(rf"{cause}: ([0-9,]+)", line) for line in lines)
    return sum(int(match[1].replace(",", "")) for match in found if match)
