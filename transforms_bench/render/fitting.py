"""Fitting blocks into a pull-request comment: few lines in view, and no more characters than GitHub takes."""

import bisect
from collections.abc import Callable

from msgspec.structs import replace

from ..analysis.findings import name_list
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table, Text, Title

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
