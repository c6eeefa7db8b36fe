"""What the ratios say: the headline, each variant against its baseline, and one build against another."""

import math
from collections import Counter

from ..analysis.findings import name_list
from ..analysis.summary import BenchmarkSummary, Change, Changes, Comparison, Contribution, Summary, VariantSummary
from ..analysis.times import divide
from ..analysis.wording import NoticeKind
from ..model.enums import Verdict
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .kernels import kernel_blocks
from .numbers import amount, change, change_interval, count, interval, level, signed
from .stages import span_blocks, stage_blocks
from .tables import loader_table

_FAR_APART = 1.25


def headline(summary: Summary) -> str:
    benchmarks = summary.benchmarks
    past = f"past {summary.threshold:g}%"
    entries = [entry for benchmark in benchmarks for changes in benchmark.changes for entry in changes.entries]
    comparisons = [comparison for benchmark in benchmarks for comparison in benchmark.comparisons]
    verdicts = Counter(verdict for benchmark in benchmarks for verdict in benchmark.verdicts())
    regressions = [
        name + (f" of {benchmark.task}" if len(benchmarks) > 1 else "")
        for benchmark in benchmarks
        for name in benchmark.regressions()
    ]
    judged = entries or (summary.gated and comparisons)
    if summary.is_cut_short():
        text = "Inconclusive: the run ended before it could judge what looked changed."
    elif summary.gate_is_blind():
        text = "The gate could judge nothing" + (" in at least one task." if benchmarks[1:] else ".")
    elif judged and regressions:
        text = f"Regressed {past}: {name_list(regressions)}."
    elif judged:
        others = [
            f"{verdicts[key]} {word}"
            for key, word in ((Verdict.FASTER, "improved"), (Verdict.UNCLEAR,) * 2)
            if verdicts[key]
        ]
        text = f"No sure regression {past}" + (f" ({', '.join(others)})." if others else ".")
        if verdicts[Verdict.UNCLEAR] > verdicts.total() / 2 or summary.strict_gate_is_unsure():
            text = (
                f"Inconclusive: {verdicts[Verdict.UNCLEAR]} of {verdicts.total()} unclear, no sure regression {past}."
            )
    elif any(benchmark.loader for benchmark in benchmarks):
        rates = [rate for benchmark in benchmarks if benchmark.loader for rate in benchmark.loader.rates]
        best = max(rates, key=lambda rate: rate.samples_per_second, default=None)
        text = "No rate was measured."
        if best:
            rate = amount(best.samples_per_second)
            workers = count(best.workers, "worker")
            text = f"At best {rate} samples/s: '{best.variant}' with {workers}."
    elif benchmarks[0].kernels and benchmarks[0].variants:
        transforms = count(len(benchmarks[0].kernels.transforms), "transform")
        text = f"{count(len(benchmarks[0].variants), 'case')} of {transforms} timed."
    elif comparisons:
        baselines = name_list(list(dict.fromkeys(comparison.baseline for comparison in comparisons)))
        text = f"Against {baselines}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())}."
    else:
        alone = [f"{amount(_rate(b, v))} samples/s for '{v.name}'" for b in benchmarks for v in b.variants]
        text = f"{', '.join(alone)}." if alone else "Nothing was measured."
    if unmatched := sum(len(changes.unmatched) for benchmark in benchmarks for changes in benchmark.changes):
        text += f" On one side only, and so not compared: {unmatched}."
    findings = [finding for benchmark in benchmarks for finding in benchmark.findings]
    if any(finding.across_builds for finding in findings):
        text += " The output changed: see the audit."
    elif findings and not entries:
        text += " The audit has findings: read them before the ratios."
    if any(warning.kind == NoticeKind.SHADOW for benchmark in benchmarks for warning in benchmark.warnings):
        text += " The builds share a module that hides their own: see the warning."
    return ("Incomplete run. " if summary.is_incomplete() else "") + text


def _rate(benchmark: BenchmarkSummary, variant: VariantSummary) -> float:
    whole = benchmark.judged_end_to_end and variant.stages and variant.stages.whole
    return 1e6 / whole if whole else variant.samples_per_second


def _verdict(comparison: Comparison) -> str:
    if comparison.verdict != Verdict.UNCLEAR:
        return comparison.verdict
    if comparison.samples_needed:
        return f"unclear: about {comparison.samples_needed:,} samples would settle it"
    why = "too few samples" if comparison.low is None else "no practical number of samples would settle it"
    return f"unclear: {why}"


