"""Objects that stand in for others: while the program runs, or in a pickle."""

from __future__ import annotations

from typing import Any


class Proxy:
    """Its attributes and its class are those of another object, apart from the slots of a subclass."""

    __slots__ = ("__weakref__", "_proxied")

    def __init__(self, proxied: Any) -> None:
        self._proxied = proxied

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_proxied"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._proxied, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._proxied.__class__


class PickledCall:
    """Unpickling it makes the call, and gives the call's value."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced
