"""The HTML report: one file that needs no network and runs no script."""

from importlib import resources
from typing import Any

import jinja2
import msgspec

from ...analysis.summary import BenchmarkSummary, Summary
from .. import charts
from ..blocks import Block, Code, Details, Heading, Paragraph
from ..context import data_notes, environment_blocks, measurement_blocks, problem_blocks, source_blocks
from ..export import Report
from ..layouts import answer_blocks, headline, layout_of, main_blocks, output_blocks
from ..pictures import Picture
from ..tables import matrix_table, step_tables, sweep_tables
from ..verdicts import baseline_title

_FASTER = "86, 180, 233"
_SLOWER = "230, 159, 0"
_CHANGES_DRAWN = 25


class Title(msgspec.Struct):
    """The heading of a whole task, or of the environment."""

    text: str


def export(report: Report) -> list[str]:
    summary = report.content
    if not isinstance(summary, Summary):
        return [_page(report.title, "", report.shown_blocks(report.charts()))]
    title = ", ".join(benchmark.task for benchmark in summary.benchmarks)
    answer = answer_blocks(summary, report.brief)
    if report.brief:
        return [_page(title, headline(summary), answer)]
    distributions, galleries = report.illustrations()
    parts: list[Any] = [*answer, *problem_blocks([], summary.warnings)]
    for benchmark in summary.benchmarks:
        parts += [Title(benchmark.task), *_verdicts(benchmark, summary)]
        if not layout_of(benchmark).shows_each_variant:
            continue
        parts += _charts(benchmark, summary)
        if found := distributions.get(benchmark.task):
            parts.append(charts.distribution_chart(found))
        if gallery := galleries.get(benchmark.task):
            parts += [Heading("Samples as each variant returns them"), gallery]
        if benchmark.variants_with_steps():
            parts.append(Details("Time of each step", step_tables(benchmark)))
        parts += measurement_blocks(benchmark)
    parts += [Title("Environment"), *environment_blocks(summary)]
    if summary.command:
        parts += [Paragraph(f"Run at {summary.created}. To repeat it:"), Code(summary.command)]
    return [_page(title, headline(summary), parts)]


def _verdicts(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    notes = data_notes(benchmark)
    return [
        *source_blocks(benchmark),
        *([Details("Notes on the data", notes)] if notes else []),
        *problem_blocks(benchmark.failures, benchmark.warnings),
        *main_blocks(benchmark, summary, fold=False),
        *output_blocks(benchmark),
    ]


def _charts(benchmark: BenchmarkSummary, summary: Summary) -> list[Block | Picture]:
    parts: list[Block | Picture] = []
    if benchmark.loader and benchmark.loader.rates:
        parts.append(charts.loader_chart(benchmark.loader))
    if len(benchmark.variants) > 1 and benchmark.steps_compare():
        parts += [Heading("Slowdown: row / column, from median Totals"), matrix_table(benchmark)]
    for changes in benchmark.changes:
        if entries := changes.entries[:_CHANGES_DRAWN]:
            caption = f"The largest changes of {changes.new} against {changes.old}"
            ratios: list[tuple[str, Any]] = [(f"{entry.variant}: {entry.step}", entry) for entry in entries]
            parts.append(charts.ratio_chart(caption, ratios, summary.threshold))
    if benchmark.comparisons and benchmark.steps_compare() and not benchmark.changes:
        caption = f"Mean Total against {baseline_title(benchmark)}"
        ratios = [(one.variant, one) for one in benchmark.comparisons]
        parts.append(charts.ratio_chart(caption, ratios, summary.threshold))
    for axis in dict.fromkeys(sweep.axis for sweep in benchmark.sweeps):
        parts.append(charts.sweep_chart([sweep for sweep in benchmark.sweeps if sweep.axis == axis]))
    if benchmark.sweeps:
        parts.append(Details("The sweeps as tables", sweep_tables(benchmark)))
    return [*parts, charts.step_chart(benchmark)] if benchmark.variants_with_steps() else parts


def _colour(tint: float) -> str:
    return f"rgba({_SLOWER if tint > 0 else _FASTER}, {min(abs(tint), 1):.2f})"


def _page(title: str, verdict: str, parts: list[Any]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.undefined = jinja2.StrictUndefined
    environment.filters["kind"] = lambda part: type(part).__name__
    environment.filters["colour"] = _colour
    template = environment.from_string((resources.files(__package__) / "page.html.jinja").read_text("utf-8"))
    page = template.render(title=title, verdict=verdict, parts=parts)
    # Entities, so that the page is right whatever encoding it passes through.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"
