"""What was repaired or skipped, counted by cause."""

from ..model.files import printable


class Unusable(Exception):
    """An image, an annotation or a shape that cannot be used. `cause` is the same for all of its kind."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause, self.detail = cause, detail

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
