"""What to build for one task: plain data that can be sent to another interpreter. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .draws import Draw
from .enums import DEFAULT_TARGET_KEYS, TARGET_KEYS, Kind

# The task of variants that a study declares or a program passes in.
IN_MEMORY = ""

# A transform's name under "transform", and its arguments.
Recipe = dict[str, Any]


@dataclass
class TaskSpec:
    """What to build for one task. Most fields are the study's options of the same names."""

    task: str
    name: str
    kind: Kind
    has_masks: bool = True
    input_types: list[str] = field(default_factory=list)
    api_versions: list[str] = field(default_factory=list)
    target_keys: list[str] = field(default_factory=lambda: ["default"])
    like_for_like: bool = False
    variants: list[dict[str, Any]] = field(default_factory=list)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    setup: list[Any] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    loop: bool = False
    threads: list[int] = field(default_factory=lambda: [1])
    device: str = "cpu"
    cold_heap: bool = False
    decoders: list[str] = field(default_factory=list)
    # Whether the variant is a running script's DataLoader. The script's file is then the task.
    script: bool = False
    # For a user's Dataset, which draws its own samples.
    seed: int = 0
    num_samples: int = 1000
    time_limit: float = 60.0
    # Whether a measurement may fetch a whole batch, as a DataLoader does. `profile` and `tune` look at single samples.
    whole_batches: bool = True
    # Whether a Dataset may make a sample before it is described, to show which steps it calls.
    observes_steps: bool = False
    # The samples on which the variants in several processes have agreed.
    draw: Draw | None = None


class Untimed:
    """The set-up steps that `untimed()` has marked."""

    def __init__(self, steps: tuple[Any, ...]) -> None:
        self.steps = steps

    def __call__(self, *_: Any, **__: Any) -> Any:
        # Whatever calls it is on the clock.
        raise TypeError("untimed() works only at the start of a variant's own list of steps. Move it there")


def untimed(*steps: Any) -> Untimed:
    """Set-up steps, which run off the clock. They stand at the start of a variant: `[untimed(ToImage()), resize]`."""
    return Untimed(steps)


def is_user_file(task: str) -> bool:
    return task.lower().endswith(".py")


def expand_target_keys(setting: str) -> tuple[str, ...]:
    if setting == "default":
        return DEFAULT_TARGET_KEYS
    if setting == "all":
        return TARGET_KEYS
    return tuple(setting.split(","))


def step(transform: str, **arguments: Any) -> Recipe:
    return {"transform": transform, **arguments}
