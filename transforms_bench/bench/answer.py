"""The answer that ends a run's report: which variant is faster and how surely, why, and what to do next.

A reader acts on the last lines, so they hold one result, its main cause and one next step. All of it is read from the
summary. The words for each verdict stand at the end of this file, so that every report says them alike.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..data.notes import FEWER_THAN_ASKED
from ..options.commands import follow_up
from ..options.schema import MOST_ROUNDS, MOST_SAMPLES
from ..report.blocks import Answer, Bars, Next
from ..report.words import amount, change, change_interval, duration, interval, name_list
from ..results.summary import (
    BenchmarkSummary,
    Comparison,
    Contribution,
    Finding,
    NoticeKind,
    Ratio,
    Summary,
    VariantSummary,
)
from ..runtime.model.names import SETUP_LABEL, STAGE_WORDS, Agreement, AuditFindingKind, DataKind, EndedBy, Verdict
from ..runtime.model.tasks import TARGET_STEPS
from .context import Timed, loader_name, place_of, sample_bars
from .stages import is_users_line

# A part that goes against the main cause is named if it is so large, as a share of that.
_LEAST_OFFSET = 0.25


def pipelines_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    # Two points of a sweep do other work, so one is no choice in place of the other.
    ids = benchmark.ids
    rivals = [one for one in benchmark.comparisons if ids[one.variant].point == ids[one.baseline].point]
    if benchmark.changes:
        answer = changes_answer(benchmark, summary)
    else:
        answer = _comparisons(rivals, benchmark, summary) if rivals else _alone(benchmark, summary)
        answer.cause += _axis_sentences(benchmark)
    answer.cause += _setup_sentences(benchmark)
    return answer


def _axis_sentences(benchmark: BenchmarkSummary) -> list[str]:
    """For each axis of a sweep, the line that starts at the first variant's first point."""
    by_axis: dict[str, str] = {}
    for sweep in benchmark.sweeps:
        first, *_, last = sweep.points
        setting = f"{sweep.axis}={last.value} in place of {first.value}"
        by_axis.setdefault(sweep.axis, f"With {setting}, that takes {times_as_long(last)}.")
    return [f"The sweep starts at '{benchmark.variants[0].name}'.", *by_axis.values()] if by_axis else []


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
        f"{subject(variant.name, benchmark)}{', the slowest,' * bool(benchmark.sweeps)} "
        f"takes {duration(time_us)} a sample "
        f"{'from file to batch' if variant.stages else 'in its steps'}{_on_what(benchmark)}: "
        f"{amount(1e6 / max(time_us, 1e-6))} samples/s in one process."
    )
    cause = [] if benchmark.variants_with_steps() else ["No step was found in it."]
    return Answer(result, make_faster(variant, benchmark, summary), cause, variant_bars(variant, benchmark))


