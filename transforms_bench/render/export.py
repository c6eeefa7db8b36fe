"""A report, and the one interface of the formats."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from ..analysis.times import Distributions
from ..model.enums import Format
from ..model.files import harmless
from .blocks import Block

# Both by task: the histograms, and a Gallery.
Illustrations = tuple[dict[str, Distributions | None], dict[str, Any]]


@dataclass
class Report:
    """What a command has to say, in the forms that the formats need."""

    # Each format lays a Summary out in its own way. Anything else comes with a title and blocks.
    content: msgspec.Struct
    # The header first.
    rows: Iterable[Sequence[Any]]
    title: str = ""
    blocks: list[Block] = field(default_factory=list)
    # What comes before those blocks. With `brief`, it stands alone.
    answer: list[Block] = field(default_factory=list)
    brief: bool = False
    # Called only by a format that can show them.
    illustrations: Callable[[], Illustrations] = lambda: ({}, {})
    charts: Callable[[], list[Any]] = list

    def shown_blocks(self, charts: Sequence[Any] = ()) -> list[Any]:
        return self.answer if self.brief and self.answer else [*self.answer, *charts, *self.blocks]


class Exporter(Protocol):
    """A module in `formats`, which writes a report in one format."""

    def export(self, report: Report) -> Iterable[str]:
        """In pieces, to be written one after the other."""


def export(report: Report, format: Format) -> Iterable[str]:
    exporter: Exporter = importlib.import_module(f".formats.{format}", __package__)
    return map(harmless, exporter.export(report))
