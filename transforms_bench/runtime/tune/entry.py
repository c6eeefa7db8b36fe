"""What the user calls. It marks one object, and has that object's class look for the mark.

The object keeps its class and its state, so whatever the script sets later still counts. The mark is an ordinary
attribute, which travels with copies and into spawned workers.
"""

import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .ordering import refuse_other_steps
from .patching import faster_functions, is_faster_now

MARK = "_speed_up"


def speed_up(x: Any) -> Any:
    """Makes a transform, a Dataset or a DataLoader faster, in place, and returns it."""
    if os.environ.get("TRANSFORMS_BENCH_SPEED_UP") == "0":
        return x
    # timm's and WebDataset's loaders wrap a DataLoader.
    held = [x, getattr(x, "loader", None), *(x.pipeline[:1] if type(x).__name__ == "WebLoader" else ())]
    loader = next((one for one in held if isinstance(one, DataLoader)), None)
    target = x if loader is None else loader.dataset
    is_object = hasattr(target, "__dict__") and type(target).__module__ not in ("builtins", "functools")
    if not is_object or not _methods_of(type(target)):
        raise ValueError(f"speed_up cannot change a {type(target).__name__}. Give it the Dataset, or the Compose.")
    refuse_other_steps(target)
    if type(vars(target).get(MARK)) is not Mark:
        vars(target)[MARK] = Mark(type(target))
        if type(target) is torch.nn.Sequential:
            vars(target)["forward"] = functools.partial(_forward, target)
        _restart_workers(loader)
    return x


class Mark:
    """The class of a marked object looks for it in each method that makes a sample. Its other objects pass."""

    is_faster_now = staticmethod(is_faster_now)
    faster_functions = staticmethod(faster_functions)

    def __init__(self, kind: type) -> None:
        self.kind = kind
        # Models are of that class too, so such an object gets a `forward` of its own.
        for name in () if kind is torch.nn.Sequential else _methods_of(kind):
            if not hasattr(getattr(kind, name), "looks_for_mark"):
                setattr(kind, name, _looking_for_mark(kind, name))

    def __reduce__(self) -> Any:
        return Mark, (self.kind,)


def _methods_of(kind: type) -> list[str]:
    names: tuple[str, ...] = "__getitem__", "__getitems__", "__iter__", "__next__"
    names += ("forward" if issubclass(kind, torch.nn.Module) else "__call__",)
    return [name for name in names if any(vars(base).get(name) for base in kind.__mro__)]


def _looking_for_mark(kind: type, name: str) -> Any:
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        mark = vars(self).get(MARK)
        if mark is None or mark.is_faster_now():
            return original(self, *arguments, **keywords)
        with mark.faster_functions():
            # A better order has just taken the place of a Compose's own method.
            now = getattr(kind, name)
            made = (now if hasattr(now, "unpatched") else original)(self, *arguments, **keywords)
        # An iterator that can save its place must stay what it is.
        is_stream = name == "__iter__" and made is not self and not hasattr(made, "state_dict")
        return _faster_stream(made, mark) if is_stream else made

    vars(method)["looks_for_mark"] = True
    return method


def _faster_stream(samples: Iterator[Any], mark: Any) -> Iterator[Any]:
    while True:
        with mark.faster_functions():
            sample = next(samples, mark)
        if sample is mark:
            return
        yield sample


def _forward(module: Any, /, *inputs: Any, **keywords: Any) -> Any:
    with faster_functions():
        return type(module).forward(module, *inputs, **keywords)


def _restart_workers(loader: Any) -> None:
    """Those that are running have their own copies of the Dataset."""
    for name, value in list(vars(loader).items()) if loader is not None and loader.num_workers else ():
        if isinstance(value, _BaseDataLoaderIter):
            warnings.warn("speed_up starts the running workers again, so they draw other random numbers.", stacklevel=3)
            if getattr(loader, "_initial_iter_for_state_dict", False):  # A StatefulDataLoader keeps its place.
                loader.load_state_dict(loader.state_dict())
            else:
                setattr(loader, name, None if name == "_iterator" else loader._get_iterator())
