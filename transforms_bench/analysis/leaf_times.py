"""A variant's time by its innermost steps, since nobody can act on "Compose is slow"."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..model.ids import NO_TRANSFORM
from .summary import StepFigures


def leaf_times(steps: Iterable[StepFigures]) -> dict[str, float]:
    """Mean µs over all samples. Inner steps of one kind count together, as those of a sample's several views do."""
    times: dict[str, float] = defaultdict(float)

    def add(step: StepFigures, name: str, time_us: float) -> None:
        for child in step.children:
            # An inner span's mean is over the samples that took it.
            child_us = child.mean * child.taken
            add(child, re.sub(r" #\d+$", "", child.name), child_us)
            time_us -= child_us
        times[f"the code of {name} between its steps" if step.children else name] += max(time_us, 0)

    for step in steps:
        if step.name != NO_TRANSFORM:
            add(step, step.name, step.mean)
    return dict(times)


def slowest_leaf(steps: Iterable[StepFigures]) -> tuple[str, float]:
    return max(leaf_times(steps).items(), key=lambda leaf: leaf[1], default=("", 0))