def _comparisons(comparisons: list[Comparison], benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """In full for the one that matters most: in a gate the worst, and else the largest sure change."""
    order = list(Verdict) if summary.gated else [Verdict.FASTER, Verdict.SLOWER, Verdict.SAME, Verdict.UNCLEAR]

    def rank(one: Comparison) -> tuple[int, float]:
        judged = benchmark.decisive(one)
        return order.index(judged.verdict), judged.ratio if judged.verdict == Verdict.FASTER else -judged.ratio

    first, *others = sorted(comparisons, key=rank)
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


# --- The next step after a run.
#
# Whatever makes the figures unsafe comes first: a failure, a run that is not whole, and outputs that differ. Only then
# is it about speed. A command is advised only where it takes the run's own options.

_HINTS_ON_FAILURES = (NoticeKind.KIND, NoticeKind.ONE_INPUT, NoticeKind.CONVERTED)
# With one of these, the most pressing first, the run has not yet answered its question.
_UNSETTLED = (
    NoticeKind.SHADOW,
    NoticeKind.MISSING_SHARDS,
    NoticeKind.PARTIAL,
    NoticeKind.SHARD,
    NoticeKind.CUT_SHORT,
    NoticeKind.UNJUDGED,
    NoticeKind.NOISY_CONTROL,
)
_LIBRARIES_REMEDIES = {
    "kornia": "run Kornia's steps on whole batches, on the GPU, in the training loop. They are slow on single samples.",
    "monai": "crop before MONAI's costly steps, put those without random draws first, and use its CacheDataset.",
}
# So many times the samples halve an interval.
_MORE_SAMPLES = 4
_MORE_KERNEL_ROUNDS = 96

# With each worker, a stream gives all of its samples again, unless it takes care not to.
SPLIT_STREAM = ", if the stream splits its samples among the workers"
NOTHING = Next("nothing", "nothing here needs a change.")


class Obstacle(NamedTuple):
    """What must be dealt with before the figures can be used."""

    # Empty where the report has said it already.
    cause: str
    next: Next


def remedy_of(kind: str, message: str) -> Obstacle:
    """The last sentence of a warning or a finding is its remedy."""
    fact, _, remedy = message.rpartition(". ")
    return Obstacle(f"{fact}.", Next(kind, go_on(remedy)))


def go_on(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def find_obstacle(benchmark: BenchmarkSummary, summary: Summary) -> Obstacle | None:
    warnings = {one.kind: one for one in reversed(benchmark.warnings + summary.warnings)}
    for kind in _HINTS_ON_FAILURES if benchmark.failures else _UNSETTLED:
        if kind in warnings:
            return remedy_of(kind, warnings[kind].message)
    if benchmark.failures:
        return Obstacle("", Next("failure", "mend what failed, and run again."))
    # Other draws are no fault. Between builds, only a change in a variant's own output bears on the verdict.
    findings = [one for one in benchmark.findings if one.across_builds or not benchmark.changes]
    if finding := next((one for one in findings if one.across_builds or one.kind != AuditFindingKind.DRAWS), None):
        return _unasked_masks(finding, benchmark, summary) or remedy_of(finding.kind, finding.message)
    return None


def _unasked_masks(finding: Finding, benchmark: BenchmarkSummary, summary: Summary) -> Obstacle | None:
    if "masks" not in finding.causes or finding.across_builds:
        return None
    for variant in benchmark.variants:
        for step in variant.steps:
            if step.name == TARGET_STEPS["v1"] and variant.name in finding.variants:
                share = f"{step.name} takes {step.mean / variant.total.mean:.0%} of the time of '{variant.name}'"
                cause = f"But v1 makes masks that v2 is not asked for: {share}."
                command = follow_up(summary.command, "run", "--like-for-like")
                return Obstacle(cause, _step(finding.kind, "compare like with like", command, "like_for_like=True"))
    return None


def _step(kind: str, text: str, command: str, in_python: str) -> Next:
    return Next(kind, f"{text}:", command) if command else Next(kind, f"{text}, with {in_python}.")


def after_comparison(found: Comparison, benchmark: BenchmarkSummary, summary: Summary) -> Next:
    verdict = benchmark.decisive(found).verdict
    if verdict == Verdict.SLOWER:
        return look_inside(found.variant, benchmark, summary)
    if verdict == Verdict.UNCLEAR:
        needed = None if benchmark.judged_end_to_end else found.samples_needed
        return _measure_more(needed, benchmark, summary)
    if verdict == Verdict.SAME:
        return NOTHING
    if found.outputs in (Agreement.IDENTICAL, Agreement.CLOSE):
        return Next("adopt", f"use '{found.variant}'.")
    return Next("check-outputs", f"check that '{found.variant}' returns what you need, and then use it.")


def after_changes(benchmark: BenchmarkSummary, summary: Summary) -> Next:
    """Between builds or runs."""
    entries = [entry for changes in benchmark.changes for entry in changes.entries]
    slower = [entry for entry in entries if entry.verdict == Verdict.SLOWER]
    unclear = [entry for entry in entries if entry.verdict == Verdict.UNCLEAR]
    looks_slower = benchmark.likely_regressions(summary.threshold)
    # A few tiny steps stay unclear in nearly any run.
    if not (looks_slower or summary.strict or len(unclear) > len(entries) / 2):
        unclear = []
    if summary.separate_runs and (slower or unclear):
        text = "the machine may have drifted between these runs, so confirm that in one run, with --python twice."
        return Next(NoticeKind.SEPARATE_RUNS, text)
    if slower and benchmark.table:
        return look_inside_transform(slower[0].step, summary)
    if slower:
        return look_inside(slower[0].variant, benchmark, summary)
    if not unclear:
        is_lost = any(one.only_in == changes.old for changes in benchmark.changes for one in changes.unmatched)
        return Next("unmatched", "check that what ran only before was meant to go.") if is_lost else NOTHING
    step = _measure_more(None, benchmark, summary)
    if benchmark.table and benchmark.ended_by != EndedBy.BUDGET:
        names = ",".join(dict.fromkeys(entry.step for entry in unclear))
        command = follow_up(summary.command, "run", "--only", names, "--rounds", _more_rounds(benchmark))
        step = _step(step.kind, "measure the unclear transforms alone, and for longer", command, f"only={names!r}")
    if any(warning.kind == NoticeKind.MOSTLY_UNCLEAR for warning in benchmark.warnings):
        step.kind = NoticeKind.MOSTLY_UNCLEAR
    return step


def _more_rounds(benchmark: BenchmarkSummary) -> str:
    return str(min(max(2 * (benchmark.rounds or 0), _MORE_KERNEL_ROUNDS if benchmark.table else 0), MOST_ROUNDS))


def _measure_more(needed: int | None, benchmark: BenchmarkSummary, summary: Summary) -> Next:
    if benchmark.ended_by == EndedBy.BUDGET:
        return Next("measure-more", "raise --budget, to settle what is unclear.")
    changes = ["--rounds", _more_rounds(benchmark)] if benchmark.rounds else []
    data = benchmark.dataset
    if any(FEWER_THAN_ASKED in note for note in data.notes) or any(
        one.taken.length == data.num_samples for one in data.loaders
    ):
        changes = changes or ["--precision", f"{summary.threshold / 2 or 1:g}"]
        text = "the data has no more samples, so measure them more often"
    else:
        samples = min(needed or _MORE_SAMPLES * data.num_samples, MOST_SAMPLES)
        changes += ["--num-samples", str(samples)]
        text = f"about {samples:,} samples would settle it" if needed else "more samples may settle what is unclear"
    keywords = ", ".join(
        f"{flag[2:].replace('-', '_')}={value}" for flag, value in zip(changes[::2], changes[1::2], strict=True)
    )
    return _step("measure-more", text, follow_up(summary.command, "run", *changes), keywords)


def _own_task(benchmark: BenchmarkSummary, summary: Summary) -> str:
    return benchmark.task if summary.benchmarks[1:] else ""


def look_inside(name: str, benchmark: BenchmarkSummary, summary: Summary) -> Next:
    """A name may have its build, but `profile` shows all builds side by side."""
    variant = str(benchmark.ids[name].without_build()) if name in benchmark.ids else name
    is_alone = len({one.without_build() for one in benchmark.ids.values() if not one.twin}) == 1
    command = follow_up(
        summary.command, "profile", *([] if is_alone else ["--variant", variant]), task=_own_task(benchmark, summary)
    )
    return _step("profile", "see which functions and operators take the time", command, "`profile`")


def look_inside_transform(name: str, summary: Summary) -> Next:
    command = follow_up(summary.command, "profile", "--only", name)
    return _step("profile", f"see which functions and operators take the time of {name}", command, "`profile`")


def costliest_stage(timed: Timed) -> str:
    return max(("transform", *STAGE_WORDS), key=lambda stage: getattr(timed.stages, stage, 0))


def beyond_tune(timed: Timed) -> Next | None:
    """Where most time goes to what `tune` cannot change: a line, or the steps of a library that it does not know."""
    stage = costliest_stage(timed)
    # A collate_fn's line may only be where it copies large samples.
    if stage == "other" and (lines := list(filter(is_users_line, timed.slow_lines.get(stage, [])))):
        return Next("slow-line", f"make {place_of(lines[0])} faster, or do its work once, before training.")
    package = next(iter(timed.packages), "")
    if stage == "transform" and package in _LIBRARIES_REMEDIES:
        return Next(package, _LIBRARIES_REMEDIES[package])
    return None


def make_faster(variant: VariantSummary, benchmark: BenchmarkSummary, summary: Summary) -> Next:
    """By the stage that costs most."""
    stage = costliest_stage(variant)
    if step := beyond_tune(variant):
        return step
    if stage == "load" and "decoder" in variant.labels:
        return Next("smaller-files", "store smaller images, which take less to decode.")
    if stage == "load" and variant.takes_decoders and not benchmark.dataset.loaders:
        command = follow_up(summary.command, "run", "--decoders", "pil,torchvision")
        return _step("decoders", "store smaller images, or try another decoder", command, "decoders=")
    variant_id = benchmark.ids[variant.name]
    choice = [] if benchmark.dataset.loaders else ["--variant", variant.name]
    command = follow_up(summary.command, "tune", *choice, task=_own_task(benchmark, summary))
    is_refused = (
        variant_id.build or variant_id.point or SETUP_LABEL in variant.labels or (summary.command and not command)
    )
    if stage == "other" or is_refused or len(benchmark.dataset.loaders) > 1:
        return look_inside(variant.name, benchmark, summary)
    return _step("tune", "measure what would make it faster", command, "`tune`")


# --- The words for each verdict. Every report takes them from here.

SURE = (Verdict.SLOWER, Verdict.FASTER)
_CLAIMS = {
    Verdict.FASTER: "'{}' is faster than '{}'",
    Verdict.SLOWER: "'{}' is slower than '{}'",
    Verdict.SAME: "'{}' is as fast as '{}', to within {:g}%",
    Verdict.UNCLEAR: "It is unclear whether '{}' is faster or slower than '{}'",
}
# Of the changes between two builds or runs.
_GROUPS = {
    Verdict.SLOWER: "regressed past {:g}%",
    Verdict.FASTER: "improved",
    Verdict.UNCLEAR: "unclear",
    Verdict.SAME: "within {:g}%",
    Verdict.SCREENED_OUT: "did not look changed",
}
# In a table with no room for words. A sure change needs none.
MARKS = {Verdict.UNCLEAR: "?", Verdict.SAME: "=", Verdict.SCREENED_OUT: "."}
_OUTPUTS = {
    Agreement.IDENTICAL: "The outputs are identical.",
    Agreement.CLOSE: "The outputs are close, but not bit for bit.",
    Agreement.UNCHECKED: "The outputs were not checked against each other in full.",
    Agreement.DIFFERENT: "The outputs differ, so the two may not do the same work.",
}


def claim(verdict: Verdict, new: str, old: str, threshold: float) -> str:
    return _CLAIMS[verdict].format(new, old, threshold)


def claim_of_several(verdict: Verdict, names: list[str]) -> str:
    return f"{name_list(names)} {'are' if names[1:] else 'is'} {'as fast' if verdict == Verdict.SAME else verdict}"


def times_as_long(found: Ratio) -> str:
    bounds = "too little was measured for an interval" if found.low is None else interval(found)
    return f"{found.ratio:.3f} times as long ({bounds})"


def group_name(verdict: Verdict, threshold: float) -> str:
    return _GROUPS[verdict].format(threshold)


def tally(verdicts: Iterable[Verdict], threshold: float) -> str:
    counts = Counter(verdicts)
    return ", ".join(f"{counts[one]:,} {group_name(one, threshold)}" for one in _GROUPS if counts[one])


def outputs_sentence(agreements: Iterable[Agreement]) -> str:
    return _OUTPUTS[Agreement.worst(agreements)]


def gate_verdict(summary: Summary) -> tuple[str, str]:
    """Whether anything has regressed, over all tasks: its kind, and a sentence."""
    benchmarks = summary.benchmarks
    past = f"past {summary.threshold:g}%"
    if names := summary.regressions():
        return "regressed", f"Regressed {past}: {name_list(names)}."
    if summary.is_cut_short():
        return "cut-short", "Inconclusive: the run ended before it could judge what looked changed."
    if summary.gate_is_blind():
        return "not-judged", "The gate could judge nothing" + (" in at least one task." if benchmarks[1:] else ".")
    if names := summary.likely_regressions():
        return "likely-regressed", f"Inconclusive: {name_list(names)} may have regressed {past}, but that is not sure."
    verdicts = [verdict for benchmark in benchmarks for verdict in benchmark.verdicts()]
    counts = f" ({tally(verdicts, summary.threshold)})" if verdicts else ""
    if verdicts.count(Verdict.UNCLEAR) > len(verdicts) / 2 or summary.gate_is_unsure():
        return "inconclusive", f"Inconclusive: no sure regression {past}{counts}."
    return "no-regression", f"No sure regression {past}{counts}."
