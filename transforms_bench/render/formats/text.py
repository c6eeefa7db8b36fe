"""The text report, for terminals and logs."""

import re
import textwrap
from functools import partial
from itertools import zip_longest

from tabulate import tabulate

from ...analysis.summary import BenchmarkSummary, Summary
from ..blocks import Block, Bullets, Code, Details, Heading, Paragraph, Table
from ..context import data_notes, environment_blocks, measurement_blocks, problem_blocks, source_blocks
from ..export import Report
from ..layouts import answer_blocks, headline, layout_of, main_blocks, output_blocks
from ..tables import matrix_table, quantile_table, sample_count, sweep_tables, variant_title

_RULE = 60
_WIDTH = 116
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def export(report: Report) -> list[str]:
    summary = report.content
    if not isinstance(summary, Summary):
        return [blocks_as_text(report.shown_blocks())]
    answer = answer_blocks(summary, report.brief)
    if summary.gated or summary.is_incomplete():
        answer.insert(0, Paragraph(headline(summary)))
    if report.brief:
        return [blocks_as_text(answer)]
    return [_summary(summary), "\n", blocks_as_text([Heading("Answer"), *answer])]


def _summary(summary: Summary) -> str:
    parts = [_benchmark(benchmark, summary) for benchmark in summary.benchmarks]
    ending = problem_blocks([], summary.warnings)
    if summary.gated or any(benchmark.changes for benchmark in summary.benchmarks):
        ending.append(Paragraph(f"Verdict: {headline(summary)}"))
    parts.append(blocks_as_text([*ending, Heading("Environment"), *environment_blocks(summary)]))
    return "\n".join(parts)


def _benchmark(benchmark: BenchmarkSummary, summary: Summary) -> str:
    text = f"{'#' * _RULE}\n{_line(benchmark.task)}\n{'#' * _RULE}\n"
    prints_steps = layout_of(benchmark).prints_steps
    if prints_steps and not summary.separate_runs:
        text += _tables(benchmark)
    blocks = source_blocks(benchmark) + data_notes(benchmark) + main_blocks(benchmark, summary)
    if prints_steps:
        blocks += sweep_tables(benchmark) + output_blocks(benchmark) + measurement_blocks(benchmark)
    else:
        blocks += output_blocks(benchmark)
    return text + blocks_as_text(blocks + problem_blocks(benchmark.failures, benchmark.warnings))


def _tables(benchmark: BenchmarkSummary) -> str:
    tables = ""
    for variant in benchmark.variants_with_steps():
        table = _table(quantile_table(variant.steps, variant.total))
        tables += f"{variant_title(variant)}\n\n{table}\n\n{sample_count(benchmark)}\n{'-' * _RULE}\n"
    if not benchmark.steps_compare():
        return tables
    return f"{tables}Summary\n\n{_table(matrix_table(benchmark))}\n\nSlowdown computed as row / column\n\n"


def blocks_as_text(blocks: list[Block]) -> str:
    text = ""
    previous = None
    for block in blocks:
        if isinstance(block, Details):
            part = blocks_as_text([Paragraph(block.title), *block.blocks])
        else:
            part = _block(block) + "\n"
        # A list stands right under the line that leads to it.
        attached = isinstance(block, Bullets) and isinstance(previous, Heading | Paragraph)
        text += part if attached or previous is None else "\n" + part
        previous = block
    return text


def _block(block: Heading | Paragraph | Bullets | Code | Table) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Bullets):
        return "\n".join(_wrap(item, "- ") for item in block.items)
    return block.text if isinstance(block, Code) else _wrap(block.text, "")


def _wrap(text: str, marker: str) -> str:
    """The marker leads the first line, and the others are indented to match."""
    fill = partial(textwrap.fill, width=_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    wrapped = []
    for number, line in enumerate(text.splitlines()):
        indent = marker if number == 0 else " " * len(marker)
        wrapped.append(fill(_line(line), initial_indent=indent))
    return "\n".join(wrapped)


def _line(text: str) -> str:
    """A name must not move the cursor."""
    return _CONTROL_CHARACTERS.sub(" ", text)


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
