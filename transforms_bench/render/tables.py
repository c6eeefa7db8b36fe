"""The tables of a run. Those of quantiles are in µs, and all others give each time its unit."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from ..analysis.summary import BenchmarkSummary, Changes, Figures, JudgedRatio, Stages, StepFigures, Summary
from ..model.enums import Verdict
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .numbers import change, change_interval, duration, interval, level, signed_duration
from .verdicts import SURE, group_name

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
