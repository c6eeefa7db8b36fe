"""Writing a report as text, Markdown, HTML, CSV or JSON.

The first three show its blocks. CSV has its rows, and JSON its summary with the answer. Control characters are escaped
in all of them, so that no name can steer a terminal.
"""

from __future__ import annotations

import bisect
import csv
import html
import io
import itertools
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import pairwise, zip_longest
from typing import Any, TextIO

import msgspec
from msgspec.structs import replace
from tabulate import tabulate

from ..results.store import encode_json
from ..runtime.model.files import harmless
from ..runtime.model.names import Format
from .blocks import Bars, Block, Bullets, Code, Details, Heading, Lead, Paragraph, Report, Rule, Table, Text, Title
from .words import name_list


def export(report: Report, format: Format, stream: TextIO | None = None) -> Iterable[str]:
    """In pieces, to be written one after the other. Text suits the `stream`, if that is a terminal."""
    if format == Format.TEXT:
        return [as_text(report.blocks(format), stream)]
    writers: dict[Format, Callable[[Report], Iterable[str]]] = {
        Format.MARKDOWN: _as_markdown,
        Format.CSV: _as_csv,
        Format.JSON: _as_json,
        Format.HTML: _as_html,
    }
    return map(harmless, writers[format](report))


# --- Blocks as text, for terminals and logs. A terminal gets colour, unless NO_COLOR is set, and lines of its width.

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
        ("" if _is_attached(before, block) else "\n") + _text_block(block, screen) + "\n"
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


def _text_block(block: Block, screen: _Screen) -> str:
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


# --- The Markdown report: a pull-request comment, with the verdict first and the details folded.

_MARKUP = re.compile(
    r"""(?P<mention>(?<!\w)[@\#][A-Za-z0-9][\w-]*)  # GitHub would notify a person or link an issue.
    | [\\`*\[\]|~$] | (?<![^\W_])_ | _(?![^\W_]) | ^[-+=\#] | (?<=:)/(?=/)""",
    re.VERBOSE,
)


def _as_markdown(report: Report) -> list[str]:
    return [_blocks(cut_to_size(fold_overflow(_plain(report.blocks(Format.MARKDOWN)), _spaced), _spaced))]


def _plain(blocks: list[Block]) -> list[Block]:
    """With bars as tables and without rules, which leaves fewer kinds of block to fit."""
    plain: list[Block] = []
    for block in blocks:
        if isinstance(block, Bars):
            rows = [[bar.name, f"{bar.share:.0%}", f"{bar_of(bar.share)} {bar.note}"] for bar in block.parts]
            plain.append(Table([block.title, "", ""], rows, "lrl"))
        elif isinstance(block, Details):
            plain.append(Details(block.title, _plain(block.blocks)))
        elif not isinstance(block, Rule):
            plain.append(block)
    return plain


def escape(text: str) -> str:
    plain = html.escape(" ".join(text.split()), quote=False)
    return _MARKUP.sub(lambda found: f"`{found[0]}`" if found["mention"] else f"\\{found[0]}", plain)


def _blocks(blocks: list[Block]) -> str:
    return "\n".join(_markdown_block(block) + "\n" for block in blocks)


def _spaced(block: Block) -> str:
    return _markdown_block(block) + "\n\n"


def _markdown_block(block: Block) -> str:
    match block:
        case Lead(text):
            return f"### {escape(text)}"
        case Title(text) | Heading(text):
            return f"#### {escape(text)}"
        case Paragraph(text):
            return escape(text)
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{text}\n{fence}"
        case Details(title, blocks):
            summary = html.escape(" ".join(title.split()), quote=False)
            return f"<details><summary>{summary}</summary>\n\n{_blocks(blocks)}\n</details>"
        case Table(headers, rows, align, total):
            cells = [[escape(cell) for cell in row] for row in [headers, *rows]]
            cells.insert(1, [":--" if letter == "l" else "--:" for letter in align])
            if total:
                cells.append([f"**{escape(cell)}**" for cell in total])
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
    raise TypeError(block)


# --- Fitting blocks into a pull-request comment: few lines in view, and no more characters than GitHub takes.

# A block as it will stand in the comment, with the blank line after it.
Render = Callable[[Block], str]

# GitHub takes 65,536. The rest is for the note on what was left out, and for whatever a workflow adds.
MOST_CHARACTERS = 64_000
LINES_IN_VIEW = 42
_FOLDS_AT_THE_END = 6
# A closed fold shows its title and a blank line.
_LINES_OF_A_FOLD = 2
_LEAST_ITEMS = 3
_LONGEST_TITLE = 100
# In characters. Of very many blocks, it is better to keep the first than a stub of each.
_LEAST_SHARE = 1000


