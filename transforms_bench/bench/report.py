"""The report of a run, or of two runs against each other, as a list of blocks.

For each task it has the quantile tables and the matrix, then the figures that decide, and then the data and the audit.
One answer ends it, for all tasks together. `kernels` and `loader` put tables of their own in, by a subclass of
`Layout`.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from ..report.blocks import (
    Answer,
    Block,
    Bullets,
    Details,
    Gallery,
    Heading,
    Illustrations,
    Next,
    Paragraph,
    Picture,
    Report,
    Rule,
    Table,
    Title,
)
from ..report.pictures import MOST_PICTURES, data_uri, draw_output
from ..report.words import change, change_interval, duration, interval, level, signed_duration
from ..results.schema import Benchmark, Record
from ..results.summary import BenchmarkSummary, Changes, Comparison, Figures, JudgedRatio, Stages, StepFigures, Summary
from ..runtime.model.messages import Progress, Runner, StepFailed
from ..runtime.model.names import DataKind, Format, InputError, Kind, SampleId, Verdict, sample_seed
from ..runtime.model.tasks import IN_MEMORY, is_user_file
from ..runtime.user_code import digest_with_neighbours
from .answer import NOTHING, SURE, find_obstacle, gate_verdict, group_name, part_name, pipelines_answer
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
from .jobs import Job, TaskVariants, open_jobs, open_runners
from .stages import main_differences
from .statistics import distributions, divide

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
        table: list[Block] = [quantile_table(variant.steps, variant.total), Paragraph(basis)]
        steps += table if is_lone_dataset else [Heading(title), *table, Rule()]
    matrix: list[Block] = []
    if benchmark.steps_compare() and not is_lone_dataset:
        matrix = [Heading("Summary"), matrix_table(benchmark), Paragraph("Slowdown computed as row / column")]
    return [
        Details("Time of each step", steps, open_in=(Format.TEXT,) * in_view),
        Details("Slowdown matrix", matrix, open_in=(Format.TEXT, Format.HTML) * in_view),
    ]


def _ratios(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    blocks = [block for changes in benchmark.changes for block in change_tables(changes, benchmark, summary)]
    if benchmark.comparisons and not benchmark.changes:
        blocks.append(ratio_table(benchmark, benchmark.judged_end_to_end))
        if benchmark.steps_compare() and not benchmark.judged_end_to_end:
            blocks += _medians_against_means(benchmark)
    return blocks + sweep_tables(benchmark)


def _inside(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    """The details of where the time goes. Of separate runs, they are the new one's."""
    variants = benchmark.variants
    stages = stage_table("variant", {variant.name: variant.stages for variant in variants})
    other_ratios: list[Block] = []
    if stages and benchmark.comparisons and benchmark.steps_compare() and not summary.separate_runs:
        other_ratios.append(ratio_table(benchmark, not benchmark.judged_end_to_end))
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
        *(span_details(variant.name, variant.steps) for variant in variants),
        node_details(benchmark),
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
    from ..report.charts import distribution_chart, task_charts

    blocks: list[Block] = [*task_charts(benchmark, summary.threshold)]
    if record and (found := distributions(next(one for one in record.benchmarks if one.task == benchmark.task))):
        blocks.append(distribution_chart(found.edges_us, found.shares))
    if gallery := galleries().get(benchmark.task):
        blocks += [Heading("Samples as each variant returns them"), gallery]
    return blocks


# --- The tables of a run. Those of quantiles are in µs, and all others give each time its unit.

# A ratio of this size, either way, gets the full colour.
_FULL_TINT_FACTOR = 4


