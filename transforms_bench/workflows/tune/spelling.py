"""Writing an object as the Python expression that makes it again."""

import contextlib
import enum
import inspect
import math
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ...runtime.tree.libraries import runs_plainly

# The names that a written module may use, with the line that gives each.
IMPORTS = {
    "copy": "import copy",
    "math": "import math",
    "Any": "from typing import Any",
    "np": "import numpy as np",
    "torch": "import torch",
    "Image": "from PIL import Image",
    "transforms": "from torchvision import transforms",
    "tv_tensors": "from torchvision import tv_tensors",
    "v2": "from torchvision.transforms import v2",
}
_HOMES = {"v2": v2, "transforms": transforms, "tv_tensors": tv_tensors, "torch": torch, "torch.nn": torch.nn}
# Arguments that are kept under another name.
_KEPT_AS = {"sampler_options": "options"}


class Unspellable(Exception):
    """No expression makes this object again."""


def arguments_of(value: Any) -> dict[str, Any]:
    """Those that differ from their defaults. The object that they make has been checked to be the same."""
    kind = type(value)
    own = getattr(value, "__dict__", {})
    found = {}

    def makes_it(arguments: dict[str, Any]) -> bool:
        with contextlib.suppress(Exception):
            return is_same(vars(kind(**arguments)), own)
        return False

    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, parameter in inspect.signature(kind).parameters.items():
            key = name if hasattr(value, name) else _KEPT_AS.get(name, name)
            if hasattr(value, key) and not is_same(getattr(value, key), parameter.default):
                found[name] = getattr(value, key)
        if not makes_it(found):
            # ColorJitter keeps an argument of 0 as None, which it does not take.
            found = {name: one for name, one in found.items() if one is not None}
            if not makes_it(found):
                raise Unspellable
        # An argument that the constructor only spelled out, such as None for a default list.
        for name in list(found):
            if makes_it({key: one for key, one in found.items() if key != name}):
                del found[name]
        return found
    raise Unspellable


def can_rebuild(value: Any) -> bool:
    """False for a step that has hooks, or was changed in a way that its constructor cannot say."""
    try:
        return arguments_of(value) is not None
    except Unspellable:
        return False


def is_same(a: Any, b: Any, depth: int = 0) -> bool:
    if a is b:
        return True
    if depth > 12 or (type(a) is not type(b) and not (isinstance(a, list | tuple) and isinstance(b, list | tuple))):
        return False
    if isinstance(a, torch.Tensor | np.ndarray):
        return bool(a.shape == b.shape and (a == b).all())
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_same(a[key], b[key], depth + 1) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(is_same(*pair, depth + 1) for pair in zip(a, b, strict=True))
    if isinstance(a, types.FunctionType):
        cells = ([cell.cell_contents for cell in one.__closure__ or ()] for one in (a, b))
        return a.__code__ is b.__code__ and is_same(next(cells), next(cells), depth + 1)
    plain = isinstance(a, type | enum.Enum | types.ModuleType) or not hasattr(a, "__dict__")
    return bool(a == b) if plain else is_same(vars(a), vars(b), depth + 1)


def public_name(value: Any) -> str | None:
    """Of a class or function of torch's or torchvision's."""
    name = getattr(value, "__name__", "")
    return next((f"{home}.{name}" for home, module in _HOMES.items() if getattr(module, name, None) is value), None)


def spell(value: Any, other: Callable[[Any], str]) -> str:
    """`other` spells what is neither plain data nor made by torchvision's constructors."""
    if value is None or type(value) in (bool, int, str, bytes):
        return repr(value)
    if type(value) is float:
        return repr(value) if math.isfinite(value) else f'float("{value}")'
    if isinstance(value, torch.dtype):
        return str(value)
    if type(value) in (list, tuple):
        items = ", ".join(spell(item, other) for item in value)
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{spell(key, other)}: {spell(item, other)}" for key, item in value.items()) + "}"
    if type(value) is torch.Tensor and value.numel() <= 16:
        return f"torch.tensor({spell(value.tolist(), other)}, dtype={value.dtype})"
    if isinstance(value, enum.Enum) and (kind := public_name(type(value))):
        return f"{kind}.{value.name}"
    if name := public_name(value):
        return name
    if type(value) is v2.Lambda and runs_plainly(value, v2.Lambda):
        kinds = () if value.types == (object,) else value.types
        return f"v2.Lambda({', '.join(spell(one, other) for one in (value.lambd, *kinds))})"
    if type(value) is torch.nn.ModuleList:
        return f"torch.nn.ModuleList({spell(list(value), other)})"
    if (kind := public_name(type(value))) and can_rebuild(value):
        return construction(kind, value, other)
    return other(value)


def construction(kind: str, value: Any, other: Callable[[Any], str]) -> str:
    return f"{kind}({', '.join(f'{name}={spell(one, other)}' for name, one in arguments_of(value).items())})"


def importable_name(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a class or a function is found."""
    module = getattr(value, "__module__", None) or ""
    name = getattr(value, "__qualname__", "")
    return (module, name) if getattr(sys.modules.get(module), name, None) is value else None
