"""Steps and variants, and the drafts that they are made from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...model.enums import Kind
from ...model.ids import END_TO_END, TOTAL, VariantId
from .user_dataset import UserDataset


@dataclass
class Step:
    name: str
    call: Callable[..., Any]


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
    feed: UserDataset | None = None
    # Parts that run first, off the clock.
    setup: list[Any] = field(default_factory=list)
    # Fields of its Variant that no sweep sets.
    fixed: dict[str, Any] = field(default_factory=dict)

    def step_names(self) -> list[str]:
        return names_of(self.parts)


@dataclass
class Variant:
    id: VariantId
    labels: dict[str, Any]
    steps: list[Step]
    kind: Kind
    api_version: str = "v2"
    threads: int = 1
    device: str = "cpu"
    # height, width
    image_size: tuple[int, int] | None = None
    memory_layout: str | None = None
    dtype: str | None = None
    setup: list[Step] = field(default_factory=list)
    loops: bool = False
    # Whether the transforms inside its steps are timed too, which costs about a µs for each.
    opened: bool = True
    decoder_name: str | None = None
    decoder: Callable[[bytes, bool], Any] | None = None
    # A user's Dataset. Its steps are then the transforms that were found in it.
    feed: UserDataset | None = None
    # The objects in it that have generators of their own.
    seeded: list[Any] = field(default_factory=list)
    # The settings of the process that its steps have changed.
    own_settings: dict[str, Any] = field(default_factory=dict)

    def has_stages(self) -> bool:
        """Whether its times add up to all that a sample costs."""
        return not (self.setup or self.dtype or self.loops)


def names_of(parts: list[Any]) -> list[str]:
    return distinct(part.name if isinstance(part, Step) else part["transform"] for part in parts)


def distinct(names: Iterable[str]) -> list[str]:
    """Resize, Resize #2. "Total" is taken by the tables."""
    taken = {TOTAL, END_TO_END}
    result = []
    for name in names:
        candidate = name
        number = 1
        while candidate in taken:
            number += 1
            candidate = f"{name} #{number}"
        taken.add(candidate)
        result.append(candidate)
    return result
