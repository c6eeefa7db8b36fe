"""The pieces that a report is made of. They hold plain text: each format escapes it in its own way."""

from collections.abc import Callable

from msgspec import Struct

from ..model.enums import Format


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

    draw: "Callable[[], list[Block]]"


class Details(Struct):
    """What most readers can do without. Markdown and HTML fold it, and text leaves it out, unless --verbose."""

    title: str
    blocks: "list[Block]"
    # These formats always show its blocks, and without the title.
    open_in: tuple[Format, ...] = ()


Text = Title | Lead | Heading | Paragraph | Code
Block = Text | Bullets | Rule | Table | Bars | Picture | Gallery | Illustrations | Details
