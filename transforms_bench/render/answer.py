"""The answer in a few plain sentences: which is faster, by how much, how surely, why, and whether the outputs agree."""

from ..analysis.findings import name_list
from ..analysis.leaf_times import leaf_times, slowest_leaf
from ..analysis.summary import (
    BenchmarkSummary,
    Change,
    Changes,
    Comparison,
    Contribution,
    JudgedRatio,
    Summary,
    VariantSummary,
)
from ..model.enums import Agreement, DataKind, Ending, Verdict
from ..model.ids import STAGE_WORDS
from .numbers import amount, change, change_interval, count, interval, level

CLAIMS = {
    Verdict.FASTER: "{} is faster than {}",
    Verdict.SLOWER: "{} is slower than {}",
    Verdict.SAME: "{} is as fast as {}, to within {:g}%",
    Verdict.UNCLEAR: "It is unclear whether {} is faster or slower than {}",
}
_OUTPUTS = {
    Agreement.IDENTICAL: "Their outputs are identical.",
    Agreement.CLOSE: "Their outputs are close, but not bit for bit.",
    Agreement.UNCHECKED: "Their outputs were not checked against each other in full.",
    Agreement.DIFFERENT: "Their outputs differ, so they may not do the same work.",
}
MOST_NAMED = 3
# Of the main cause, and of the whole difference.
_LEAST_OFFSET = 0.25
_LEAST_REST = 0.02


