"""What the user calls."""

import difflib
import itertools
import os
import warnings
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .changing import apply_to, faster_steps_of, sample_methods_of
from .outline import containers_in, name_of, outline_of, steps_of, texts_of
from .plan import CHECKED, READERS


def speed_up(x: Any) -> Any:
    """Makes a transform, a Dataset or a DataLoader faster, in place, and returns it.

    It raises ValueError, and changes nothing, unless it finds the steps as they were checked.
    """
    if os.environ.get("TRANSFORMS_BENCH_SPEED_UP") == "0":
        return x
    loader = loader_of(x)
    root = x if loader is None else loader.dataset
    if not sample_methods_of(type(root)) or type(root).__module__ in ("builtins", "functools"):
        raise ValueError(f"speed_up cannot change a {type(root).__name__}. Give it the Dataset, or the Compose.")
    if difference := _difference_in(root):
        remedy = "Run `transforms-bench tune` again, or leave the call out for these steps."
        raise ValueError(f"speed_up changed nothing: {difference}. {remedy}")
    if callable(root) and any(reader.kept or reader.is_lazy for reader in READERS):
        warnings.warn("To have images read faster too, give speed_up the Dataset or the DataLoader.", stacklevel=2)
    apply_to(root)
    if loader is not None and not vars(loader).get("_is_sped_up"):
        vars(loader)["_is_sped_up"] = True
        _restart_workers(loader)
    return x


def loader_of(x: Any) -> Any:
    """The DataLoader that it is, or that it wraps, as timm's and WebDataset's loaders do."""
    if isinstance(x, DataLoader):
        return x
    attributes = getattr(x, "__dict__", {}).values() if hasattr(x, "__iter__") else []
    held = [value[0] if isinstance(value, list) and value else value for value in attributes]
    loaders = [value for value in held if isinstance(value, DataLoader) and containers_in(value.dataset)]
    return loaders[0] if len(loaders) == 1 else None


def _difference_in(root: Any) -> str:
    """Empty where all is as it was checked."""
    expected = [checked.outline for checked in CHECKED]
    containers = containers_in(root)
    found = [_outline_when_changed(container) for container in containers]
    missing = [outline for outline in expected if outline not in found]
    others = [outline for outline in found if outline not in expected]
    if missing and others:
        nearest = max(others, key=lambda outline: _likeness(outline, missing[0]))
        pairs = itertools.zip_longest(missing[0], nearest, fillvalue="no step")
        checked, instead = next(pair for pair in pairs if pair[0] != pair[1])
        return f"this {name_of(root)} has {instead.strip()} where the list that was checked has {checked.strip()}"
    # A transform may well be only one of those that a Dataset has.
    if missing and not (callable(root) and found):
        return f"it found no list of steps with {missing[0][1].strip()} in this {name_of(root)}"
    for container, outline in zip(containers, found):
        holds_checked = any(texts_of(inner) in expected for inner in containers_in(container)[1:])
        if holds_checked and outline in others and len(steps_of(container)) > 1:
            return f"the steps were not checked within a list of {', '.join(map(name_of, steps_of(container)))}"
    return ""


def _outline_when_changed(container: Any) -> list[str]:
    """An earlier call has verified it, and later edits only bring the original steps back."""
    earlier = [faster_steps_of(line.step) for line in outline_of(container)]
    return next((faster.outline for faster in earlier if faster), texts_of(container))


def _likeness(outline: list[str], other: list[str]) -> float:
    return difflib.SequenceMatcher(None, " ".join(outline).split(), " ".join(other).split()).ratio()


def _restart_workers(loader: Any) -> None:
    """Workers that are running have their own copies of the Dataset."""
    for name, value in list(vars(loader).items()):
        if isinstance(value, _BaseDataLoaderIter) and loader.num_workers:
            warnings.warn("speed_up starts the running workers again, so they draw other random numbers.", stacklevel=3)
            # torch starts its persistent workers when it needs them. A subclass expects its iterator to be there.
            setattr(loader, name, None if name == "_iterator" else loader._get_iterator())
