"""The pieces that a report is made of. They hold plain text: each format escapes it in its own way."""

from msgspec import Struct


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
    """Source code, shown as it is."""

    text: str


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


class Details(Struct):
    """Blocks under a title, folded where the format can fold."""

    title: str
    blocks: "list[Block]"


Block = Heading | Paragraph | Bullets | Code | Table | Details
