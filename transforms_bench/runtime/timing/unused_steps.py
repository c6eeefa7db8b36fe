"""The random steps that a Dataset holds for its samples. Here alone, a class's name says that it is random."""

from __future__ import annotations

import re
from typing import Any

from ..tree import paths
from ..tree.libraries import library_of, step_name
from ..tree.nodes import QUICK_WALK_OBJECTS, Node, Tree
from .call_log import package_of

_RANDOM_NAME = re.compile(r"Rand|Augment$|AugmentWide|AugMix|Jitter|Elastic")
# Such steps are for the training loop to call.
_FOR_BATCHES = re.compile(r"gpu|cuda|device|batch|mix", re.IGNORECASE)
# Set to False, such an attribute turns the steps off on purpose.
_SWITCH = re.compile(r"aug|jitter|flip|rand", re.IGNORECASE)


def random_steps_in(dataset: Tree, collate_fn: Any, called_ids: set[int]) -> list[str]:
    """Those in the Dataset's own attributes that only its samples could run."""
    of_collate = Tree(collate_fn, QUICK_WALK_OBJECTS)
    has_steps = bool(of_collate.children)
    of_collate.release()
    if has_steps:
        return []
    nodes = [node for node in dataset.descendants() if _is_random(node) and _is_the_datasets_own(node, dataset)]
    # A stream may run them for many samples at once, and a Dataset in its own threads.
    if any(id(node.target) in called_ids for node in nodes):
        return []
    return list(dict.fromkeys(step_name(node.target) for node in nodes))


def _is_random(node: Node) -> bool:
    """Kornia's steps are usually called on batches."""
    chance = getattr(node.target, "__dict__", {}).get("p")
    if node.children or package_of(node.target) in ("", "kornia", "torch") or chance == 0:
        return False
    return bool(_RANDOM_NAME.search(step_name(node.target))) or (isinstance(chance, float) and chance < 1)


def _is_the_datasets_own(node: Node, dataset: Tree) -> bool:
    """And not that of a trainer, a model or a configuration that it refers to."""
    while node.parent is not dataset and node.parent:
        node = node.parent
    holder = dataset.target
    for key in node.path:
        may_hold = hasattr(type(holder), "__getitem__") or hasattr(type(holder), "__iter__") or library_of(holder)
        if not may_hold or key.kind not in (paths.ATTRIBUTE, paths.ITEM) or _FOR_BATCHES.search(str(key.name)):
            return False
        if any(value is False and _SWITCH.search(name) for name, value in getattr(holder, "__dict__", {}).items()):
            return False
        holder = paths.read(holder, key)
    return True
