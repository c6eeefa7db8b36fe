"""A variant's time by its innermost steps, since nobody can act on "Compose is slow"."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..model.ids import NO_TRANSFORM, STAGE_WORDS
from ..model.tasks import TARGET_STEPS
from .summary import Contribution, Stages, StepFigures

# Steps that do the same job under another name.
_COUNTERPARTS = {"ConvertImageDtype": "ToDtype", "ToImage": "PILToTensor", TARGET_STEPS["v1"]: TARGET_STEPS["v2"]}
_MOST_DIFFERENCES = 3


def leaf_times(steps: Iterable[StepFigures]) -> dict[str, float]:
    """Mean µs over all samples. Inner steps of one kind count together, as those of a sample's several views do."""
    times: dict[str, float] = defaultdict(float)

    def add(step: StepFigures, name: str, time_us: float) -> None:
        whole_us = time_us
        for child in step.children:
            # An inner span's mean is over the samples that took it.
            child_us = child.mean * child.taken
            add(child, re.sub(r" #\d+$", "", child.name), child_us)
            time_us -= child_us
        times[f"the code of {name} between its steps" if time_us < whole_us / 2 else name] += max(time_us, 0)

    for step in steps:
        if step.name != NO_TRANSFORM:
            add(step, step.name, step.mean)
    return dict(times)


def sample_parts(
    steps: Iterable[StepFigures], stages: Stages | None, line_shares: dict[str, float] | None = None
) -> dict[str, float]:
    """The mean µs of the innermost steps, and of any stages around them. Slow lines stand apart from their stage."""
    parts = leaf_times(steps)
    if stages:
        lines = {line: share * stages.other for line, share in (line_shares or {}).items()}
        parts |= {words: getattr(stages, stage) for stage, words in STAGE_WORDS.items()} | lines
        parts[STAGE_WORDS["other"]] = max(stages.other - sum(lines.values()), 0)
    return parts


def slowest_leaf(steps: Iterable[StepFigures]) -> tuple[str, float]:
    return max(leaf_times(steps).items(), key=lambda leaf: leaf[1], default=("", 0))


def leaf_differences(new: Iterable[StepFigures], old: Iterable[StepFigures]) -> list[Contribution]:
    return differences(leaf_times(new), leaf_times(old))


def differences(after: dict[str, float], before: dict[str, float]) -> list[Contribution]:
    """Between two variants' times by step, the largest first. A step is held against those that it stands for."""
    unmatched = [name for name in before if name not in after]
    found = []
    for name, time_us in after.items():
        others = [name] if name in before else [other for other in unmatched if _stands_for(name, other)]
        unmatched = [other for other in unmatched if other not in others]
        difference_us = time_us - sum(before[other] for other in others)
        found.append(Contribution(name, " + ".join(others) or None, difference_us))
    found += [Contribution(None, name, -before[name]) for name in unmatched]
    return sorted(found, key=lambda contribution: -abs(contribution.difference_us))


def _stands_for(name: str, other: str) -> bool:
    return _COUNTERPARTS.get(name, name) == _COUNTERPARTS.get(other, other)


def main_differences(found: list[Contribution]) -> list[Contribution]:
    """The few that make up a tenth or more of their sum."""
    whole_us = abs(sum(one.difference_us for one in found))
    return [one for one in found[:_MOST_DIFFERENCES] if abs(one.difference_us) >= whole_us / 10]