def pipelines_answer(benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    if benchmark.changes:
        return [sentence for changes in benchmark.changes for sentence in _changes(changes, benchmark, summary)]
    if benchmark.comparisons:
        return _comparisons(benchmark, summary)
    return [_alone(variant) for variant in benchmark.variants[:MOST_NAMED]]


def outputs_sentence(comparisons: list[Comparison]) -> str:
    return _OUTPUTS[Agreement.worst(one.outputs for one in comparisons)]


def _comparisons(benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    """In full for the one that matters most: in a gate the worst, and else the largest sure change."""
    order = list(Verdict) if summary.gated else [Verdict.FASTER, Verdict.SLOWER, Verdict.SAME, Verdict.UNCLEAR]

    def rank(one: Comparison) -> tuple[int, float]:
        judged = benchmark.decisive(one)
        return order.index(judged.verdict), judged.ratio if judged.verdict == Verdict.FASTER else -judged.ratio

    first, *others = sorted(benchmark.comparisons, key=rank)
    verdict = benchmark.decisive(first).verdict
    claim = CLAIMS[verdict].format(f"'{first.variant}'", f"'{first.baseline}'", summary.threshold)
    sentences = [f"{claim}: {_ratios(first, benchmark)}", *_cause(first, benchmark)]
    if verdict == Verdict.UNCLEAR and first.samples_needed and not benchmark.judged_end_to_end:
        sentences.append(f"About {first.samples_needed:,} samples would settle it.")
    sentences.append(_OUTPUTS[first.outputs])
    groups = {one: [other for other in others if benchmark.decisive(other).verdict == one] for one in order}
    clauses = [_others(verdict, some, benchmark) for verdict, some in groups.items() if some]
    baselines = {one.baseline for one in benchmark.comparisons}
    against = f"'{first.baseline}'" if len(baselines) == 1 else "the baseline at their own point"
    if clauses:
        sentences.append(f"Against {against}: {'; '.join(clauses)}.")
    if differing := [one.variant for one in others if one.outputs == Agreement.DIFFERENT]:
        sentences.append(f"The outputs of {name_list(differing)} differ from the baseline's.")
    return sentences


def _others(verdict: Verdict, some: list[Comparison], benchmark: BenchmarkSummary) -> str:
    ratios = [benchmark.decisive(one).ratio for one in some]
    least = f"{min(ratios):.2f}"
    most = f"{max(ratios):.2f}"
    span = least if least == most else f"ratios of {least} to {most}"
    verb = "are" if len(some) > 1 else "is"
    claim = "as fast" if verdict == Verdict.SAME else verdict
    return f"{name_list([one.variant for one in some])} {verb} {claim} ({span})"


def _part_name(found: Contribution) -> str:
    if found.step is None or found.baseline_step is None:
        return f"the added {found.step}" if found.step else f"doing without {found.baseline_step}"
    return found.step if found.baseline_step in found.step else f"{found.step} in place of {found.baseline_step}"


def _ratios(found: Comparison, benchmark: BenchmarkSummary) -> str:
    def as_long(judged: JudgedRatio) -> str:
        bounds = "" if judged.low is None else f" ({interval(judged)})"
        return f"{judged.ratio:.3f} times as long{bounds}"

    steps = f"the steps take {as_long(found)}"
    parts = [steps]
    if found.end_to_end:
        whole = f"a sample from file to batch takes {as_long(found.end_to_end)}"
        # The deciding ratio comes first.
        if not benchmark.judged_end_to_end:
            parts = [steps, whole]
        elif benchmark.steps_compare():
            parts = [whole, steps]
        else:
            parts = [whole]
    basis = (
        "from too few samples for an interval" if found.low is None else f"with {level(benchmark.confidence)} intervals"
    )
    return f"{', and '.join(parts)}, {basis}."


def _cause(found: Comparison, benchmark: BenchmarkSummary) -> list[str]:
    """The largest part that goes the way of the whole difference."""
    judged = benchmark.decisive(found)
    by_name = {variant.name: variant for variant in benchmark.variants}
    if judged.verdict not in (Verdict.FASTER, Verdict.SLOWER):
        return []
    new = by_name[found.variant]
    old = by_name[found.baseline]
    parts = {_part_name(leaf): leaf.difference_us for leaf in found.leaves}
    whole = new.total.mean - old.total.mean
    if benchmark.judged_end_to_end and new.stages and old.stages:
        whole = new.stages.whole - old.stages.whole
        for stage, words in STAGE_WORDS.items():
            parts[words] = getattr(new.stages, stage) - getattr(old.stages, stage)
        if bool(new.total.mean) != bool(old.total.mean):
            # What one side does in steps, the other does in its own code.
            moved = [*map(_part_name, found.leaves), STAGE_WORDS["other"]]
            parts["the work in the steps and the Dataset's own code"] = sum(map(parts.pop, moved))
    name = max(parts, key=lambda name: parts[name] * whole, default=None)
    if name is None or parts[name] * whole <= 0:
        return ["No single step explains it."]

    sentence = f"The main cause is {name}, which {_effect(parts[name])} a sample"
    rest = whole - parts[name]
    against = min(parts, key=lambda name: parts[name] * whole)
    if -parts[against] / parts[name] > _LEAST_OFFSET:
        how = "partly" if abs(parts[against]) < abs(parts[name]) else "more than"
        sentence += f", {how} offset by {against}, which {_effect(parts[against])}"
        rest -= parts[against]
    # So that the figures add up.
    if abs(rest) > _LEAST_REST * abs(whole):
        sentence += f". The rest {_effect(rest)}, so the whole difference is"
    else:
        sentence += "; the whole difference is"
    return [f"{sentence} {amount(abs(whole))} µs."]


def _effect(difference_us: float) -> str:
    return f"{'adds' if difference_us > 0 else 'saves'} {amount(abs(difference_us))} µs"


def _changes(changes: Changes, benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    def describe(entry: Change) -> str:
        return f"{entry.step} in '{entry.variant}' by {change(entry.ratio)} ({change_interval(entry)})"

    by_verdict = {one: [entry for entry in changes.entries if entry.verdict == one] for one in Verdict}
    sentences = []
    for verdict in (Verdict.SLOWER, Verdict.FASTER):
        if entries := by_verdict[verdict]:
            more = f", and {len(entries) - MOST_NAMED} more" if entries[MOST_NAMED:] else ""
            claim = f"'{changes.new}' is {verdict} than '{changes.old}'"
            sentences.append(f"{claim}: {', '.join(map(describe, entries[:MOST_NAMED]))}{more}.")
    if not sentences:
        sentences.append(f"Nothing in '{changes.new}' is surely faster or slower than in '{changes.old}'.")
    within = len(by_verdict[Verdict.SAME])
    unclear = len(by_verdict[Verdict.UNCLEAR])
    counts = f"within {summary.threshold:g}%: {within:,}; unclear: {unclear:,}"
    sentences.append(f"{len(changes.entries):,} steps and Totals were compared ({counts}).")
    if own := benchmark.comparisons_in(changes.new):
        worst = max(own, key=lambda one: benchmark.decisive(one).ratio)
        name = benchmark.ids[worst.variant].without_build()
        sentences.append(f"{'At worst, in' if own[1:] else 'In'} all of '{name}', {_ratios(worst, benchmark)}")
        if not summary.separate_runs:
            sentences += _cause(worst, benchmark)
        sentences.append(outputs_sentence(own))
    return sentences


def _alone(variant: VariantSummary) -> str:
    stages = variant.stages
    slowest, slowest_us = slowest_leaf(variant.steps)
    if stages and not variant.total.mean:
        sentences = [
            f"'{variant.name}' takes {amount(stages.whole)} µs a sample from file to batch. No step was found."
        ]
    else:
        whole = f", and {amount(stages.whole)} µs from file to batch" if stages else ""
        sentences = [
            f"'{variant.name}' takes {amount(variant.total.mean)} µs a sample in its steps{whole}.",
            f"Its slowest step is {slowest}, with {amount(slowest_us)} µs.",
        ]
    if variant.total.mean:
        outer = max(variant.steps, key=lambda step: step.mean)
        if outer.children and slowest not in leaf_times([outer]):
            sentences.append(f"The steps inside {outer.name} take {amount(outer.mean)} µs together.")
    stage = max(STAGE_WORDS, key=lambda stage: getattr(stages, stage, 0))
    if stages and getattr(stages, stage) > variant.total.mean:
        sentences.append(f"What costs most is {STAGE_WORDS[stage]}, with {amount(getattr(stages, stage))} µs.")
    return " ".join(sentences)


def basis_sentences(benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    failed = list(dict.fromkeys(failure.variant for failure in benchmark.failures))
    sentences = [f"{name_list(failed)} failed."] if failed else []
    if not benchmark.variants:
        has_rates = benchmark.loader and benchmark.loader.rates
        if has_rates:
            return [*sentences, "The steps were not timed."]
        return sentences or ["Nothing was measured."]
    if summary.separate_runs:
        return [*sentences, "This is from two separate runs, so it includes the machine's drift between them."]
    if benchmark.loader and benchmark.loader.configured_rates():
        return [*sentences, f"This is from {count(benchmark.loader.rounds, 'epoch')} for each rate."]
    data = benchmark.dataset
    samples = count(data.num_samples, "synthetic sample" if data.kind == DataKind.SYNTHETIC else "sample")
    passes = f" in {benchmark.passes} passes" if benchmark.passes > 1 else ""
    rounds = f", over {count(benchmark.rounds, 'round')}" if benchmark.rounds else ""
    why = {Ending.BUDGET: "the --budget was spent", Ending.PRECISION: "the --precision was reached"}
    ending = f"; then {why[benchmark.ended_by]}" if benchmark.ended_by else ""
    return [*sentences, f"This is from {samples}{passes}{rounds}{ending}."]
