"""The Markdown report: a pull-request comment, with the verdict first and the details folded."""

import html
import re

from ...analysis.summary import BenchmarkSummary, Summary
from ..blocks import Block, Bullets, Code, Details, Heading, Paragraph, Table
from ..context import data_notes, environment_blocks, measurement_blocks, problem_blocks, source_blocks
from ..export import Report
from ..fitting import cut_to_size, fold_overflow
from ..layouts import answer_blocks, headline, layout_of, main_blocks, output_blocks
from ..tables import matrix_table, step_tables, sweep_tables

_MARKUP = re.compile(
    r"""(?P<mention>(?<!\w)[@\#][A-Za-z0-9][\w-]*)  # GitHub would notify a person or link an issue.
    | [\\`*\[\]|~$] | (?<![^\W_])_ | _(?![^\W_]) | ^[-+=\#] | (?<=:)/(?=/)""",
    re.VERBOSE,
)


class _Title(Heading):
    """The comment's first heading, which is larger than the others."""


def export(report: Report) -> list[str]:
    summary = report.content
    if isinstance(summary, Summary):
        blocks = [_Title(headline(summary)), *_summary(summary, report.brief)]
    else:
        blocks = report.shown_blocks()
    return [blocks_as_markdown(cut_to_size(fold_overflow(blocks, _spaced), _spaced))]


def _summary(summary: Summary, brief: bool) -> list[Block]:
    blocks = answer_blocks(summary, brief)
    if brief:
        return blocks
    blocks += problem_blocks([], summary.warnings)
    blocks += [block for benchmark in summary.benchmarks for block in _benchmark(benchmark, summary)]
    command: list[Block] = [Code(summary.command)] if summary.command else []
    return [*blocks, Details("Environment", environment_blocks(summary) + command)]


def _benchmark(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    notes = data_notes(benchmark)
    blocks = [
        Heading(benchmark.task),
        *source_blocks(benchmark),
        *problem_blocks(benchmark.failures, benchmark.warnings),
    ]
    blocks += main_blocks(benchmark, summary) + sweep_tables(benchmark) + output_blocks(benchmark)
    if benchmark.variants_with_steps() and not summary.separate_runs and layout_of(benchmark).shows_each_variant:
        if benchmark.steps_compare():
            caption = Paragraph("Slowdown computed as row / column, from median Totals")
            blocks.append(Details("Slowdown matrix", [matrix_table(benchmark), caption]))
        blocks.append(Details("Time of each step", step_tables(benchmark)))
    notes += measurement_blocks(benchmark)
    if notes:
        blocks.append(Details("Notes on the samples", notes))
    return blocks


def escape(text: str) -> str:
    plain = html.escape(" ".join(text.split()), quote=False)
    return _MARKUP.sub(lambda found: f"`{found[0]}`" if found["mention"] else f"\\{found[0]}", plain)


def blocks_as_markdown(blocks: list[Block]) -> str:
    return "\n".join(_block(block) + "\n" for block in blocks)


def _spaced(block: Block) -> str:
    return _block(block) + "\n\n"


def _block(block: Block) -> str:
    match block:
        case _Title(text):
            return f"### {escape(text)}"
        case Heading(text):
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
            return f"<details><summary>{summary}</summary>\n\n{blocks_as_markdown(blocks)}\n</details>"
        case Table(headers, rows, align, total):
            cells = [[escape(cell) for cell in row] for row in [headers, *rows]]
            cells.insert(1, [":--" if letter == "l" else "--:" for letter in align])
            if total:
                cells.append([f"**{escape(cell)}**" for cell in total])
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
