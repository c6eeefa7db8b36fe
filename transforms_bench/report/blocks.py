"""The pieces that a report is made of.

They hold plain text, and each format escapes that in its own way. So a user's names stay text everywhere, and a new
block needs no more than a line in each format.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from msgspec import Struct

from ..runtime.model.names import Format


class Title(Struct):
    """The name of a task, above all of its blocks."""

    text: str


class Lead(Struct):
    """The result, which stands out from all else."""

    text: str


class Heading(Struct):
    """The title of the blocks that follow."""

    text: str


class Paragraph(Struct):
    """Running text, which a format may wrap."""

    text: str


class Bullets(Struct):
    """A list of short texts."""

    items: list[str]


class Code(Struct):
    """A command or source code, shown as it is."""

    text: str


class Rule(Struct):
    """A line between two sections, where headings do not stand out."""


class Table(Struct):
    """Rows of text under a header."""

    headers: list[str]
    rows: list[list[str]]
    # One letter for each column: l or r.
    align: str
    # Set apart below the rows.
    total: list[str] | None = None
    # For each cell after a row's first, where a format has colours: from -1, coldest, to 1.
    tints: list[list[float]] = []
    # Its most telling rows come first.
    ranked: bool = False
    # It has so many columns that their headers should break at spaces.
    wide: bool = False


class Bar(Struct):
    """One part of a whole."""

    name: str
    share: float
    note: str = ""


class Bars(Struct):
    """Where some time goes, the largest part first."""

    title: str
    parts: list[Bar]


class Picture(Struct):
    """An image that a page can embed, with its caption."""

    caption: str
    uri: str


class Gallery(Struct):
    """What each variant makes of a few samples."""

    # For each sample's id, a picture from each variant.
    samples: dict[str, list[Picture]]
    note: str = ""


class Illustrations(Struct):
    """Charts and pictures. They are costly, so they are drawn only for a page."""

    draw: Callable[[], list[Block]]


class Details(Struct):
    """What most readers can do without. Markdown and HTML fold it, and text leaves it out, unless --verbose."""

    title: str
    blocks: list[Block]
    # These formats always show its blocks, and without the title.
    open_in: tuple[Format, ...] = ()


Text = Title | Lead | Heading | Paragraph | Code
Block = Text | Bullets | Rule | Table | Bars | Picture | Gallery | Illustrations | Details


# --- A report, and how it becomes one list of blocks for a format to print.
#
# Every command says the same three things: its answer, the problems that qualify it, and the body of figures behind it.
# A terminal leaves its reader at the end, so there the answer comes last. A page and a comment begin with it.

# Each sentence of the cause takes the place of a bar, so that an answer stays within a dozen lines.
_MOST_BARS = 5
_LEAST_BARS = 3


class Next(msgspec.Struct):
    """What the reader should do now."""

    # Its name for programs. Where it is the remedy of a warning or a finding, it is the kind of that.
    kind: str
    # It goes on from "Next:".
    text: str
    # A command to run, or lines to add.
    code: str = ""


class Answer(msgspec.Struct):
    """The result, its cause, and what to do next."""

    result: str
    next: Next
    cause: list[str] = []
    bars: Bars | None = None
    # The result's name for programs, such as a verdict.
    kind: str = "measured"

    def cause_blocks(self, verbose: bool = False) -> list[Block]:
        blocks: list[Block] = [Paragraph("\n".join(self.cause))] if self.cause else []
        if self.bars:
            most = None if verbose else max(_MOST_BARS - len(self.cause), _LEAST_BARS)
            blocks.append(Bars(self.bars.title, self.bars.parts[:most]))
        return blocks

    def blocks(self, verbose: bool) -> list[Block]:
        step: list[Block] = [Paragraph(f"Next: {self.next.text}"), *([Code(self.next.code)] if self.next.code else [])]
        return [Lead(self.result), *self.cause_blocks(verbose), *step]


@dataclass
class Report:
    """What a command has to say, in the forms that the formats need."""

    title: str
    answer: Answer
    # Failures, findings and warnings. They stay with the answer even where that is all that was asked for.
    problems: list[str] = field(default_factory=list)
    body: list[Block] = field(default_factory=list)
    # For JSON.
    content: msgspec.Struct | None = None
    # For CSV, the header first.
    rows: Callable[[], Iterable[Sequence[Any]]] = tuple
    brief: bool = False
    verbose: bool = False

    def shown(self, brief: bool | None, verbose: bool | None) -> Report:
        return replace(self, brief=bool(brief), verbose=bool(verbose))

    def blocks(self, format: Format) -> list[Block]:
        answer = self.answer.blocks(self.verbose)
        problems: list[Block] = [Bullets(self.problems)] if self.problems else []
        body = [] if self.brief else list(self._unfolded(self.body, format))
        return [*body, *problems, *answer] if format == Format.TEXT else [*answer, *problems, *body]

    def _unfolded(self, blocks: list[Block], format: Format) -> Iterator[Block]:
        for block in blocks:
            if isinstance(block, Illustrations):
                yield from block.draw() if format == Format.HTML else []
            elif not isinstance(block, Details):
                yield block
            elif inner := list(self._unfolded(block.blocks, format)):
                if format in block.open_in:
                    yield from inner
                elif self.verbose:
                    yield from (Heading(block.title), *inner)
                elif format != Format.TEXT:
                    yield Details(block.title, inner)

    def fields(self) -> dict[str, Any]:
        assert self.content
        return msgspec.to_builtins(self.content) | {"answer": msgspec.to_builtins(self.answer)}
