"""The one line that leads a report."""

from collections import Counter
from collections.abc import Callable

from ..analysis.findings import name_list
from ..analysis.summary import Summary, VariantSummary
from ..analysis.wording import NoticeKind
from ..model.enums import Verdict
from .numbers import amount


def make_headline(summary: Summary, without_verdicts: Callable[[Summary], str]) -> str:
    """`without_verdicts` gives the line of a run that judges neither a gate nor one side against another."""
    benchmarks = summary.benchmarks
    all_changes = [changes for benchmark in benchmarks for changes in benchmark.changes]
    has_changes = any(changes.entries for changes in all_changes)
    is_gate = summary.gated and any(benchmark.comparisons for benchmark in benchmarks)
    sentences = ["Incomplete run."] if summary.is_incomplete() else []
    if summary.is_cut_short():
        sentences.append("Inconclusive: the run ended before it could judge what looked changed.")
    elif summary.gate_is_blind():
        sentences.append("The gate could judge nothing" + (" in at least one task." if benchmarks[1:] else "."))
    elif has_changes or is_gate:
        sentences.append(_regressions(summary))
    else:
        sentences.append(without_verdicts(summary))
    if unmatched := sum(len(changes.unmatched) for changes in all_changes):
        sentences.append(f"On one side only, and so not compared: {unmatched}.")
    findings = [finding for benchmark in benchmarks for finding in benchmark.findings]
    if any(finding.across_builds for finding in findings):
        sentences.append("The output changed: see the audit.")
    elif findings and not has_changes:
        sentences.append("The audit has findings: read them before the ratios.")
    if any(warning.kind == NoticeKind.SHADOW for benchmark in benchmarks for warning in benchmark.warnings):
        sentences.append("The builds share a module that hides their own: see the warning.")
    return " ".join(sentences)


def _count_verdicts(summary: Summary) -> Counter[Verdict]:
    return Counter(verdict for benchmark in summary.benchmarks for verdict in benchmark.verdicts())


def _regressions(summary: Summary) -> str:
    past = f"past {summary.threshold:g}%"
    names = []
    for benchmark in summary.benchmarks:
        task = f" of {benchmark.task}" if len(summary.benchmarks) > 1 else ""
        names += [name + task for name in benchmark.regressions()]
    if names:
        return f"Regressed {past}: {name_list(names)}."
    verdicts = _count_verdicts(summary)
    unclear = verdicts[Verdict.UNCLEAR]
    if unclear > verdicts.total() / 2 or summary.strict_gate_is_unsure():
        return f"Inconclusive: {unclear} of {verdicts.total()} unclear, no sure regression {past}."
    counts = {"improved": verdicts[Verdict.FASTER], "unclear": unclear}
    others = ", ".join(f"{number} {word}" for word, number in counts.items() if number)
    return f"No sure regression {past} ({others})." if others else f"No sure regression {past}."


def pipelines_headline(summary: Summary) -> str:
    benchmarks = summary.benchmarks
    if baselines := list(dict.fromkeys(one.baseline for benchmark in benchmarks for one in benchmark.comparisons)):
        verdicts = ", ".join(f"{number} {verdict}" for verdict, number in _count_verdicts(summary).most_common())
        return f"Against {name_list(baselines)}: {verdicts}."
    rates = [_rate(variant) for benchmark in benchmarks for variant in benchmark.variants]
    return f"{', '.join(rates)}." if rates else "Nothing was measured."


def _rate(variant: VariantSummary) -> str:
    if variant.stages and variant.stages.whole:
        return f"{amount(1e6 / variant.stages.whole)} samples/s for '{variant.name}' from file to batch"
    return f"{amount(variant.samples_per_second)} samples/s for '{variant.name}' in its steps alone"
