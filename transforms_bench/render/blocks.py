"""The pieces that a report is made of. They hold plain text: each format escapes it in its own way."""

from dataclasses import dataclass


@dataclass
class Heading:
    text: str


@dataclass
class Paragraph:
    text: str


@dataclass
class Bullets:
    items: list[str]


@dataclass
class Code:
    text: str


@dataclass
class Table:
    headers: list[str]
    rows: list[list[str]]
    # One letter for each column: l or r.
    align: str
    # Set apart below the rows.
    total: list[str] | None = None


@dataclass
class Details:
    """Folded, where the format can fold."""

    title: str
    blocks: "list[Block]"


Block = Heading | Paragraph | Bullets | Code | Table | Details
