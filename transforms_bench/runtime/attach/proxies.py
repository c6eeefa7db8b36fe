"""Objects that stand in for torch's own, and pass for them in all but one method."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import Any

NextBatch = Callable[[Iterator[Any]], Any]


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
        return self._proxied.__class__  # type: ignore[no-any-return]


class _IteratorProxy(Proxy):
    __slots__ = ("_next_batch",)

    def __init__(self, iterator: Iterator[Any], next_batch: NextBatch) -> None:
        super().__init__(iterator)
        self._next_batch = next_batch

    def __iter__(self) -> _IteratorProxy:
        return self

    def __next__(self) -> Any:
        return self._next_batch(self._proxied)


class _SizedIteratorProxy(_IteratorProxy):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self._proxied)


def iterator_proxy(iterator: Iterator[Any], next_batch: NextBatch) -> Iterator[Any]:
    """A loader's own iterator, for which `next_batch` stands in for `next`."""
    kind = _SizedIteratorProxy if isinstance(iterator, Sized) else _IteratorProxy
    return kind(iterator, next_batch)
