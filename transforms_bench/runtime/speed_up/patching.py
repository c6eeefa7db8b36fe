"""Putting the faster functions in place while one thread makes a sample, and taking them away again.

They are not left in place, since torch.compile and TorchScript must find the originals. Meanwhile other threads pass
straight through them. There is no lock, which a forked worker could inherit in a locked state.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torchvision.transforms import v2

Function = Callable[..., Any]
# By each of v2's functions and the type of its input, the kernel that it runs.
KERNELS = v2.functional._utils._KERNEL_REGISTRY
# Each faster function, after the module, class or dict that has the original, and its name there.
FASTER: list[tuple[Any, Any, Function]] = []
_threads: set[int] = set()


def replaces(owner: Any, *names: Any) -> Callable[[Function], Function]:
    """The function is tried before the original, which runs where it returns NotImplemented."""

    def register(faster: Function) -> Function:
        FASTER.extend((owner, name, faster) for name in names)
        return faster

    return register


@contextlib.contextmanager
def faster_functions() -> Iterator[None]:
    """They are in place only meanwhile, and only this thread's calls reach them."""
    if is_faster_now():
        yield
        return
    _threads.add(threading.get_ident())
    try:
        for owner, name, faster in FASTER if len(_threads) == 1 else ():
            _put(owner, name, _patch(function_at(owner, name), faster))
        yield
    finally:
        _threads.discard(threading.get_ident())
        for owner, name, _ in () if _threads else FASTER:
            function = function_at(owner, name)
            _put(owner, name, getattr(function, "unpatched", function))


def is_faster_now() -> bool:
    return threading.get_ident() in _threads


def _patch(original: Function, faster: Function) -> Function:
    def patch(*arguments: Any, **keywords: Any) -> Any:
        result = faster(*arguments, **keywords) if is_faster_now() else NotImplemented
        return original(*arguments, **keywords) if result is NotImplemented else result

    vars(patch)["unpatched"] = getattr(original, "unpatched", original)
    return patch


def function_at(owner: Any, name: Any) -> Any:
    return owner[name] if isinstance(owner, dict) else getattr(owner, name)


def _put(owner: Any, name: Any, function: Function) -> None:
    if isinstance(owner, dict):
        owner[name] = function
    else:
        setattr(owner, name, function)
