"""The report of a plan whose groups are a table: a row for each transform, and a column for each kind of input."""

import math
from collections import Counter
from dataclasses import dataclass

from ..analysis.summary import BenchmarkSummary, Change, Changes, Summary, TableSummary
from ..model.enums import Agreement, Verdict
from ..model.ids import Group
from .answer import MOST_NAMED, outputs_sentence
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .numbers import amount, change, change_interval, count, level

_COLUMNS = "A number is an image's side in pixels, and CL is channels_last."
_SURE = (Verdict.SLOWER, Verdict.FASTER)
# These get the full colour.
_TINTED_RATIO = 1.5
_TINTED_US = 100_000


@dataclass
class _Cell:
    """What one case shows in the table."""

    text: str = ""
    tint: float = 0


def table_blocks(benchmark: BenchmarkSummary, summary: Summary, fold: bool) -> list[Block]:
    """`fold` puts the whole table away where a shorter one says what changed."""
    table = benchmark.table
    assert table
    blocks: list[Block] = []
    for changes in benchmark.changes:
        blocks += _between_builds(changes, benchmark, summary.threshold, fold)
    if not benchmark.changes:
        cells = {benchmark.ids[one.name].name: _time_cell(one.total.mean) for one in benchmark.variants}
        cells |= _failed_cells(benchmark, None)
        blocks = [Heading("Mean µs for one call"), _grid(table, table.rows, cells), Paragraph(_COLUMNS)]
    return blocks + _left_out(table)


def table_headline(summary: Summary) -> str:
    benchmark = summary.benchmarks[0]
    assert benchmark.table
    if not benchmark.variants:
        return "Nothing was measured."
    return f"{count(len(benchmark.variants), 'case')} of {count(len(benchmark.table.rows), 'transform')} timed."


