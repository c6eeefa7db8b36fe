"""What the ratios say: each variant against its baseline, and one build against another."""

import math

from ..analysis.leaf_times import main_differences
from ..analysis.summary import (
    BenchmarkSummary,
    Change,
    Changes,
    Comparison,
    Contribution,
    StepFigures,
    Summary,
    Unmatched,
    VariantSummary,
)
from ..analysis.times import divide
from ..model.enums import Verdict
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .numbers import amount, change, change_interval, interval, level, signed
from .stages import span_blocks, stage_blocks

_FAR_APART = 1.25


def _verdict(comparison: Comparison) -> str:
    if comparison.verdict != Verdict.UNCLEAR:
        return comparison.verdict
    if comparison.samples_needed:
        return f"unclear: about {comparison.samples_needed:,} samples would settle it"
    why = "too few samples" if comparison.low is None else "no practical number of samples would settle it"
    return f"unclear: {why}"


def comparison_blocks(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
    if benchmark.changes:
        blocks = [block for changes in benchmark.changes for block in _change_blocks(changes, summary.threshold)]
        each = level(benchmark.confidence)
        blocks.append(Paragraph(f"Mean times. Each interval is {each}, so that all together are 95%."))
    elif benchmark.variants:
        blocks = _against_baseline(benchmark, summary.threshold)
    else:
        return []
    if control := benchmark.control:
        floor = f"{control.ratio:.3f}, {interval(control)}"
        blocks.append(Paragraph(f"Noise floor (the baseline against itself): {floor}."))
    # The table that decides comes first.
    stages = stage_blocks(benchmark, summary.separate_runs)
    blocks = stages + blocks if benchmark.judged_end_to_end else blocks + stages
    return blocks + span_blocks(benchmark) + _node_blocks(benchmark)


def _rate_lines(variant: VariantSummary) -> list[str]:
    lines = []
    if variant.stages and variant.stages.whole:
        lines.append(
            f"{variant.name}: {amount(1e6 / variant.stages.whole)} samples/s in one process, from file to batch."
        )
    if variant.total.mean:
        lines.append(f"{variant.name}: {amount(variant.samples_per_second)} samples/s in its steps alone.")
    return lines


def _against_baseline(benchmark: BenchmarkSummary, threshold: float) -> list[Block]:
    comparisons = {comparison.variant: comparison for comparison in benchmark.comparisons}
    if not comparisons:
        return [Paragraph(line) for variant in benchmark.variants for line in _rate_lines(variant)]
    if not benchmark.steps_compare():
        return []
    rows = []
    for variant in benchmark.variants:
        found = comparisons.get(variant.name)
        judged = [f"{found.ratio:.3f}", interval(found), _verdict(found)] if found else ["", "", "baseline"]
        rows.append([f"[{variant.letter}] {variant.name}", amount(variant.samples_per_second), *judged])
    causes = [
        f"{found.variant}: " + ", ".join(map(_describe_difference, main_differences(found.leaves)))
        for found in benchmark.comparisons
        if found.steps and main_differences(found.leaves)
    ]
    only = "Transforms alone: " if benchmark.judged_end_to_end else ""
    blocks: list[Block] = [
        Heading(f"{only}Mean Total against {baseline_title(benchmark)} (threshold {threshold:g}%)"),
        Table(["variant", "samples/s", "ratio", f"{level(benchmark.confidence)} interval", "verdict"], rows, "lrrll"),
    ]
    blocks += _medians_against_means(benchmark)
    return [*blocks, Details("What makes up the differences", [Bullets(causes)])] if causes else blocks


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
    step = _most_skewed(skewed.steps)
    factor = divide(skewed.total.mean, skewed.total.median)
    return [
        Paragraph(
            f"For '{found.variant}' the matrix says {by_median(found):.2f} and the verdict {found.ratio:.2f}, because "
            f"the matrix divides medians, and {step.name}'s {'slow' if factor > 1 else 'fast'} samples make the mean "
            f"of '{skewed.name}' {factor:.1f} times its median: training speed follows the means of the verdict."
        )
    ]


def _most_skewed(steps: list[StepFigures]) -> StepFigures:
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


def baseline_title(benchmark: BenchmarkSummary) -> str:
    first, *others = dict.fromkeys(comparison.baseline for comparison in benchmark.comparisons)
    return f"{first}, or the baseline at the variant's own point" if others else first


def _describe_difference(found: Contribution) -> str:
    return f"{_step_name(found)} {signed(found.difference_us)} µs"


def _step_name(found: Contribution) -> str:
    if found.step is None or found.baseline_step is None:
        return f"{found.step} (added)" if found.step else f"{found.baseline_step} (absent)"
    return found.step if found.baseline_step in found.step else f"{found.step} for {found.baseline_step}"


def _change_blocks(changes: Changes, threshold: float) -> list[Block]:
    percent = f"{threshold:g}%"
    titles = {
        Verdict.SLOWER: f"Regressed (>{percent})",
        Verdict.FASTER: f"Improved (>{percent})",
        Verdict.UNCLEAR: "Unclear",
        Verdict.SAME: f"Within {percent}",
    }
    blocks: list[Block] = [Heading(f"Steps and Totals of {changes.new} against {changes.old}")]
    for verdict, name in titles.items():
        entries = [entry for entry in changes.entries if entry.verdict == verdict]
        share = len(entries) / max(len(changes.entries), 1)
        title = f"{name}: {len(entries)} of {len(changes.entries)} ({share:.0%})"
        headers = ["variant", "step", f"{changes.old} µs", f"{changes.new} µs", "change µs", "change", "interval"]
        table = Table(headers, [_change_row(entry) for entry in entries], "llrrrrl", ranked=True)
        if not entries:
            blocks.append(Paragraph(title))
        elif verdict in (Verdict.SLOWER, Verdict.FASTER):
            blocks += [Paragraph(title), table]
        else:
            blocks.append(Details(title, [table]))
    if changes.unmatched:
        blocks += [Paragraph("On one side only:"), Bullets([_unmatched_line(one) for one in changes.unmatched])]
    return blocks


def _unmatched_line(unmatched: Unmatched) -> str:
    what = f"{unmatched.step} in {unmatched.variant}" if unmatched.step else unmatched.variant
    return f"{what}: only in {unmatched.only_in}"


def _change_row(entry: Change) -> list[str]:
    times = amount(entry.old_us), amount(entry.new_us), signed(entry.new_us - entry.old_us)
    return [entry.variant, entry.step, *times, change(entry.ratio), change_interval(entry)]


def _node_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    rows = [
        [node.host, node.cpu, f"{node.num_samples:,}", found.variant, f"{found.ratio:.3f}", interval(found)]
        for node in benchmark.nodes
        for found in node.comparisons
    ]
    table = Table(["node", "CPU", "samples", "variant", "ratio", "interval"], rows, "llrlrl")
    return [Details("Ratios on each node", [table])] if rows else []
