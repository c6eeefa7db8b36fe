"""The answer of a run of pipelines: which is faster and how surely, why, and whether the outputs agree."""

from ..analysis.findings import name_list
from ..analysis.summary import BenchmarkSummary, Comparison, Contribution, Summary, VariantSummary
from ..model.enums import Agreement, AuditFindingKind, DataKind, Verdict
from ..model.ids import SETUP_LABEL, STAGE_WORDS
from ..model.tasks import TARGET_STEPS
from .advice import after_changes, after_comparison, find_obstacle, go_on, make_faster
from .blocks import Bars
from .context import loader_name
from .export import Answer
from .numbers import amount, change, change_interval, duration
from .shares import sample_bars
from .verdicts import SURE, claim, claim_of_several, outputs_sentence, times_as_long

# A part that goes against the main cause is named if it is so large, as a share of that.
_LEAST_OFFSET = 0.25


def pipelines_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    if benchmark.changes:
        answer = changes_answer(benchmark, summary)
    elif benchmark.comparisons:
        answer = _comparisons(benchmark, summary)
    else:
        answer = _alone(benchmark, summary)
    answer.cause += _setup_sentences(benchmark)
    return answer


def subject(name: str, benchmark: BenchmarkSummary) -> str:
    """A variant, as the start of a sentence."""
    for loaders in benchmark.dataset.loaders:
        if loaders.script == name:
            words = loader_name(loaders)
            return words[0].upper() + words[1:]
    return f"'{name}'"


def variant_bars(variant: VariantSummary, benchmark: BenchmarkSummary, whole: bool = True) -> Bars | None:
    return sample_bars(variant, whole, f"'{variant.name}'" if benchmark.variants[1:] else "")


def _on_what(benchmark: BenchmarkSummary) -> str:
    return ", on synthetic data" if benchmark.dataset.kind == DataKind.SYNTHETIC else ""


