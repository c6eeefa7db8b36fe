"""A stand-in for a loader's iterator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import Any

from ..tree.proxy import Proxy

NextBatch = Callable[[Iterator[Any]], Any]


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
