"""Which sections a task's report has. Every format asks here, so none of them knows the kinds of run."""

from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.summary import BenchmarkSummary, Summary
from .answer import basis_sentences, pipelines_answer
from .blocks import Block, Paragraph
from .context import audit_blocks, outputs_by_variant, problem_blocks, setup_sentences, taken_loader_sentences
from .headline import make_headline, pipelines_headline
from .kernels import table_answer, table_blocks, table_headline
from .loader import loader_answer, loader_blocks, loader_headline
from .numbers import count
from .stages import slow_line_blocks
from .verdicts import comparison_blocks


@dataclass(frozen=True)
class Layout:
    """The parts of a report that differ from one kind of run to another."""

    headline: Callable[[Summary], str]
    answer: Callable[[BenchmarkSummary, Summary], list[str]]
    # The last argument says whether the format would rather fold a long table away.
    tables: Callable[[BenchmarkSummary, Summary, bool], list[Block]]
    # Whether each variant is shown by itself: in the matrix, with its steps, in charts and in pictures.
    shows_each_variant: bool
    # Whether the text report, which cannot fold them, has the steps' times too.
    prints_steps: bool


_PIPELINES = Layout(
    pipelines_headline,
    pipelines_answer,
    lambda benchmark, summary, _: comparison_blocks(benchmark, summary),
    shows_each_variant=True,
    prints_steps=True,
)
_LOADERS = Layout(
    loader_headline,
    loader_answer,
    lambda benchmark, *_: loader_blocks(benchmark),
    shows_each_variant=True,
    prints_steps=False,
)
_TABLE = Layout(table_headline, table_answer, table_blocks, shows_each_variant=False, prints_steps=False)


def layout_of(benchmark: BenchmarkSummary) -> Layout:
    if benchmark.table:
        return _TABLE
    return _LOADERS if benchmark.loader else _PIPELINES


def headline(summary: Summary) -> str:
    return make_headline(summary, layout_of(summary.benchmarks[0]).headline)


def main_blocks(benchmark: BenchmarkSummary, summary: Summary, fold: bool = True) -> list[Block]:
    return layout_of(benchmark).tables(benchmark, summary, fold)


def output_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    """What the audit found."""
    blocks = audit_blocks(benchmark)
    return blocks + outputs_by_variant(benchmark) if layout_of(benchmark).shows_each_variant else blocks


def answer_blocks(summary: Summary, brief: bool) -> list[Block]:
    """Where the answer stands alone, the failures and warnings come with it."""
    blocks: list[Block] = []
    for benchmark in summary.benchmarks:
        layout = layout_of(benchmark)
        sentences = [f"{benchmark.task}:"] if len(summary.benchmarks) > 1 else []
        sentences += layout.answer(benchmark, summary)
        if layout.shows_each_variant:
            sentences += setup_sentences(benchmark)
        sentences += taken_loader_sentences(benchmark)
        sentences += basis_sentences(benchmark, summary)
        blocks += [Paragraph(" ".join(sentences)), *slow_line_blocks(benchmark)]
    failures = [failure for benchmark in summary.benchmarks for failure in benchmark.failures]
    warnings = [warning for benchmark in summary.benchmarks for warning in benchmark.warnings] + summary.warnings
    if brief:
        blocks += problem_blocks(failures, warnings)
    elif warnings:
        blocks.append(Paragraph(f"Read the report's {count(len(warnings), 'warning')} too."))
    return blocks
