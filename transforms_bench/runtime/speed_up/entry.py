"""What the user calls."""

import difflib
import itertools
import os
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .changing import apply_to
from .outline import containers_in, name_of, outline_of, texts_of
from .plan import CHECKED


def speed_up(x: Any) -> Any:
    """Makes a transform, a Dataset or a DataLoader faster, in place, and returns it.

    It raises ValueError, and changes nothing, unless it finds the steps as they were checked.
    """
    if os.environ.get("TRANSFORMS_BENCH_SPEED_UP") == "0":
        return x
    loader = loader_of(x)
    root = x if loader is None else loader.dataset
    if not hasattr(root, "__dict__") or type(root).__module__ in ("builtins", "functools"):
        raise ValueError(f"speed_up cannot change a {type(root).__name__}. Give it the Dataset, or the Compose.")
    containers = containers_in(root)
    _verify(root, [texts_of(container) for container in containers])
    was_faster = any(hasattr(line.step, "faster_transforms") for one in containers for line in outline_of(one))
    apply_to(root)
    if loader is not None and not was_faster:
        _restart_workers(loader)
    return x


def loader_of(x: Any) -> Any:
    """The DataLoader that it is, or that it wraps, as timm's and WebDataset's loaders do."""
    if isinstance(x, DataLoader):
        return x
    for value in getattr(x, "__dict__", {}).values():
        for held in value[:1] if isinstance(value, list) else [value]:
            if isinstance(held, DataLoader) and containers_in(held.dataset):
                return held
    return None


def _verify(root: Any, found: list[list[str]]) -> None:
    expected = [checked.outline for checked in CHECKED]
    missing = [outline for outline in expected if outline not in found]
    others = [outline for outline in found if outline not in expected]
    is_one_of_several = callable(root) and found and not others
    if not missing or is_one_of_several:
        return
    if others:
        nearest = max(others, key=lambda outline: _likeness(outline, missing[0]))
        pairs = itertools.zip_longest(missing[0], nearest, fillvalue="no further step")
        checked, instead = next(pair for pair in pairs if pair[0] != pair[1])
        problem = f"it was checked with {checked.strip()}, but this {name_of(root)} has {instead.strip()} there"
    else:
        problem = f"it found no list of steps with {missing[0][1].strip()} in this {name_of(root)}"
    raise ValueError(f"speed_up changed nothing: {problem}. Run `transforms-bench tune` again.")


def _likeness(outline: list[str], other: list[str]) -> float:
    return difflib.SequenceMatcher(None, " ".join(outline).split(), " ".join(other).split()).ratio()


def _restart_workers(loader: Any) -> None:
    """Workers that are running have their own copies of the Dataset."""
    for name, value in list(vars(loader).items()):
        if isinstance(value, _BaseDataLoaderIter) and loader.num_workers:
            # torch starts its persistent workers when it needs them. A subclass expects its iterator to be there.
            setattr(loader, name, None if name == "_iterator" else loader._get_iterator())
