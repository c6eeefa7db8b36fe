"""The next step after a run.

Whatever makes the figures unsafe comes first: a failure, a run that is not whole, and outputs that differ. Only then
is it about speed. A command is advised only where it takes the run's own options.
"""

from typing import NamedTuple

from ..analysis.slow_lines import is_users_line
from ..analysis.summary import BenchmarkSummary, Comparison, Finding, Summary, VariantSummary
from ..analysis.wording import NoticeKind
from ..model.enums import Agreement, AuditFindingKind, EndedBy, Verdict
from ..model.ids import SETUP_LABEL, STAGE_WORDS
from ..model.tasks import TARGET_STEPS
from ..sources.notes import FEWER_THAN_ASKED
from ..study.commands import follow_up
from ..study.schema import MOST_ROUNDS, MOST_SAMPLES
from .context import place_of
from .export import Next
from .shares import Timed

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
