"""Seeing a script make and iterate its DataLoaders, of whatever subclass, and train."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader

from ..patches import Patches
from .signs import Sign, SignKind, intercept_signs


class Observer(Protocol):
    """What is told of a script's DataLoaders."""

    def made(self, loader: Any) -> None: ...

    def iterate(self, loader: Any, own_iter: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """It stands in for `iter(loader)`."""

    def before_sign(self, sign: Sign) -> None: ...

    def after_sign(self, kind: SignKind) -> None: ...


# There are several where a hooked script has a `watch` block of its own.
_observers: list[Observer] = []
_patches = Patches()
# Each thread has its own grad mode, which is on at first. One that fetches ahead works for the code that started it.
_started_without_gradients: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def intercept(observer: Observer) -> None:
    if not _observers:
        _wrap_loaders()
        intercept_signs(_patches, _before_sign, _after_sign)
        _note_grad_mode_of_new_threads()
    _observers.append(observer)


def stop_intercepting(observer: Observer) -> None:
    _observers.remove(observer)
    if not _observers:
        _patches.close()


def has_gradients() -> bool:
    return torch.is_grad_enabled() and threading.current_thread() not in _started_without_gradients


def _note_grad_mode_of_new_threads() -> None:
    own_start = threading.Thread.start

    @functools.wraps(own_start)
    def start(self: threading.Thread) -> None:
        if not has_gradients():
            _started_without_gradients.add(self)
        own_start(self)

    _patches.set(threading.Thread, "start", start)


def _before_sign(sign: Sign) -> None:
    for observer in _observers:
        observer.before_sign(sign)


def _after_sign(kind: SignKind) -> None:
    for observer in _observers:
        observer.after_sign(kind)


def _wrap_loaders() -> None:
    wrappers: set[Callable[..., Any]] = set()

    def noting_creation(own_init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(own_init)
        def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
            own_init(self, *arguments, **keywords)
            for observer in _observers:
                observer.made(self)

        return __init__

    def noting_iteration(own_iter: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(own_iter)
        def __iter__(self: Any) -> Any:
            outermost = type(self).__iter__
            # A subclass calls its parent's from its own, or from __init__ to keep its workers.
            if outermost is not __iter__ and outermost in wrappers:
                return own_iter(self)
            start_epoch = functools.partial(own_iter, self)
            for observer in _observers:
                start_epoch = functools.partial(observer.iterate, self, start_epoch)
            return start_epoch()

        return __iter__

    def wrap_class(kind: Any) -> None:
        for name, wrap in (("__init__", noting_creation), ("__iter__", noting_iteration)):
            if getattr(kind, name) not in wrappers:
                wrapper = wrap(getattr(kind, name))
                wrappers.add(wrapper)
                _patches.set(kind, name, wrapper)
        for subclass in kind.__subclasses__():
            wrap_class(subclass)

    def __init_subclass__(kind: Any, **keywords: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**keywords)
        wrap_class(kind)

    wrap_class(DataLoader)
    _patches.set(DataLoader, "__init_subclass__", classmethod(__init_subclass__))
