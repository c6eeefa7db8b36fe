"""Steps and variants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...model.enums import Kind
from ...model.ids import Group, VariantId, distinct_names, format_point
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
class Variant:
    """One pipeline: a list of steps or a user's Dataset, with how it is to be run."""

    name: str
    labels: dict[str, Any]
    # Each is a Step. While `build_variants` is at work, one may still be a recipe, which a study can edit.
    steps: list[Any]
    api_version: str = "v2"
    # In place of steps.
    dataset: UserDataset | None = None
    # Steps that run first, off the clock.
    setup: list[Any] = field(default_factory=list)
    # The values of a sweep that it stands for.
    point: dict[str, Any] = field(default_factory=dict)
    kind: Kind = Kind.CLASSIFICATION
    group: Group = field(default_factory=Group)
    threads: int = 1
    device: str = "cpu"
    # height, width
    image_size: tuple[int, int] | None = None
    memory_layout: str | None = None
    dtype: str | None = None
    decoder: str | None = None
    loops: bool = False
    # Timing the transforms inside its steps too costs about a µs for each.
    times_inner_spans: bool = True
    # The settings of the process that its steps have changed.
    own_settings: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> VariantId:
        return VariantId(self.name, format_point(self.point))

    def step_names(self) -> list[str]:
        return names_of(self.steps)

    def has_stages(self) -> bool:
        """Whether its times add up to all that a sample costs."""
        return not (self.setup or self.dtype or self.loops)


def transform_of(part: Any) -> str:
    return part.name if isinstance(part, Step) else str(part["transform"])


def names_of(parts: list[Any]) -> list[str]:
    return distinct_names(map(transform_of, parts))
