"""Blocks as text, for terminals and logs. A terminal gets colour, unless NO_COLOR is set, and lines of its width."""

import os
import re
import textwrap
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import TextIO

from tabulate import tabulate

from ...model.files import harmless
from ..blocks import Bars, Block, Bullets, Code, Heading, Lead, Paragraph, Rule, Table, Title

_RULE = 60
_WIDTH = 116
_LEAST_WIDTH = 40
_BAR_WIDTH = 20
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# From an eighth of a character to a whole one.
_EIGHTHS = "▏▎▍▌▋▊▉█"
_BOLD, _GREEN, _CYAN = 1, 32, 36


@dataclass
class _Screen:
    """What the place of the text can show."""

    width: int = _WIDTH
    has_colour: bool = False

    def paint(self, text: str, code: int) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.has_colour else text

    def wrap(self, text: str, marker: str = "") -> str:
        """The marker leads the first line, and the others are indented to match."""
        wrapper = textwrap.TextWrapper(self.width, marker, "  ", break_long_words=False, break_on_hyphens=False)
        wrapped = []
        for line in text.splitlines():
            wrapped.append(wrapper.fill(_line(line)))
            wrapper.initial_indent = " " * len(marker)
        return "\n".join(wrapped)


def as_text(blocks: list[Block], stream: TextIO | None = None) -> str:
    screen = _Screen()
    if stream and stream.isatty():
        columns = os.get_terminal_size(stream.fileno()).columns
        screen.width = min(columns, _WIDTH) if columns >= _LEAST_WIDTH else _WIDTH
        screen.has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return "".join(
        ("" if _is_attached(before, block) else "\n") + _block(block, screen) + "\n"
        for before, block in pairwise([Rule(), *blocks])
    )


def _is_attached(before: Block, block: Block) -> bool:
    """Whether no blank line stands between them."""
    leads_on = isinstance(before, Heading) or (isinstance(before, Paragraph) and before.text.endswith(":"))
    if leads_on and isinstance(block, Bullets | Code):
        return True
    if isinstance(before, Paragraph) and isinstance(block, Bars):
        return True
    return isinstance(before, Title | Rule) or isinstance(block, Rule)


def _block(block: Block, screen: _Screen) -> str:
    match block:
        case Title(text):
            return f"{'#' * _RULE}\n{_line(text)}\n{'#' * _RULE}"
        case Lead(text):
            return screen.paint(screen.wrap(text), _BOLD)
        case Heading(text):
            return _line(text)
        case Paragraph(text):
            return screen.wrap(text)
        case Bullets(items):
            return "\n".join(screen.wrap(item, "- ") for item in items)
        case Code(text):
            return screen.paint(textwrap.indent(harmless(text), "  "), _GREEN)
        case Rule():
            return "-" * _RULE
        case Bars():
            return _bars(block, screen)
    assert isinstance(block, Table)
    return _table(block)


def _line(text: str) -> str:
    """A name must not move the cursor."""
    return harmless(_CONTROL_CHARACTERS.sub(" ", text))


def bar_of(share: float) -> str:
    whole, eighths = divmod(round(min(share, 1) * _BAR_WIDTH * 8), 8)
    return _EIGHTHS[-1] * whole + _EIGHTHS[eighths - 1] * (eighths > 0)


def _bars(bars: Bars, screen: _Screen) -> str:
    name_width = max(len(_line(bar.name)) for bar in bars.parts)
    bar_width = max(len(bar_of(bar.share)) for bar in bars.parts)
    lines = [screen.wrap(f"{bars.title}:")]
    for bar in bars.parts:
        drawn = bar_of(bar.share)
        note = f"{' ' * (bar_width - len(drawn))}  {_line(bar.note)}" if bar.note else ""
        lines.append(f"  {_line(bar.name):{name_width}}  {bar.share:4.0%}  {screen.paint(drawn, _CYAN)}{note}".rstrip())
    return "\n".join(lines)


def _table(table: Table) -> str:
    rows = [list(map(_line, row)) for row in table.rows + ([table.total] if table.total else [])]
    alignments = ["left" if letter == "l" else "right" for letter in table.align] if rows else None
    if table.wide:
        # As plain rows, since tabulate pads a header. Its words stand one above the other, the last at the bottom.
        words = list(zip_longest(*(reversed(_line(header).split()) for header in table.headers), fillvalue=""))[::-1]
        lines = tabulate([*words, *rows], tablefmt="plain", disable_numparse=True, colalign=alignments).split("\n")
        return "\n".join([*lines[: len(words)], "-" * max(map(len, lines)), *lines[len(words) :]])
    lines = tabulate(rows, list(map(_line, table.headers)), disable_numparse=True, colalign=alignments).split("\n")
    if table.total:
        lines.insert(-1, lines[1])
    return "\n".join(lines)