def table_answer(benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    if benchmark.changes:
        return [sentence for changes in benchmark.changes for sentence in _changed(changes, benchmark, summary)]
    slowest = sorted(benchmark.variants, key=lambda one: -one.total.mean)[:MOST_NAMED]
    named = ", ".join(f"'{one.name}' ({amount(one.total.mean)} µs)" for one in slowest)
    return [f"Of {count(len(benchmark.variants), 'case')}, the slowest: {named}."] if slowest else []


def _changed(changes: Changes, benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    sentences = []
    for verdict in _SURE:
        largest: dict[str, Change] = {}
        for entry in _ranked(changes, verdict):
            largest.setdefault(entry.step, entry)
        named = [
            f"{one.step} on {one.input} by {change(one.ratio)} ({change_interval(one)})" for one in largest.values()
        ]
        if named:
            claim = f"'{changes.new}' is {verdict} than '{changes.old}' in {count(len(named), 'transform')}"
            sentences.append(f"{claim}. The largest change: {'; then '.join(named[:MOST_NAMED])}.")
    if not sentences:
        sentences.append(f"No transform in '{changes.new}' is surely faster or slower than in '{changes.old}'.")
    sentences.append(_tally(changes, summary.threshold))
    comparisons = benchmark.comparisons_in(changes.new)
    if differing := sum(one.outputs == Agreement.DIFFERENT for one in comparisons):
        sentences.append(f"The output differs in {count(differing, 'case')}.")
    elif comparisons:
        sentences.append(outputs_sentence(comparisons))
    return sentences


def _tally(changes: Changes, threshold: float) -> str:
    counts = Counter(entry.verdict for entry in changes.entries)
    words = {
        Verdict.SLOWER: f"regressed past {threshold:g}%",
        Verdict.FASTER: "improved",
        Verdict.UNCLEAR: "unclear",
        Verdict.SAME: f"within {threshold:g}%",
        Verdict.SCREENED_OUT: "did not look changed",
    }
    parts = [f"{counts[verdict]:,} {word}" for verdict, word in words.items() if counts[verdict] or verdict in _SURE]
    text = f"Of {count(len(changes.entries), 'case')}: {', '.join(parts)}."
    for side, number in Counter(one.only_in for one in changes.unmatched).items():
        text += f" {count(number, 'case')} ran only in {side}, and could not be compared."
    return text


def _ranked(changes: Changes, verdict: Verdict) -> list[Change]:
    return sorted((one for one in changes.entries if one.verdict == verdict), key=lambda one: -abs(math.log(one.ratio)))


def _time_cell(us: float) -> _Cell:
    return _Cell(amount(us), math.log(max(us, 10) / 10) / math.log(_TINTED_US / 10))


def _change_cell(entry: Change, outputs_differ: bool) -> _Cell:
    figure = f"{entry.ratio - 1:+.0%}"
    mark = "*" if outputs_differ else ""
    if entry.verdict in _SURE:
        tint = math.log(entry.ratio) / math.log(_TINTED_RATIO)
        # Even the least change that counts must show.
        return _Cell(figure + mark, math.copysign(0.15 + abs(tint), tint))
    texts = {Verdict.UNCLEAR: f"{figure}?", Verdict.SAME: "=", Verdict.SCREENED_OUT: "."}
    return _Cell(texts[entry.verdict] + mark)


def _failed_cells(benchmark: BenchmarkSummary, changes: Changes | None) -> dict[str, _Cell]:
    failed = [benchmark.ids[failure.variant] for failure in benchmark.failures]
    if changes:
        failed = [variant for variant in failed if variant.build in (None, changes.old, changes.new)]
    return {variant.name: _Cell("failed") for variant in failed}


def _grid(table: TableSummary, rows: list[str], cells: dict[str, _Cell], ranked: bool = False) -> Table:
    """`cells` go by the names of the cases."""
    columns = [column for column in table.columns if any(str(Group(row, column)) in cells for row in rows)]
    texts = []
    tints = []
    for row in rows:
        own = [cells.get(str(Group(row, column)), _Cell()) for column in columns]
        texts.append([row, *(cell.text for cell in own)])
        tints.append([cell.tint for cell in own])
    return Table(["transform", *columns], texts, "l" + "r" * len(columns), tints=tints, ranked=ranked, wide=True)


def _between_builds(changes: Changes, benchmark: BenchmarkSummary, threshold: float, fold: bool) -> list[Block]:
    table = benchmark.table
    assert table
    comparisons = benchmark.comparisons_in(changes.new)
    differing = {benchmark.ids[one.variant].name for one in comparisons if one.outputs == Agreement.DIFFERENT}
    cells = {one.variant: _Cell(f"only {one.only_in}") for one in changes.unmatched}
    cells |= {one.variant: _change_cell(one, one.variant in differing) for one in changes.entries}
    cells |= _failed_cells(benchmark, changes)
    slower = _ranked(changes, Verdict.SLOWER)
    faster = _ranked(changes, Verdict.FASTER)
    legend = Paragraph(
        f"Each figure is the change in mean time. ? is unclear, = is within {threshold:g}%, "
        f"a dot did not look changed, and * marks outputs that differ. {_COLUMNS}"
    )
    blocks: list[Block] = [Heading(f"{changes.new} against {changes.old}")]
    whole: list[Block] = [_grid(table, table.rows, cells), legend]
    if not fold:
        blocks += whole
    elif changed := list(dict.fromkeys(entry.step for entry in slower + faster)):
        blocks += [legend, _grid(table, changed, cells, ranked=True)]
    else:
        blocks.append(Paragraph("No transform surely changed."))
    for title, entries in {
        "Regressed": slower,
        "Improved": faster,
        "Unclear": _ranked(changes, Verdict.UNCLEAR),
    }.items():
        if entries:
            title = f"{title}: {count(len(entries), 'case')}, with times and intervals"
            blocks.append(Details(title, _listed(entries, changes, benchmark.confidence)))
    if fold:
        blocks.append(Details("Every transform", whole))
    return blocks


def _listed(entries: list[Change], changes: Changes, confidence: float) -> list[Block]:
    headers = ["transform", "input", f"{changes.old} µs", f"{changes.new} µs", "change", "interval"]
    rows = [
        [one.step, one.input or "", amount(one.old_us), amount(one.new_us), change(one.ratio), change_interval(one)]
        for one in entries
    ]
    note = f"Each interval is {level(confidence)}, so that all together are 95%."
    return [Paragraph(note), Table(headers, rows, "llrrrl", ranked=True)]


def _left_out(table: TableSummary) -> list[Block]:
    builds: dict[tuple[str, str], list[str]] = {}
    for one in table.left_out:
        names = builds.setdefault((one.transform, one.reason), [])
        if one.build:
            names.append(one.build)
    lines: dict[str, list[str]] = {}
    for (transform, reason), names in builds.items():
        where = f" in {' and '.join(names)}" if names else ""
        lines.setdefault(f"Not timed{where} ({reason})", []).append(transform)
    items = [f"{lead}: {', '.join(transforms)}." for lead, transforms in lines.items()]
    return [Bullets(items)] if items else []