def _alone(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """Along a sweep, it is about the slowest point."""
    variant = max(benchmark.variants, key=lambda one: one.total.mean)
    time_us = variant.stages.whole if variant.stages else variant.total.mean
    result = (
        f"{subject(variant.name, benchmark)} takes {duration(time_us)} a sample "
        f"{'from file to batch' if variant.stages else 'in its steps'}{_on_what(benchmark)}: "
        f"{amount(1e6 / max(time_us, 1e-6))} samples/s in one process."
    )
    cause = [] if benchmark.variants_with_steps() else ["No step was found in it."]
    return Answer(result, make_faster(variant, benchmark, summary), cause, variant_bars(variant, benchmark))


def _comparisons(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """In full for the one that matters most: in a gate the worst, and else the largest sure change."""
    order = list(Verdict) if summary.gated else [Verdict.FASTER, Verdict.SLOWER, Verdict.SAME, Verdict.UNCLEAR]

    def rank(one: Comparison) -> tuple[int, float]:
        judged = benchmark.decisive(one)
        return order.index(judged.verdict), judged.ratio if judged.verdict == Verdict.FASTER else -judged.ratio

    first, *others = sorted(benchmark.comparisons, key=rank)
    verdict = benchmark.decisive(first).verdict
    result = f"{claim(verdict, first.variant, first.baseline, summary.threshold)}: {_ratio(first, benchmark)}."
    groups = {one: [other.variant for other in others if benchmark.decisive(other).verdict == one] for one in order}
    if clauses := [claim_of_several(verdict, names) for verdict, names in groups.items() if names]:
        result += f" Of the others, {'; '.join(clauses)}."
    return Answer(result, after_comparison(first, benchmark, summary), *_why(first, benchmark, summary), kind=verdict)


def _ratio(found: Comparison, benchmark: BenchmarkSummary) -> str:
    judged = benchmark.decisive(found)
    what = "its steps take" if judged is found else "a sample from file to batch takes"
    return f"{what} {times_as_long(judged)}{_on_what(benchmark)}"


def _why(found: Comparison, benchmark: BenchmarkSummary, summary: Summary) -> tuple[list[str], Bars | None]:
    """The bars are of the slower of the two, where the difference can be seen."""
    by_name = {variant.name: variant for variant in benchmark.variants}
    new, old = by_name[found.variant], by_name[found.baseline]
    judged = benchmark.decisive(found)
    sentences = _main_cause(found, new, old, benchmark) if judged.verdict in SURE else []
    # A finding of the audit says how they differ.
    obstacle = find_obstacle(benchmark, summary)
    if not (found.outputs == Agreement.DIFFERENT and obstacle and obstacle.next.kind in list(AuditFindingKind)):
        sentences.append(outputs_sentence([found.outputs]))
    bars = variant_bars(old if judged.verdict == Verdict.FASTER else new, benchmark, benchmark.judged_end_to_end)
    return [" ".join(sentences)] if sentences else [], bars


def _main_cause(found: Comparison, new: VariantSummary, old: VariantSummary, benchmark: BenchmarkSummary) -> list[str]:
    """The largest part that goes the way of the whole difference."""
    parts = {part_name(leaf): leaf.difference_us for leaf in found.leaves}
    whole = new.total.mean - old.total.mean
    if benchmark.judged_end_to_end and new.stages and old.stages:
        whole = new.stages.whole - old.stages.whole
        for stage, words in STAGE_WORDS.items():
            parts[words] = getattr(new.stages, stage) - getattr(old.stages, stage)
        if bool(new.total.mean) != bool(old.total.mean):
            # What one side does in steps, the other does in its own code.
            moved = [*map(part_name, found.leaves), STAGE_WORDS["other"]]
            parts["the work in the steps and the Dataset's own code"] = sum(map(parts.pop, moved))
    name = max(parts, key=lambda name: parts[name] * whole, default=None)
    if name is None or parts[name] * whole <= 0:
        return ["No single step explains it."]
    if TARGET_STEPS["v1"] in name and any("masks" in one.causes for one in benchmark.findings):
        return []  # The finding says it more plainly.
    sentence = f"The main cause is {name}, which {_effect(parts[name])} a sample"
    against = min(parts, key=lambda name: parts[name] * whole)
    if -parts[against] / parts[name] > _LEAST_OFFSET:
        sentence += f", while {against} {_effect(parts[against])}"
    return [f"{sentence}."]


def part_name(found: Contribution) -> str:
    if found.step is None or found.baseline_step is None:
        return f"the added {found.step}" if found.step else f"doing without {found.baseline_step}"
    return found.step if found.baseline_step in found.step else f"{found.step} in place of {found.baseline_step}"


def _effect(difference_us: float) -> str:
    return f"{'adds' if difference_us > 0 else 'saves'} {duration(abs(difference_us))}"


def changes_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """Between builds or runs. Its result is the largest change, since the gate's sentence leads the report."""
    entries = [(changes, entry) for changes in benchmark.changes for entry in changes.entries]
    past = [one for one in entries if one[1].is_past(summary.threshold)]
    told = [one for one in past if one[1].verdict == Verdict.SLOWER] + past
    told += [one for one in entries if one[1].verdict == Verdict.FASTER]
    answer = Answer("", after_changes(benchmark, summary))
    if told:
        changes, entry = told[0]
        where = f"{entry.step} on {entry.input}" if benchmark.table else f"{entry.step} in '{entry.variant}'"
        answer.result = (
            f"For {where}, {go_on(claim(entry.verdict, changes.new, changes.old, summary.threshold))}: "
            f"{change(entry.ratio)} ({change_interval(entry)})."
        )
    if unmatched := sum(len(changes.unmatched) for changes in benchmark.changes):
        answer.cause.append(f"On one side only, and so not compared: {unmatched:,}.")
    if not benchmark.comparisons:
        return answer
    sentences = []
    if not benchmark.table:
        worst = max(benchmark.comparisons, key=lambda one: benchmark.decisive(one).ratio)
        name = str(benchmark.ids[worst.variant].without_build())
        sentences.append(
            f"{'At worst, in' if benchmark.comparisons[1:] else 'In'} '{name}', {_ratio(worst, benchmark)}."
        )
        # Of separate runs, only the new one's variants are here, and without a build in their names.
        variant = next(one for one in benchmark.variants if one.name in (worst.variant, name))
        answer.bars = variant_bars(variant, benchmark, benchmark.judged_end_to_end)
    if not any(finding.across_builds for finding in benchmark.findings):
        sentences.append(outputs_sentence(one.outputs for one in benchmark.comparisons))
    answer.cause += [" ".join(sentences)] if sentences else []
    return answer


def _setup_sentences(benchmark: BenchmarkSummary) -> list[str]:
    """A ratio says little without what was left off the clock."""
    alike: dict[str, list[str]] = {}
    for variant in benchmark.variants:
        if steps := variant.labels.get(SETUP_LABEL):
            alike.setdefault(steps, []).append(variant.name)
    return [
        f"Off the clock{'' if len(names) == len(benchmark.variants) else f' in {name_list(names)}'}: {steps}."
        for steps, names in alike.items()
    ]
