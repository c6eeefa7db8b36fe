"""The report of `kernels`: a row for each transform, and a column for each kind of input.

With one build, a cell holds a time. Between builds it holds the change, or a mark for its verdict, and the sure changes
are listed below.
"""

import math
from collections import Counter
from typing import NamedTuple

from ..bench.answer import MARKS, SURE, changes_answer, group_name, look_inside_transform
from ..bench.context import bars_of
from ..bench.report import Layout, change_tables
from ..report.blocks import Answer, Block, Bullets, Details, Illustrations, Paragraph, Table
from ..report.words import count, duration
from ..results.summary import BenchmarkSummary, Change, Changes, Summary, TableSummary
from ..runtime.model.names import Agreement, Format, Group, Verdict

_COLUMNS = "A number in the header is an image's side in pixels, and CL is channels_last."
# These get the full colour.
_TINTED_RATIO = 1.5
_TINTED_US = 100_000


class _Cell(NamedTuple):
    """What one case shows in the table."""

    text: str = ""
    tint: float = 0


class KernelsLayout(Layout):
    """One table takes the place of all others, and of the charts."""

    def answer(self, benchmark: BenchmarkSummary, summary: Summary) -> Answer:
        return _kernels_answer(benchmark, summary) if benchmark.variants else super().answer(benchmark, summary)

    def blocks(self, benchmark: BenchmarkSummary, summary: Summary, pictures: Illustrations) -> list[Block]:
        return _kernels_blocks(benchmark, summary)


def _kernels_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    if benchmark.changes:
        return changes_answer(benchmark, summary)
    times_us: Counter[str] = Counter()
    for variant in benchmark.variants:
        times_us[variant.steps[0].name] += variant.total.mean  # type: ignore[assignment]
    slowest = max(benchmark.variants, key=lambda one: one.total.mean)
    result = (
        f"Of {count(len(benchmark.variants), 'case')} of {count(len(times_us), 'transform')}, the slowest is "
        f"'{slowest.name}', with {duration(slowest.total.mean)} a call."
    )
    bars = bars_of("Where the time of all cases goes", times_us)
    return Answer(result, look_inside_transform(slowest.steps[0].name, summary), bars=bars)


def _kernels_blocks(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    table = benchmark.table
    assert table
    blocks: list[Block] = []
    for changes in benchmark.changes:
        marks = ", ".join(f"{mark} {group_name(one, summary.threshold)}" for one, mark in MARKS.items())
        legend = f"The change in mean time from {changes.old} to {changes.new} ({marks}, * outputs differ)."
        whole: list[Block] = [_grid(table, _change_cells(changes, benchmark)), Paragraph(f"{legend} {_COLUMNS}")]
        blocks += [Details("Every transform", whole, open_in=(Format.TEXT, Format.HTML))]
        blocks += change_tables(changes, benchmark, summary)
    if not benchmark.changes:
        cells = {benchmark.ids[one.name].name: _time_cell(one.total.mean) for one in benchmark.variants}
        legend = f"The mean time of one call, in µs unless it has a unit. {_COLUMNS}"
        blocks = [_grid(table, cells | _failed_cells(benchmark, None)), Paragraph(legend)]
    return blocks + _left_out(table)


def _time_cell(us: float) -> _Cell:
    text = duration(us).removesuffix(" µs").replace(" ", "")
    return _Cell(text, math.log(max(us, 10) / 10) / math.log(_TINTED_US / 10))


def _change_cells(changes: Changes, benchmark: BenchmarkSummary) -> dict[str, _Cell]:
    comparisons = benchmark.comparisons_in(changes.new)
    differing = {benchmark.ids[one.variant].name for one in comparisons if one.outputs == Agreement.DIFFERENT}
    cells = {one.variant: _Cell(f"only {one.only_in}") for one in changes.unmatched}
    cells |= {one.variant: _change_cell(one, one.variant in differing) for one in changes.entries}
    return cells | _failed_cells(benchmark, changes)


def _change_cell(entry: Change, outputs_differ: bool) -> _Cell:
    figure = f"{entry.ratio - 1:+.0%}" if entry.verdict in (*SURE, Verdict.UNCLEAR) else ""
    tint = math.log(entry.ratio) / math.log(_TINTED_RATIO)
    # Even the least change that counts must show.
    tint = math.copysign(0.15 + abs(tint), tint) if entry.verdict in SURE else 0
    return _Cell(figure + MARKS.get(entry.verdict, "") + "*" * outputs_differ, tint)


def _failed_cells(benchmark: BenchmarkSummary, changes: Changes | None) -> dict[str, _Cell]:
    failed = [benchmark.ids[failure.variant] for failure in benchmark.failures]
    if changes:
        failed = [variant for variant in failed if variant.build in (None, changes.old, changes.new)]
    return {variant.name: _Cell("failed") for variant in failed}


def _grid(table: TableSummary, cells: dict[str, _Cell]) -> Table:
    """`cells` go by the names of the cases."""
    columns = [column for column in table.columns if any(str(Group(row, column)) in cells for row in table.rows)]
    texts = []
    tints = []
    for row in table.rows:
        own = [cells.get(str(Group(row, column)), _Cell()) for column in columns]
        texts.append([row, *(cell.text for cell in own)])
        tints.append([cell.tint for cell in own])
    return Table(["transform", *columns], texts, "l" + "r" * len(columns), tints=tints, wide=True)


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
