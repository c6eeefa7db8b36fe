"""How long work tells of its progress."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    """This one is silent."""

    def say(self, message: str) -> None:
        pass

    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        """Yield a function to call after each of `total` items."""
        yield lambda: None
