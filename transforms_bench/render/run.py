"""The report of a run, of `loader`, or of two runs against each other.

For each task it has the quantile tables and the matrix, then the figures that decide, and then the data and the audit.
`kernels` and `loader` have a table of their own in place of the first two. One answer ends it, for all tasks together.
"""

import functools
import math
from collections.abc import Callable

from ..analysis.leaf_times import main_differences
from ..analysis.summary import BenchmarkSummary, Comparison, StepFigures, Summary
from ..analysis.times import distributions, divide
from ..model.enums import DataKind, Format
from ..results.schema import Record
from ..workflows.previews import galleries_of
from . import tables
from .advice import NOTHING, find_obstacle
from .answer import part_name, pipelines_answer
from .blocks import Block, Bullets, Details, Gallery, Heading, Illustrations, Paragraph, Rule, Title
from .context import (
    against_sentence,
    audit_blocks,
    builds_blocks,
    data_blocks,
    environment_details,
    measurement_blocks,
    problem_lines,
    told_finding,
)
from .export import Answer, Next, Report
from .numbers import signed_duration
from .rows import Rows, change_rows, time_rows
from .verdicts import gate_verdict

# By this factor, the matrix and the verdict seem to contradict each other.
_FAR_APART = 1.25


class Layout:
    """The parts of a task's report that are a command's own. These are those of a run of pipelines."""

    def answer(self, benchmark: BenchmarkSummary, summary: Summary) -> Answer:
        if benchmark.variants:
            return pipelines_answer(benchmark, summary)
        return Answer(
            "Nothing was measured.", Next("measure-more", "run again, with samples and time to measure them.")
        )

    def blocks(self, benchmark: BenchmarkSummary, summary: Summary, pictures: Illustrations) -> list[Block]:
        quantiles = [] if summary.separate_runs else _quantiles(benchmark, _has_quantiles(benchmark, summary))
        return [*quantiles, *self.deciding_blocks(benchmark, summary), pictures, *_inside(benchmark, summary)]

    def deciding_blocks(self, benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
        """The figures that the answer rests on."""
        return _ratios(benchmark, summary)

    def rows(self, record: Record) -> Rows:
        return time_rows(record)


def run_report(summary: Summary, layout: Layout, record: Record | None = None, replay: bool = False) -> Report:
    """Two results that are compared have no `record`, whose raw times give the rows and some of the pictures."""
    galleries = functools.cache(lambda: galleries_of(record, replay) if record else {})
    benchmarks = summary.benchmarks
    answers = [_task_answer(benchmark, summary, layout) for benchmark in benchmarks]
    pressing = _most_pressing(summary, answers)
    answer = _whole_answer(summary, answers, pressing)
    body = builds_blocks(summary.interpreters)
    for benchmark, own in zip(benchmarks, answers, strict=True):
        if benchmarks[1:] or (_has_quantiles(benchmark, summary) and benchmark.dataset.kind != DataKind.DATASET):
            body.append(Title(benchmark.task))
        pictures = Illustrations(functools.partial(_pictures, benchmark, summary, record, galleries))
        body += layout.blocks(benchmark, summary, pictures)
        body += data_blocks(benchmark) + audit_blocks(benchmark, own.next) + measurement_blocks(benchmark)
        body += [] if own is pressing else own.cause_blocks()
    environment = next(iter(summary.interpreters.values()), summary.environment)
    body.append(environment_details(environment, summary.command, summary.created, summary.full_environment or ""))
    failures = [failure for benchmark in benchmarks for failure in benchmark.failures]
    warnings = [warning for benchmark in benchmarks for warning in benchmark.warnings] + summary.warnings
    title = ", ".join(benchmark.task for benchmark in benchmarks)
    problems = problem_lines(failures, warnings, answer.next)
    # A changed output must not be missed, whatever else the answer has to say.
    problems += [
        f"The output changed{f' in {benchmark.task}' if benchmarks[1:] else ''}. {finding.message}"
        for benchmark, own in zip(benchmarks, answers, strict=True)
        for finding in benchmark.findings
        if finding.across_builds and not (own is pressing and finding is told_finding(benchmark, own.next))
    ]
    return Report(
        title, answer, problems, body, summary, lambda: layout.rows(record) if record else change_rows(summary)
    )


def _task_answer(benchmark: BenchmarkSummary, summary: Summary, layout: Layout) -> Answer:
    answer = layout.answer(benchmark, summary)
    if obstacle := find_obstacle(benchmark, summary):
        answer.cause += [obstacle.cause] if obstacle.cause else []
        answer.next = obstacle.next
    return answer


def _most_pressing(summary: Summary, answers: list[Answer]) -> Answer:
    def rank(benchmark: BenchmarkSummary, own: Answer) -> tuple[bool, ...]:
        likely = benchmark.likely_regressions(summary.threshold)
        return not benchmark.failures, not benchmark.regressions(), not likely, own.next == NOTHING

    return min(zip(summary.benchmarks, answers, strict=True), key=lambda pair: rank(*pair))[1]


def _whole_answer(summary: Summary, answers: list[Answer], pressing: Answer) -> Answer:
    """Of several tasks, it has the result of each, and the rest of the one that needs attention most."""
    benchmarks = summary.benchmarks
    answer = Answer(pressing.result, pressing.next, list(pressing.cause), pressing.bars, pressing.kind)
    if benchmarks[1:]:
        answer.kind, answer.result = "measured", f"{len(benchmarks)} tasks were timed."
        pairs = sorted(zip(benchmarks, answers, strict=True), key=lambda pair: pair[1] is pressing)
        texts = {one.task: " ".join([own.result, *(own.cause if own is pressing else [])]) for one, own in pairs}
        answer.cause = [f"{task}: {text.strip()}" for task, text in texts.items() if text.strip()]
    if summary.gated or any(benchmark.changes for benchmark in benchmarks):
        if answer.result and not benchmarks[1:]:
            answer.cause.insert(0, answer.result)
        answer.kind, answer.result = gate_verdict(summary)
    if summary.against:
        answer.cause.append(against_sentence(summary.against))
    if summary.is_incomplete():
        answer.kind, answer.result = "incomplete", f"Incomplete run. {answer.result}"
    return answer


def _has_quantiles(benchmark: BenchmarkSummary, summary: Summary) -> bool:
    """Whether a terminal shows them."""
    return not (benchmark.table or benchmark.loader or summary.separate_runs)


def _quantiles(benchmark: BenchmarkSummary, in_view: bool) -> list[Block]:
    """People and scripts have long read these as text, so that form must not change. A Dataset's is shorter."""
    is_dataset = benchmark.dataset.kind == DataKind.DATASET
    is_lone_dataset = is_dataset and len(benchmark.variants) == 1
    samples = benchmark.dataset.num_samples
    passes = f" in {benchmark.passes} passes" if benchmark.passes > 1 else ""
    basis = f"Results computed for {samples:_} sample{'' if samples == 1 else 's'}{passes} and reported in µs"
    steps: list[Block] = []
    for variant in benchmark.variants_with_steps():
        title = ", ".join(f"{key}={value!r}" for key, value in variant.labels.items())
        table: list[Block] = [tables.quantile_table(variant.steps, variant.total), Paragraph(basis)]
        steps += table if is_lone_dataset else [Heading(title), *table, Rule()]
    matrix: list[Block] = []
    if benchmark.steps_compare() and not is_lone_dataset:
        matrix = [Heading("Summary"), tables.matrix_table(benchmark), Paragraph("Slowdown computed as row / column")]
    return [
        Details("Time of each step", steps, open_in=(Format.TEXT,) * in_view),
        Details("Slowdown matrix", matrix, open_in=(Format.TEXT, Format.HTML) * in_view),
    ]


def _ratios(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    blocks = [block for changes in benchmark.changes for block in tables.change_tables(changes, benchmark, summary)]
    if benchmark.comparisons and not benchmark.changes:
        blocks.append(tables.ratio_table(benchmark, benchmark.judged_end_to_end))
        if benchmark.steps_compare() and not benchmark.judged_end_to_end:
            blocks += _medians_against_means(benchmark)
    return blocks + tables.sweep_tables(benchmark)


def _inside(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    """The details of where the time goes. Of separate runs, they are the new one's."""
    variants = benchmark.variants
    stages = tables.stage_table("variant", {variant.name: variant.stages for variant in variants})
    other_ratios: list[Block] = []
    if stages and benchmark.comparisons and benchmark.steps_compare() and not summary.separate_runs:
        other_ratios.append(tables.ratio_table(benchmark, not benchmark.judged_end_to_end))
    causes = [
        f"{found.variant}: " + ", ".join(f"{part_name(one)} {signed_duration(one.difference_us)}" for one in main)
        for found in benchmark.comparisons
        if found.steps and (main := main_differences(found.leaves))
    ]
    lines = [
        f"{one.name}, {stage}: {line}" for one in variants for stage in one.slow_lines for line in one.slow_lines[stage]
    ]
    return [
        Details(f"From file to batch{' in the new run' * summary.separate_runs}", stages + other_ratios),
        Details("What makes up the differences", [Bullets(causes)] if causes else []),
        Details("The slowest lines", [Bullets(lines)] if lines else []),
        *(tables.span_details(variant.name, variant.steps) for variant in variants),
        tables.node_details(benchmark),
    ]


def _medians_against_means(benchmark: BenchmarkSummary) -> list[Block]:
    """For the comparison in which the matrix and the verdict are furthest apart, if they are far."""
    places = {variant.name: index for index, variant in enumerate(benchmark.variants)}

    def by_median(found: Comparison) -> float:
        return benchmark.slowdown[places[found.variant]][places[found.baseline]]

    def gap(found: Comparison) -> float:
        return abs(math.log(by_median(found) / found.ratio))

    found = max(benchmark.comparisons, key=gap)
    if gap(found) < math.log(_FAR_APART):
        return []
    pair = (benchmark.variants[places[name]] for name in (found.variant, found.baseline))
    skewed = max(pair, key=lambda variant: abs(math.log(divide(variant.total.mean, variant.total.median))))
    speed = "slow" if skewed.total.mean > skewed.total.median else "fast"
    hidden = f"{most_skewed(skewed.steps).name}'s {speed} samples"
    return [Paragraph(f"Training follows these means. The matrix has medians, which hide {hidden}.")]


def most_skewed(steps: list[StepFigures]) -> StepFigures:
    """The step whose mean lies furthest from its median, or the step inside it that makes up most of that."""

    def gap_us(step: StepFigures) -> float:
        return abs(step.mean - step.median)

    def inner_gap_us(inner: StepFigures) -> float:
        # Its figures are over the samples that took it.
        return abs(inner.mean * inner.taken - (inner.median if inner.taken > 0.5 else 0))

    step = max(steps, key=gap_us)
    least_us = gap_us(step) / 2
    while (inner := max(step.children, key=inner_gap_us, default=None)) and inner_gap_us(inner) > least_us:
        step = inner
    return step


def _pictures(
    benchmark: BenchmarkSummary, summary: Summary, record: Record | None, galleries: Callable[[], dict[str, Gallery]]
) -> list[Block]:
    # Only now, since Matplotlib takes long to import.
    from .charts import distribution_chart, task_charts

    blocks: list[Block] = [*task_charts(benchmark, summary.threshold)]
    if record and (found := distributions(next(one for one in record.benchmarks if one.task == benchmark.task))):
        blocks.append(distribution_chart(found.edges_us, found.shares))
    if gallery := galleries().get(benchmark.task):
        blocks += [Heading("Samples as each variant returns them"), gallery]
    return blocks
