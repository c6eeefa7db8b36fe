"""The written file's `pipeline`: the whole transform after `speed_up`, for callers that have none of their own."""

import os
import sys
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from ...model.spec import Spec, is_user_file
from ...runtime.speed_up.outline import SEQUENCES, containers_in, is_plain
from ...runtime.tree import paths
from ...runtime.tree.libraries import is_function, library_of
from ...runtime.tree.nodes import Node, Tree
from ...runtime.user_files.imports import file_of
from ...runtime.user_files.loading import last_loaded
from .copying import Code
from .sites import Sites
from .spelling import Unspellable, spell
from .writing import definitions_of, has_changes

_ACCESS = {paths.ITEM: "[{!r}]", paths.ATTRIBUTE: ".{}", paths.FIELD: ".{}", paths.GLOBAL: ".__globals__[{!r}]"}
_FROM_FILE = '''def __getattr__(name):
    """`pipeline` is your own object after speed_up(). Your file is imported only when that is asked for."""
    if name != "pipeline":
        raise AttributeError(name)
    sys.path.insert(0, str((Path(__file__).parent / {folder!r}).resolve()))
    variant = importlib.import_module({module!r}).variants[{variant!r}]
    return globals().setdefault(name, speed_up({transform}))


if __name__ == "<run_path>":  # runpy gives only the names that are set.
    pipeline = __getattr__("pipeline")'''


def pipeline_ending(root: Any, sites: Sites, spec: Spec, variant: str, output: str) -> list[Code]:
    """Empty where the transform can be neither imported nor made again."""
    node = Node(root) if callable(root) else _first_changed(Tree(root), sites)
    if node is None:
        return []
    if is_user_file(spec.task) and not spec.script and not spec.variants:
        return _imported(Path(spec.task), variant, node, Path(output))
    return _made_again(node.target)


def _first_changed(parent: Node, sites: Sites) -> Node | None:
    for node in parent.children:
        if any(has_changes(container, sites) for container in containers_in(node.target)):
            return _first_changed(node, sites) if is_function(node.target) else node
    return None


def _imported(file: Path, variant: str, node: Node, output: Path) -> list[Code]:
    is_another_module = file.stem == output.stem or file_of(sys.modules.get(file.stem)) not in ("", str(file))
    if "." in file.stem or is_another_module or any(key.kind not in _ACCESS for key in node.path):
        return []
    given = last_loaded().variants[variant]
    is_wrapper = callable(given) and not is_function(given) and not library_of(given)
    if node.path:
        dataset = "variant.dataset" if isinstance(given, DataLoader) else "variant"
        transform = dataset + "".join(_ACCESS[key.kind].format(key.name) for key in node.path)
    elif is_plain(given, SEQUENCES) or is_wrapper:
        transform = "variant"
    else:
        transform = "v2.Compose(tree_flatten(variant)[0])"
    folder = os.path.relpath(file.parent, output.parent)
    text = _FROM_FILE.format(folder=folder, module=file.stem, variant=variant, transform=transform)
    return [Code(text, frozenset(["import importlib", "from pathlib import Path"]))]


def _made_again(transform: Any) -> list[Code]:
    ours: list[Any] = []
    try:
        expression = spell(transform, ours)
    except Unspellable:
        return []
    return [
        *definitions_of(ours),
        Code(f"# A new pipeline like the one that was tuned.\npipeline = apply_to({expression})"),
    ]