def fold_overflow(blocks: list[Block], render: Render) -> list[Block]:
    """What does not fit in view goes into one fold, before those that end the report."""
    end = len(blocks)
    while end and len(blocks) - end < _FOLDS_AT_THE_END and isinstance(blocks[end - 1], Details):
        end -= 1
    room = LINES_IN_VIEW
    shown = list[Block]()
    rest = blocks[:end]
    while rest and _lines_in_view(rest[0], render) <= room:
        block = rest.pop(0)
        shown.append(block)
        room -= _lines_in_view(block, render)
    if not rest:
        return blocks
    first = rest[0]
    excess_lines = _lines_in_view(first, render) - room
    items = _length(first) - excess_lines
    if _is_worth_beginning(first) and items >= _LEAST_ITEMS:
        shown.append(_part(first, slice(items)))
        rest[0] = _part(first, slice(items, None))
    while shown and isinstance(shown[-1], Heading | Title):
        rest.insert(0, shown.pop())
    title = f"{rest[0].text}, and the rest" if isinstance(rest[0], Heading | Title) else "The rest"
    return [*shown, Details(title, rest), *blocks[end:]]


def _lines_in_view(block: Block, render: Render) -> int:
    return _LINES_OF_A_FOLD if isinstance(block, Details) else render(block).count("\n")


def _is_worth_beginning(block: Block) -> bool:
    """Only a list is, or a table with the most telling rows first."""
    return isinstance(block, Bullets) or (isinstance(block, Table) and block.ranked)


def cut_to_size(blocks: list[Block], render: Render) -> list[Block]:
    """The longest blocks are cut to one length, so that the short ones stay whole. A note says what is missing."""
    losses: list[str] = []
    kept = _share(blocks, MOST_CHARACTERS, render, losses, "the text in view")
    if not losses:
        return blocks
    named = name_list(list(dict.fromkeys(losses)))
    return [
        *kept,
        Paragraph(f"Left out, to fit a GitHub comment: parts of {named}. The HTML report has all."),
    ]


def _share(blocks: list[Block], room: int, render: Render, losses: list[str], where: str) -> list[Block]:
    """`losses` gets the title of each part that is cut."""
    sizes = [len(render(block)) for block in blocks]
    if sum(sizes) <= room:
        return blocks
    most = max(_largest_cap(sizes, room), _LEAST_SHARE)
    kept = list[Block]()
    for block, size in zip(blocks, sizes, strict=True):
        allowed = min(most, room)
        if size > allowed:
            # A fold names its own losses.
            if not isinstance(block, Details):
                losses.append(where)
            cut = _cut(block, allowed, render, losses)
        else:
            cut = [block]
        kept += cut
        room -= sum(len(render(one)) for one in cut)
        if not cut and size <= most:
            losses.append(where)
            break
    return kept


def _largest_cap(sizes: list[int], room: int) -> int:
    """The greatest length to which the longer blocks can be cut, so that all fit."""

    def total(cap: int) -> int:
        return sum(min(size, cap) for size in sizes)

    return bisect.bisect(range(max(sizes)), room, key=total) - 1


def _cut(block: Block, room: int, render: Render, losses: list[str]) -> list[Block]:
    """As much as fits, which may be nothing."""
    if not isinstance(block, Details):
        fitting = bisect.bisect(range(1, _length(block)), room, key=lambda n: len(render(_part(block, slice(n)))))
        return [_part(block, slice(fitting))] if fitting else []
    title = block.title[:_LONGEST_TITLE]
    ending = Paragraph("Part of this is left out.")
    room -= len(render(Details(title, [ending])))
    if room < 0 or title != block.title:
        losses.append(title)
    if room < 0:
        return []
    inner = _share(block.blocks, room, render, losses, title)
    return [Details(title, [*inner, ending])]


def _length(block: Block) -> int:
    if isinstance(block, Text):
        return len(block.text)
    if isinstance(block, Table):
        return len(block.rows)
    if isinstance(block, Bullets):
        return len(block.items)
    assert isinstance(block, Details)
    return len(block.blocks)


def _part(block: Block, which: slice) -> Block:
    if isinstance(block, Table):
        return replace(block, rows=block.rows[which], total=None if which.stop else block.total)
    if isinstance(block, Bullets):
        return Bullets(block.items[which])
    assert isinstance(block, Text)
    return replace(block, text=f"{block.text[which]} ...")


# --- The HTML report: one file that needs no network and runs no script.

_FASTER = "86, 180, 233"
_SLOWER = "230, 159, 0"


def _colour(tint: float) -> str:
    return f"rgba({_SLOWER if tint > 0 else _FASTER}, {min(abs(tint), 1):.2f})"


def _as_html(report: Report) -> list[str]:
    import jinja2  # Only now, since it takes long.

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.undefined = jinja2.StrictUndefined
    environment.filters["kind"] = lambda part: type(part).__name__
    environment.filters["colour"] = _colour
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text("utf-8"))
    page = template.render(title=report.title, parts=report.blocks(Format.HTML))
    # Entities, so that the page is right whatever encoding it passes through.
    return [page.encode("ascii", "xmlcharrefreplace").decode() + "\n"]


# --- CSV: raw rows, for a spreadsheet or a data frame.

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_IN_PIECE = 10_000


def _as_csv(report: Report) -> Iterator[str]:
    """In pieces, since a merged result may have millions of rows."""
    rows = iter(report.rows())
    while batch := list(itertools.islice(rows, _ROWS_IN_PIECE)):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in batch)
        yield text.getvalue()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a name such as =A1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


# --- JSON: all that a report says, for programs.


def _as_json(report: Report) -> list[str]:
    return [msgspec.json.format(encode_json(report.fields())).decode() + "\n"]
