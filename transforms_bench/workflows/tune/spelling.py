"""Writing torchvision's own steps, and those of a built-in task, as the expression that makes them again."""

import contextlib
import enum
import inspect
import textwrap
import types
import warnings
from typing import Any

import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

_HOMES = {"v2": v2, "transforms": transforms, "tv_tensors": tv_tensors}
_BRACKETS = {
    list: "[{}]",
    tuple: "({})",
    torch.nn.ModuleList: "torch.nn.ModuleList([{}])",
    torch.nn.Sequential: "torch.nn.Sequential({})",
}
_LARGEST_TENSOR = 16
# Arguments that are kept under another name.
_KEPT_AS = {"sampler_options": "options"}


class Unspellable(Exception):
    """No expression makes this object again."""


def spell(value: Any, ours: list[Any]) -> str:
    """It adds to `ours` each class of a built-in task that it names."""
    if value is None or type(value) in (bool, int, str, torch.dtype):
        return repr(value)
    if type(value) is float:
        return repr(value) if abs(value) < float("inf") else f'float("{value}")'
    if type(value) in _BRACKETS:
        items = [spell(item, ours) for item in value]
        if any(map(callable, value)):
            return _BRACKETS[type(value)].format("\n" + textwrap.indent("".join(f"{one},\n" for one in items), "    "))
        return _BRACKETS[type(value)].format(f"{items[0]}," if len(items) == 1 else ", ".join(items))
    if type(value) is dict:
        return "{" + ", ".join(f"{spell(key, ours)}: {spell(item, ours)}" for key, item in value.items()) + "}"
    if type(value) is torch.Tensor and value.numel() <= _LARGEST_TENSOR:
        return f"torch.tensor({spell(value.tolist(), ours)}, dtype={value.dtype})"
    if isinstance(value, enum.Enum):
        return f"{spell(type(value), ours)}.{value.name}"
    if isinstance(value, type):
        return _name_of_class(value, ours)
    kind = _name_of_class(type(value), ours)
    return f"{kind}({', '.join(f'{name}={spell(one, ours)}' for name, one in _arguments_of(value).items())})"


def _name_of_class(kind: type, ours: list[Any]) -> str:
    for home, module in _HOMES.items():
        if getattr(module, kind.__name__, None) is kind:
            return f"{home}.{kind.__name__}"
    if not kind.__module__.startswith("transforms_bench.runtime.tasks."):
        raise Unspellable
    ours.append(kind)
    return kind.__name__


def _arguments_of(value: Any) -> dict[str, Any]:
    """Those that differ from their defaults. The object that they make has been checked to be the same."""
    found = {}
    for name, parameter in inspect.signature(type(value)).parameters.items():
        key = name if hasattr(value, name) else _KEPT_AS.get(name, name)
        if hasattr(value, key) and not _is_same(getattr(value, key), parameter.default):
            found[name] = getattr(value, key)
    # ColorJitter keeps an argument of 0 as None, which it does not take.
    for arguments in (found, {name: one for name, one in found.items() if one is not None}):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if _is_same(type(value)(**arguments), value):
                return arguments
    raise Unspellable


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    if isinstance(a, types.FunctionType):
        cells = ([cell.cell_contents for cell in one.__closure__ or ()] for one in (a, b))
        return a.__code__ is b.__code__ and _is_same(*cells)
    if isinstance(a, torch.Tensor):
        return torch.equal(a, b)
    is_plain = isinstance(a, type | enum.Enum) or not hasattr(a, "__dict__")
    return bool(a == b) if is_plain else _is_same(vars(a), vars(b))