def quantile_table(steps: Sequence[StepFigures], total: Figures) -> Table:
    """A lone container tells nothing that the Total does not, so the steps inside it take its place."""

    def row(step: Figures, name: str) -> list[str]:
        return [name, *(f"{us:.0f}" for us in (step.min, step.q25, step.median, step.q75, step.max, step.mean))]

    rows = [row(step, step.name) for step in steps]
    if len(steps) == 1 and steps[0].children:
        rows = [
            row(one, one.name if one.taken == 1 else f"{one.name} (on {one.taken:.0%})") for one in _opened(steps[0])
        ]
    headers = ["transform", "min", "25% quantile", "median", "75% quantile", "max", "mean"]
    return Table(headers, rows, align="lrrrrrr", total=row(total, total.name))


def _opened(container: StepFigures) -> Iterator[StepFigures]:
    """Its steps. An only one, or one of its own class, is opened in turn."""
    for step in container.children:
        is_alike = step.name.partition(" #")[0] == container.name.partition(" #")[0]
        yield from _opened(step) if step.children and (is_alike or len(container.children) == 1) else [step]


def matrix_table(benchmark: BenchmarkSummary) -> Table:
    letters = [f"[{variant.letter}]" for variant in benchmark.variants]
    width = max(map(len, letters))
    rows = []
    tints = []
    for variant, letter, ratios in zip(benchmark.variants, letters, benchmark.slowdown, strict=True):
        cells = [f"{ratio:.2f}" for ratio in ratios]
        rows.append([f"{variant.name}  {letter:>{width}}", *cells])
        tints.append([math.log(ratio, _FULL_TINT_FACTOR) for ratio in ratios])
    return Table(["", *letters], rows, align="r" * (len(letters) + 1), tints=tints)


def ratio_table(benchmark: BenchmarkSummary, end_to_end: bool) -> Table:
    """Each variant against its baseline, by the mean time of its steps or of its whole sample."""
    comparisons = {one.variant: one for one in benchmark.comparisons}
    rows = []
    for variant in benchmark.variants:
        found = comparisons.get(variant.name)
        judged: JudgedRatio | None = found.end_to_end if found and end_to_end else found
        time_us = variant.stages.whole if variant.stages and end_to_end else variant.total.mean
        cells = ["", "", "" if found else "baseline", ""]
        if found and judged:
            cells = [f"{judged.ratio:.3f}", interval(judged), judged.verdict, found.outputs]
        rows.append([f"[{variant.letter}] {variant.name}", duration(time_us), *cells])
    time = "file to batch" if end_to_end else "mean Total"
    headers = ["variant", time, "ratio", f"{level(benchmark.confidence)} interval", "verdict", "outputs"]
    return Table(headers, rows, "lrrlll")


def stage_table(what: str, stages: dict[str, Stages | None]) -> list[Block]:
    rows = [[name, *map(duration, (*msgspec.structs.astuple(one), one.whole))] for name, one in stages.items() if one]
    return [Table([what, *Stages.__struct_fields__, "whole"], rows, "lrrrrr")] if rows else []


def span_details(name: str, steps: list[StepFigures]) -> Details:
    rows = [row for step in steps if step.children for row in _span_rows(step, depth=0)]
    table = Table(["span", "taken", "median", "mean"], rows, align="lrrr")
    return Details(f"Inside the steps of {name}, over the samples that took each span", [table] if rows else [])


def _span_rows(step: StepFigures, depth: int) -> Iterator[list[str]]:
    yield ["· " * depth + step.name, f"{step.taken:.0%}", duration(step.median), duration(step.mean)]
    for child in step.children:
        yield from _span_rows(child, depth + 1)


