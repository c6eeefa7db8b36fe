"""The Markdown report: a pull-request comment, with the verdict first and the details folded."""

import html
import re

from ...model.enums import Format
from ..blocks import Bars, Block, Bullets, Code, Details, Heading, Lead, Paragraph, Rule, Table, Title
from ..export import Report
from ..fitting import cut_to_size, fold_overflow
from .text import bar_of

_MARKUP = re.compile(
    r"""(?P<mention>(?<!\w)[@\#][A-Za-z0-9][\w-]*)  # GitHub would notify a person or link an issue.
    | [\\`*\[\]|~$] | (?<![^\W_])_ | _(?![^\W_]) | ^[-+=\#] | (?<=:)/(?=/)""",
    re.VERBOSE,
)


def export(report: Report) -> list[str]:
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
    return "\n".join(_block(block) + "\n" for block in blocks)


def _spaced(block: Block) -> str:
    return _block(block) + "\n\n"


def _block(block: Block) -> str:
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
