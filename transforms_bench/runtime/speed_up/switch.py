"""What a written file does to the user's objects, as something that is turned on only for a moment."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .changing import set_class
from .outline import containers_in, outline_of


def steps_in(root: Any) -> list[Any]:
    """Each list of steps that it holds, and each of their steps."""
    return [line.step for container in containers_in(root) for line in outline_of(container)]


class Switch:
    """`change` is a written file's `speed_up`."""

    def __init__(self, root: Any, change: Callable[[Any], Any]) -> None:
        self._root = root
        objects = [root, *steps_in(root)]
        classes = [type(one) for one in objects]
        attributes = dict(getattr(root, "__dict__", {}))
        change(root)
        # The lists of steps that other code calls while it is on.
        self.containers = containers_in(root)
        changed = [(one, kind) for one, kind in zip(objects, classes, strict=True) if type(one) is not kind]
        replaced = {name: value for name, value in attributes.items() if vars(root)[name] is not value}
        self._off = changed, replaced
        self._on = [(one, type(one)) for one, _ in changed], {name: vars(root)[name] for name in replaced}
        self._set(*self._off)

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        self._set(*self._on)
        try:
            yield
        finally:
            self._set(*self._off)

    def _set(self, classes: list[tuple[Any, type]], attributes: dict[str, Any]) -> None:
        for one, kind in classes:
            set_class(one, kind)
        for name, value in attributes.items():
            vars(self._root)[name] = value
