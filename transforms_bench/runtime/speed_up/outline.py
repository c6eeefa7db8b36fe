"""Finding the lists of steps inside a Dataset or a transform, and describing them."""

import contextlib
import enum
import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torchvision import transforms
from torchvision.transforms import v2

SEQUENCES = (transforms.Compose, v2.Compose, torch.nn.Sequential)
CHOICES = (transforms.RandomChoice, v2.RandomChoice)
CONTAINERS = (*SEQUENCES, *CHOICES, transforms.RandomApply, v2.RandomApply)
# The attributes through which a Module's call can be changed.
HOOKS = ("forward", "_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl")
# By how the names of their modules start.
_LIBRARIES = {
    "torchvision.transforms.v2": "v2",
    "torchvision.transforms": "transforms",
    "timm.data": "timm",
    "albumentations": "A",
}
# What a step keeps of its state is no argument.
_NO_ARGUMENTS = ("training", "transforms", "params", "seed", "random_generator", "py_random")
# How many objects deep the search goes. A longer list or dict than the second is data.
_DEEPEST = 24
_LONGEST = 256
_HOLD_NOTHING = (str, bytes, int, float, type(None), torch.Tensor, types.ModuleType)


class Line(NamedTuple):
    """One line of an outline, with the step that it describes and where that stands."""

    text: str
    step: Any
    container: Any = None
    position: int = 0


def has_hooks(step: Any) -> bool:
    return any(vars(step).get(name) for name in HOOKS)


def is_plain(step: Any, kinds: tuple[type, ...]) -> bool:
    """Whether it is of one of these kinds, and is called as they are."""
    kind = next((kind for kind in kinds if isinstance(step, kind)), None)
    if kind is None or has_hooks(step):
        return False
    methods = "__call__", "forward", "__iter__"
    return all(getattr(step.__class__, name, None) is getattr(kind, name, None) for name in methods)


def is_container(step: Any) -> bool:
    kind = step.__class__
    if kind.__name__ == "Compose" and kind.__module__.startswith("albumentations."):
        # One that records its steps must be given its own.
        return not getattr(step, "save_applied_params", False) and not step.replay_mode
    return is_plain(step, CONTAINERS)


def library_name(step: Any) -> str:
    """Empty unless its class is one that a known library defines."""
    return next((name for start, name in _LIBRARIES.items() if step.__class__.__module__.startswith(start)), "")


def parts_of(container: Any) -> list[Any]:
    return list(container if isinstance(container, torch.nn.Sequential) else container.transforms)


def steps_of(container: Any) -> list[Any]:
    """A sequence within it is opened, unless that is one option of a choice."""
    steps = []
    for part in parts_of(container):
        is_opened = is_plain(part, SEQUENCES) and not isinstance(container, CHOICES)
        steps += steps_of(part) if is_opened else [part]
    return steps


def arguments_of(step: Any) -> dict[str, Any]:
    """As plain values, which later changes to the step do not reach."""
    names = [name for name in vars(step) if name[0] != "_" and name not in _NO_ARGUMENTS]
    return {name: _plain(vars(step)[name]) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, torch.dtype):
        return str(value)
    return value.tolist() if hasattr(type(value), "tolist") else name_of(value)


def name_of(value: Any) -> str:
    is_named = isinstance(value, (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType))
    return str(value.__name__ if is_named else value.__class__.__name__)


def describe(step: Any) -> str:
    library = library_name(step)
    if is_plain(step, SEQUENCES):
        return "Compose"
    if not library or not hasattr(step, "__dict__"):
        return _describe_users(step)
    arguments = ", ".join(f"{name}={value!r}" for name, value in sorted(arguments_of(step).items()))
    return f"{library}.{name_of(step)}({arguments})" + (" with hooks" if has_hooks(step) else "")


def _describe_users(step: Any) -> str:
    """Its name is enough, since it runs as it is. One that blurs may get another blur, so all that it names counts."""
    is_function = isinstance(step, types.FunctionType)
    function = step if is_function else getattr(step.__class__, "forward", step.__class__.__call__)
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = sorted(set(_names_in(code))) if code else []
    return name_of(step) + (f", which names {' '.join(names)}" if "GaussianBlur" in names else "")


def outline_of(step: Any, container: Any = None, position: int = 0, indent: str = "") -> list[Line]:
    lines = [Line(indent + describe(step), step, container, position)]
    if is_container(step):
        for number, inner in enumerate(steps_of(step)):
            lines += outline_of(inner, step, number, indent + "  ")
    return lines


def texts_of(container: Any) -> list[str]:
    return [line.text for line in outline_of(container)]


def containers_in(root: Any, but: Sequence[Any] = ()) -> list[Any]:
    """The lists of steps that other code calls. Those that are steps of another are part of its outline."""
    found = []
    seen = {id(value) for value in (root, *but)}
    waiting = [(root, 0)]
    for value, depth in waiting:
        if is_container(value):
            found.append(value)
            held = [line.step for line in outline_of(value) if not is_container(line.step)]
        else:
            held = _held_by(value)
        for inner in held:
            if not isinstance(inner, _HOLD_NOTHING) and id(inner) not in seen and depth < _DEEPEST:
                seen.add(id(inner))
                waiting.append((inner, depth + 1))
    return found


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, dict)):
        return [] if len(value) > _LONGEST else list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if isinstance(value, types.FunctionType):
        return list(_used_by(value))
    if isinstance(value, type):
        # What __init__ names has been built already, and may belong to another object.
        kinds = [kind for kind in inspect.getmro(value) if _is_users(kind.__module__)]
        return [member for kind in kinds for name, member in vars(kind).items() if name != "__init__"]
    own = getattr(value, "__dict__", None)
    # What torch.compile has compiled must not be changed inside.
    if not isinstance(own, dict) or "_orig_mod" in own or own.get("_compiled_call_impl"):
        return []
    return [*own.values(), value.__class__]


def _used_by(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            yield cell.cell_contents
    if not _is_users(function.__module__):
        return
    yield from (function.__defaults__, function.__kwdefaults__)
    names = list(_names_in(function.__code__))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in named if isinstance(value, types.ModuleType) and _is_users(value.__name__)]
    yield from named
    yield from (vars(module).get(name) for module in modules for name in names)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


@functools.cache
def _is_users(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    is_installed = "site-packages" in file or "dist-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return not is_installed and module not in sys.builtin_module_names
