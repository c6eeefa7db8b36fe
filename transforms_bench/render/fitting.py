"""Fitting blocks into a pull-request comment: few lines in view, and no more characters than GitHub takes."""

import bisect
from collections.abc import Callable

from msgspec.structs import replace

from ..analysis.findings import name_list
from .blocks import Block, Bullets, Code, Details, Heading, Paragraph, Table

# A block as it will stand in the comment, with the blank line after it.
Spell = Callable[[Block], str]

# GitHub takes 65,536. The rest is for the note on what was left out, and for whatever a workflow adds.
MOST_CHARACTERS = 64_000
LINES_IN_VIEW = 42
_FOLDS_AT_THE_END = 6
_LEAST_ITEMS = 3
_LONGEST_TITLE = 100
_LEAST_SHARE = 1000


def fold_overflow(blocks: list[Block], spell: Spell) -> list[Block]:
    """What does not fit in view goes into one fold, before those that end the report."""
    end = len(blocks)
    while end and len(blocks) - end < _FOLDS_AT_THE_END and isinstance(blocks[end - 1], Details):
        end -= 1
    room = LINES_IN_VIEW
    shown = list[Block]()
    rest = blocks[:end]
    while rest and (lines := 2 if isinstance(rest[0], Details) else spell(rest[0]).count("\n")) <= room:
        shown.append(rest.pop(0))
        room -= lines
    if not rest:
        return blocks
    # Only a list, or a table with the most telling rows first, is worth beginning.
    first = rest[0]
    items = room - lines + _length(rest[0])
    if (isinstance(first, Bullets) or (isinstance(first, Table) and first.ranked)) and items >= _LEAST_ITEMS:
        shown.append(_part(first, slice(items)))
        rest[0] = _part(first, slice(items, None))
    while shown and isinstance(shown[-1], Heading):
        rest.insert(0, shown.pop())
    title = f"{rest[0].text}, and the rest" if isinstance(rest[0], Heading) else "The rest"
    return [*shown, Details(title, rest), *blocks[end:]]


def cut_to_size(blocks: list[Block], spell: Spell) -> list[Block]:
    """The longest blocks are cut to one length, so that the short ones stay whole. A note says what is missing."""
    losses: list[str] = []
    kept = _share(blocks, MOST_CHARACTERS, spell, losses, "the text in view")
    if not losses:
        return blocks
    named = name_list(list(dict.fromkeys(losses)))
    return [
        *kept,
        Paragraph(f"Left out, to fit a GitHub comment: parts of {named}. The text and HTML reports have all."),
    ]


def _share(blocks: list[Block], room: int, spell: Spell, losses: list[str], where: str) -> list[Block]:
    """`losses` gets the title of each part that is cut."""
    sizes = [len(spell(block)) for block in blocks]
    if sum(sizes) <= room:
        return blocks
    most = bisect.bisect(range(max(sizes)), room, key=lambda cap: sum(min(size, cap) for size in sizes)) - 1
    # Of very many blocks, it is better to keep the first than a stub of each.
    kept = list[Block]()
    most = max(most, _LEAST_SHARE)
    for block, size in zip(blocks, sizes, strict=True):
        if size > min(most, room):
            losses += [] if isinstance(block, Details) else [where]
            cut = _cut(block, min(most, room), spell, losses)
        else:
            cut = [block]
        kept += cut
        room -= sum(len(spell(one)) for one in cut)
        if not cut and size <= most:
            losses.append(where)
            break
    return kept


def _cut(block: Block, room: int, spell: Spell, losses: list[str]) -> list[Block]:
    """As much as fits, which may be nothing."""
    if not isinstance(block, Details):
        fitting = bisect.bisect(range(1, _length(block)), room, key=lambda n: len(spell(_part(block, slice(n)))))
        return [_part(block, slice(fitting))] if fitting else []
    title = block.title[:_LONGEST_TITLE]
    ending = Paragraph("Part of this is left out.")
    room -= len(spell(Details(title, [ending])))
    if room < 0 or title != block.title:
        losses.append(title)
    return [Details(title, [*_share(block.blocks, room, spell, losses, title), ending])] if room >= 0 else []


def _length(block: Block) -> int:
    if isinstance(block, Heading | Paragraph | Code):
        return len(block.text)
    return len(block.rows if isinstance(block, Table) else block.items if isinstance(block, Bullets) else block.blocks)


def _part(block: Block, which: slice) -> Block:
    if isinstance(block, Table):
        return replace(block, rows=block.rows[which], total=None if which.stop else block.total)
    if isinstance(block, Bullets):
        return Bullets(block.items[which])
    assert not isinstance(block, Details)
    return replace(block, text=f"{block.text[which]} ...")