def change_tables(changes: Changes, benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    """What has surely changed between two builds or runs is in view, and the rest are details."""
    names = ["transform", "input"] if benchmark.table else ["variant", "step"]
    headers = [*names, changes.old, changes.new, "difference", "change", f"{level(benchmark.confidence)} interval"]
    blocks: list[Block] = []
    for verdict in (*SURE, Verdict.UNCLEAR, Verdict.SAME):
        rows = [
            [
                *((one.step, one.input or "") if benchmark.table else (one.variant, one.step)),
                *(duration(one.old_us), duration(one.new_us), signed_duration(one.new_us - one.old_us)),
                *(change(one.ratio), change_interval(one)),
            ]
            for one in changes.entries
            if one.verdict == verdict
        ]
        title = f"{group_name(verdict, summary.threshold).capitalize()}: {len(rows):,} of {len(changes.entries):,}"
        table = Table(headers, rows, "llrrrrl", ranked=True)
        if rows:
            blocks += [Heading(title), table] if verdict in SURE else [Details(title, [table])]
    if changes.unmatched:
        lines = [f"{f'{one.step} in ' if one.step else ''}{one.variant}: {one.only_in}" for one in changes.unmatched]
        title = "On one side only"
        # The table of `kernels` shows them already.
        blocks += [Details(title, [Bullets(lines)])] if benchmark.table else [Paragraph(f"{title}:"), Bullets(lines)]
    return blocks


def sweep_tables(benchmark: BenchmarkSummary) -> list[Block]:
    blocks: list[Block] = []
    for sweep in benchmark.sweeps:
        rows = [
            [str(point.value), duration(point.mean_us), f"{point.ratio:.3f}", interval(point) if index else ""]
            for index, point in enumerate(sweep.points)
        ]
        along = "pixels" if sweep.axis == "image_size" else sweep.axis
        growth = "" if sweep.exponent is None else f": cost goes about as {along}^{sweep.exponent:.2f}"
        blocks.append(Heading(f"{sweep.series} along {sweep.axis}{growth}"))
        blocks.append(Table([sweep.axis, "mean", "ratio", f"{level(benchmark.confidence)} interval"], rows, "lrrl"))
    return blocks


def node_details(benchmark: BenchmarkSummary) -> Details:
    rows = [
        [node.host, node.cpu, f"{node.num_samples:,}", found.variant, f"{found.ratio:.3f}", interval(found)]
        for node in benchmark.nodes
        for found in node.comparisons
    ]
    table = Table(["node", "CPU", "samples", "variant", "ratio", "interval"], rows, "llrlrl")
    return Details("Ratios on each node", [table] if rows else [])


# --- Each kind of report as one flat table, its header first.

Rows = Iterator[tuple[Any, ...]]


def time_rows(record: Record) -> Rows:
    yield "task", "variant", "sample_id", "step_index", "step", "time_us"
    for benchmark in record.benchmarks:
        names = benchmark.names()
        for row in benchmark.rows:
            for attempt in sorted(row.attempts, key=lambda attempt: attempt.variant):
                variant = benchmark.variants[attempt.variant]
                if attempt.used and not variant.id.twin:
                    for index, (step, time) in enumerate(zip(variant.steps, attempt.steps_ns, strict=True)):
                        yield benchmark.task, names[attempt.variant], row.sample_id, index, step.name, time / 1000


def change_rows(summary: Summary) -> Rows:
    yield "task", "variant", "step", "old_us", "new_us", "ratio", "low", "high", "verdict"
    for benchmark in summary.benchmarks:
        for changes in benchmark.changes:
            for one in changes.entries:
                yield benchmark.task, one.variant, one.step, one.old_us, one.new_us, *one.fields()


# --- Pictures of what each variant returns: those that the run saved, or on request new ones from its pipelines.

_MOST_SAMPLES = 3
# For each sample, a JPEG from each variant.
Drawn = dict[SampleId, dict[int, bytes]]


def galleries_of(record: Record, replay: bool) -> dict[str, Gallery]:
    return _replayed_galleries(record) if replay else _saved_galleries(record)


def _saved_galleries(record: Record) -> dict[str, Gallery]:
    found = {}
    for benchmark in record.benchmarks:
        if drawn := {audited.sample_id: audited.pictures for audited in benchmark.audit if audited.pictures}:
            found[benchmark.task] = _gallery(benchmark, drawn, "As the run's audit saw them.")
        elif benchmark.rows:
            note = "The result holds no pictures. `report --replay` makes them, by running the code that it names."
            found[benchmark.task] = Gallery({}, note)
    return found


def _replayed_galleries(record: Record) -> dict[str, Gallery]:
    tasks = [path for path in record.task_paths if path]
    file = record.benchmarks[0].dataset.sample_file
    study = record.study.replace(tasks=tasks, samples=file)
    found = {}
    study.data.num_samples = record.study.data.samples_asked()
    try:
        _check_replayable(record)
        with open_jobs(study, Progress()) as jobs, open_runners(study, Progress()) as (runner,):
            version = runner.environment([], "cpu")["torchvision"]
            for job, benchmark in zip(jobs, record.benchmarks, strict=True):
                drawn = _replay(record, benchmark, job, runner)
                found[benchmark.task] = _gallery(
                    benchmark, drawn, f"Run again from the same seeds, with torchvision {version}."
                )
    except (InputError, StepFailed) as error:
        return {one.task: Gallery({}, f"No samples are shown: {error}") for one in record.benchmarks} | found
    return found


def _gallery(benchmark: Benchmark, drawn: Drawn, origin: str) -> Gallery:
    names = benchmark.names()
    samples = {
        str(sample_id): [Picture(names[index], data_uri("image/jpeg", jpeg)) for index, jpeg in pictures.items()]
        for sample_id, pictures in drawn.items()
    }
    if benchmark.kind == Kind.CLASSIFICATION:
        return Gallery(samples, f"{origin} Values are stretched to fit the screen.")
    return Gallery(samples, f"{origin} Boxes are blue and masks orange; grey is where masks reach past the image.")


def _replay(record: Record, benchmark: Benchmark, job: Job, runner: Runner) -> Drawn:
    if job.data.fingerprint != benchmark.dataset.fingerprint:
        raise InputError("the sample file has changed since the run.")
    names = TaskVariants(job, [runner]).names
    if names != [str(variant.id) for variant in benchmark.variants if not variant.id.twin]:
        raise InputError("the pipelines have changed since the run.")
    room = MOST_PICTURES // len(record.benchmarks)
    shown = [index for index in benchmark.surviving() if index < len(names)][: max(room, 1)]
    drawn = {}
    count = min(max(room // max(len(shown), 1), 1), _MOST_SAMPLES)
    for position in _telling_positions(benchmark, len(job.source))[:count]:
        item = job.source[position]
        runner.load(item)
        pictures = {n: draw_output(runner.snapshot(n, sample_seed(record.study.data.seed, item.id))) for n in shown}
        drawn[item.id] = {index: jpeg for index, jpeg in pictures.items() if jpeg}
    return drawn


def _check_replayable(record: Record) -> None:
    if any(benchmark.dataset.kind == DataKind.DATASET for benchmark in record.benchmarks):
        raise InputError("the samples are those of a Dataset.")
    if record.study.process.builds():
        raise InputError("the variants ran in other interpreters.")
    if not os.path.isfile(record.benchmarks[0].dataset.sample_file):
        raise InputError("the sample file is not on this machine.")
    if IN_MEMORY in record.task_paths and not record.study.what.variants:
        raise InputError("the variants were passed in from Python.")
    # Even when asked to, a report runs no file but the very one that was measured.
    for path, benchmark in zip(record.task_paths, record.benchmarks, strict=True):
        if is_user_file(path) and not (os.path.isfile(path) and benchmark.digest == digest_with_neighbours(path)):
            raise InputError(f"{benchmark.task} has moved or changed since the run.")


def _telling_positions(benchmark: Benchmark, count: int) -> list[int]:
    """First the samples on which the audit saw the most."""
    seen = {audited.sample_id: len(audited.observations) for audited in benchmark.audit}
    rows = [row for row in benchmark.rows if not row.pass_index and row.position < count]
    return [row.position for row in sorted(rows, key=lambda row: -min(seen.get(row.sample_id, 0), 2))]