def main_blocks(benchmark: BenchmarkSummary, summary: Summary, fold: bool = True) -> list[Block]:
    if benchmark.kernels:
        return kernel_blocks(benchmark, summary.threshold, fold)
    return loader_table(benchmark) if benchmark.loader else _comparison_blocks(benchmark, summary)


def _comparison_blocks(benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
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
    stages = stage_blocks(benchmark)
    blocks = stages + blocks if benchmark.judged_end_to_end else blocks + stages
    return blocks + span_blocks(benchmark) + _node_blocks(benchmark)


def _against_baseline(benchmark: BenchmarkSummary, threshold: float) -> list[Block]:
    comparisons = {comparison.variant: comparison for comparison in benchmark.comparisons}
    if not comparisons:
        rates = {variant.name: amount(variant.samples_per_second) for variant in benchmark.variants}
        return [Paragraph(f"{name}: {rate} samples/s, without decoding.") for name, rate in rates.items()]
    rows = []
    for variant in benchmark.variants:
        found = comparisons.get(variant.name)
        judged = [f"{found.ratio:.3f}", interval(found), _verdict(found)] if found else ["", "", "baseline"]
        rows.append([f"[{variant.letter}] {variant.name}", amount(variant.samples_per_second), *judged])
    causes = [
        f"{found.variant}: " + ", ".join(f"{_step_name(step)} {signed(step.difference_us)} µs" for step in found.steps)
        for found in benchmark.comparisons
        if found.steps
    ]
    only = "Transforms alone: " * benchmark.judged_end_to_end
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

    if gap(found := max(benchmark.comparisons, key=gap)) < math.log(_FAR_APART):
        return []
    pair = (benchmark.variants[places[name]] for name in (found.variant, found.baseline))
    skewed = max(pair, key=lambda variant: abs(math.log(divide(variant.total.mean, variant.total.median))))
    step = max(skewed.steps, key=lambda step: abs(step.mean - step.median))
    factor = divide(skewed.total.mean, skewed.total.median)
    return [
        Paragraph(
            f"For '{found.variant}' the matrix says {by_median(found):.2f} and the verdict {found.ratio:.2f}, because "
            f"the matrix divides medians, and {step.name}'s {'slow' if factor > 1 else 'fast'} samples make the mean "
            f"of '{skewed.name}' {factor:.1f} times its median: training speed follows the means of the verdict."
        )
    ]


def baseline_title(benchmark: BenchmarkSummary) -> str:
    first, *others = dict.fromkeys(comparison.baseline for comparison in benchmark.comparisons)
    return f"{first}, or the baseline at the variant's own point" if others else first


def _step_name(found: Contribution) -> str:
    if found.step is None or found.baseline_step is None:
        return f"{found.step} (added)" if found.step else f"{found.baseline_step} (absent)"
    return found.step if found.step == found.baseline_step else f"{found.step} for {found.baseline_step}"


def _change_blocks(changes: Changes, threshold: float) -> list[Block]:
    percent = f"{threshold:g}%"
    names = f"Regressed (>{percent})", f"Improved (>{percent})", "Unclear", f"Within {percent}"
    blocks: list[Block] = [Heading(f"Steps and Totals of {changes.new} against {changes.old}")]
    for verdict, title in zip((Verdict.SLOWER, Verdict.FASTER, Verdict.UNCLEAR, Verdict.SAME), names, strict=True):
        entries = [entry for entry in changes.entries if entry.verdict == verdict]
        title += f": {len(entries)} of {len(changes.entries)} ({len(entries) / max(len(changes.entries), 1):.0%})"
        headers = ["variant", "step", f"{changes.old} µs", f"{changes.new} µs", "change µs", "change", "interval"]
        table = Table(headers, [_change_row(entry) for entry in entries], "llrrrrl", ranked=True)
        if not entries:
            blocks.append(Paragraph(title))
        else:
            blocks += (
                [Paragraph(title), table] if verdict in (Verdict.SLOWER, Verdict.FASTER) else [Details(title, [table])]
            )
    unmatched = [
        f"{f'{one.step} in ' if one.step else ''}{one.variant}: only in {one.only_in}" for one in changes.unmatched
    ]
    return [*blocks, Paragraph("On one side only:"), Bullets(unmatched)] if unmatched else blocks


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
