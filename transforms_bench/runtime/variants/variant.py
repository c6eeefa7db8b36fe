"""Steps and variants, and the drafts that they are made from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...model.enums import Kind
from ...model.ids import Group, VariantId, distinct_names
from .keywords import KeywordStep
from .user_dataset import UserDataset


@dataclass
class Step:
    """A named callable."""

    name: str
    call: Callable[..., Any]
    # Its name without the number that tells two of a kind apart.
    transform: str | None = None

    @property
    def target(self) -> Any:
        """The user's own object, where the call is an adapter of ours."""
        return self.call.transform if isinstance(self.call, KeywordStep) else self.call


@dataclass
class Draft:
    """A variant that can still be edited: each part is a recipe or a user's own Step."""

    name: str
    labels: dict[str, Any]
    parts: list[Any]
    api_version: str = "v2"
    # The sweep values that it stands for.
    point: dict[str, Any] = field(default_factory=dict)
    # In place of parts.
    dataset: UserDataset | None = None
    # Parts that run first, off the clock.
    setup: list[Any] = field(default_factory=list)
    # Fields of its Variant that no sweep sets.
    fixed: dict[str, Any] = field(default_factory=dict)

    def step_names(self) -> list[str]:
        return names_of(self.parts)


@dataclass
class Variant:
    """One pipeline that is ready to be timed: a list of steps or a user's Dataset, with how it is to be run."""

    id: VariantId
    labels: dict[str, Any]
    steps: list[Step]
    kind: Kind
    api_version: str = "v2"
    group: Group = field(default_factory=Group)
    threads: int = 1
    device: str = "cpu"
    # height, width
    image_size: tuple[int, int] | None = None
    memory_layout: str | None = None
    dtype: str | None = None
    setup: list[Step] = field(default_factory=list)
    loops: bool = False
    # Timing the transforms inside its steps too costs about a µs for each.
    times_inner_spans: bool = True
    decoder_name: str | None = None
    # In place of steps.
    dataset: UserDataset | None = None
    # The settings of the process that its steps have changed.
    own_settings: dict[str, Any] = field(default_factory=dict)

    def has_stages(self) -> bool:
        """Whether its times add up to all that a sample costs."""
        return not (self.setup or self.dtype or self.loops)


def transform_of(part: Any) -> str:
    return part.name if isinstance(part, Step) else str(part["transform"])


def names_of(parts: list[Any]) -> list[str]:
    return distinct_names(map(transform_of, parts))
