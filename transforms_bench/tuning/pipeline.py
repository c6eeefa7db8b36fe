"""The written file's `pipeline`: the whole transform after `speed_up`, for callers that have none of their own.

That of a .py file is imported from there. That of a built-in task is written out, step by step.
"""

import contextlib
import enum
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

from ..model.spec import TaskSpec, is_user_file
from ..runtime.tree import paths
from ..runtime.tree.libraries import is_function, is_sequence, library_of
from ..runtime.tree.nodes import Tree
from ..runtime.user_files.imports import file_of
from ..runtime.user_files.loading import last_loaded
from .subject import Subject
from .writing import Appendix

_HOMES = {"v2": v2, "transforms": transforms, "tv_tensors": tv_tensors}
_ACCESS = {paths.ITEM: "[{!r}]", paths.ATTRIBUTE: ".{}", paths.FIELD: ".{}", paths.GLOBAL: ".__globals__[{!r}]"}
# Arguments that are kept under another name.
_KEPT_AS = {"sampler_options": "options"}
_FROM_FILE = '''def __getattr__(name):
    """`pipeline` is your own object after speed_up(). Your file is imported only when that is asked for."""
    if name != "pipeline":
        raise AttributeError(name)
    sys.path.insert(0, str((Path(__file__).parent / {folder!r}).resolve()))
    variant = importlib.import_module({module!r}).variants[{variant!r}]
    return globals().setdefault(name, speed_up({transform}))


if __name__ == "<run_path>":  # runpy gives only the names that are set.
    pipeline = __getattr__("pipeline")'''


class _Unspellable(Exception):
    """No expression makes this object again."""


def pipeline_ending(subject: Subject, spec: TaskSpec, output: Path) -> Appendix | None:
    """None where the transform can be neither imported nor made again."""
    if spec.script:
        return None
    if is_user_file(spec.task) and not spec.variants:
        return _imported(Path(spec.task), subject, output)
    with contextlib.suppress(_Unspellable):
        ending = Appendix(imports=[("torchvision.transforms", "v2")])
        steps = "".join(f"    {_spell(step, ending)},\n" for step in getattr(subject.pipeline, "transforms", ()))
        ending.text = f"# A new pipeline like the one that was tuned.\npipeline = speed_up(v2.Compose([\n{steps}]))"
        return ending if steps else None
    return None


def _imported(file: Path, subject: Subject, output: Path) -> Appendix | None:
    is_another_module = file.stem == output.stem or file_of(sys.modules.get(file.stem)) not in ("", str(file))
    if "." in file.stem or is_another_module:
        return None
    given = last_loaded().variants[subject.name]
    imports = [("", "importlib"), ("", "sys"), ("pathlib", "Path")]
    if subject.pipeline is None:
        nodes = [node for node in Tree(subject.loader.dataset).descendants() if not is_function(node.target)]
        if not nodes or any(key.kind not in _ACCESS for key in nodes[0].path):
            return None
        dataset = "variant.dataset" if isinstance(given, DataLoader) else "variant"
        transform = dataset + "".join(_ACCESS[key.kind].format(key.name) for key in nodes[0].path)
    elif is_sequence(given) or (callable(given) and not is_function(given) and not library_of(given)):
        transform = "variant"
    else:
        transform = "v2.Compose(tree_flatten(variant)[0])"
        imports += [("torch.utils._pytree", "tree_flatten"), ("torchvision.transforms", "v2")]
    folder = os.path.relpath(file.parent, output.parent)
    return Appendix(
        _FROM_FILE.format(folder=folder, module=file.stem, variant=subject.name, transform=transform), imports
    )


def _spell(value: Any, ending: Appendix) -> str:
    """It adds to the ending's needs what the expression names."""
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return repr(value)
    if type(value) in (list, tuple):
        items = ", ".join(_spell(item, ending) for item in value)
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{_spell(key, ending)}: {_spell(one, ending)}" for key, one in value.items()) + "}"
    if isinstance(value, enum.Enum):
        return f"{_spell(type(value), ending)}.{value.name}"
    if not isinstance(value, type):
        arguments = ", ".join(f"{name}={_spell(one, ending)}" for name, one in _arguments_of(value).items())
        return f"{_spell(type(value), ending)}({arguments})"
    for home, module in _HOMES.items():
        if value in vars(module).values():
            ending.imports.append((module.__name__.rpartition(".")[0], home))
            return f"{home}.{value.__name__}"
    if not value.__module__.startswith("transforms_bench.runtime.tasks."):
        raise _Unspellable
    ending.definitions.append((value.__module__, value.__name__))
    return value.__name__


def _arguments_of(step: Any) -> dict[str, Any]:
    """Those that differ from their defaults. ColorJitter keeps an argument of 0 as None, which it does not take."""
    found = {}
    for name, parameter in inspect.signature(type(step)).parameters.items():
        value = getattr(step, name if hasattr(step, name) else _KEPT_AS.get(name, name), parameter.default)
        if repr(value) != repr(parameter.default) and (value is not None or parameter.default != 0):
            found[name] = value
    with contextlib.suppress(Exception):
        if repr(type(step)(**found)) == repr(step):
            return found
    raise _Unspellable
