"""Seeing a script make and iterate its DataLoaders, of whatever subclass, and begin a backward pass."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader

# Each thread has its own grad mode, which is on at first. One that fetches ahead works for the code that started it.
_started_without_gradients: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class Observer(Protocol):
    """What is told of a script's DataLoaders."""

    def made(self, loader: Any) -> None: ...

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """It stands in for `iter(loader)`."""

    def before_backward(self) -> None: ...


def has_gradients() -> bool:
    return torch.is_grad_enabled() and threading.current_thread() not in _started_without_gradients


def _note_grad_mode_of_new_threads() -> None:
    own_start = threading.Thread.start

    @functools.wraps(own_start)
    def start(self: threading.Thread) -> None:
        if not has_gradients():
            _started_without_gradients.add(self)
        own_start(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def intercept(observer: Observer) -> None:
    wrappers: set[Callable[..., Any]] = set()

    def noting_creation(own_init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own_init)
        def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
            own_init(self, *arguments, **keywords)
            observer.made(self)

        return __init__

    def noting_iteration(own_iter: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(own_iter)
        def __iter__(self: Any) -> Any:
            outermost = type(self).__iter__
            # A subclass calls its parent's from its own, or from __init__ to keep its workers.
            if outermost is not __iter__ and outermost in wrappers:
                return own_iter(self)
            return observer.iterate(self, functools.partial(own_iter, self))

        return __iter__

    def wrap_class(kind: Any) -> None:
        for name, wrap in (("__init__", noting_creation), ("__iter__", noting_iteration)):
            if getattr(kind, name) not in wrappers:
                wrapper = wrap(getattr(kind, name))
                wrappers.add(wrapper)
                setattr(kind, name, wrapper)
        for subclass in kind.__subclasses__():
            wrap_class(subclass)

    def __init_subclass__(kind: Any, **keywords: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        wrap_class(kind)

    own_backward = torch.autograd.backward

    @functools.wraps(own_backward)
    def backward(*arguments: Any, **keywords: Any) -> None:
        observer.before_backward()
        own_backward(*arguments, **keywords)

    wrap_class(DataLoader)
    DataLoader.__init_subclass__ = classmethod(__init_subclass__)  # type: ignore[assignment]
    torch.autograd.backward = backward
    _note_grad_mode_of_new_threads()


class NotingIterator:
    """A loader's own iterator, with a call after each batch that it gives."""

    def __init__(self, iterator: Iterator[Any], on_batch: Callable[[], None]) -> None:
        self._iterator = iterator
        self._on_batch = on_batch

    def __iter__(self) -> NotingIterator:
        return self

    def __next__(self) -> Any:
        batch = next(self._iterator)
        self._on_batch()
        return batch

    def __len__(self) -> int:
        return len(self._iterator)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)
