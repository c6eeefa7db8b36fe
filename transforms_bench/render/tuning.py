"""The report of `tune`."""

from ..analysis.summary import Ratio
from ..analysis.tuning import DiskNeed, Idea, Obstacle, Tuned, Tuning, tuned_title
from ..model.enums import Agreement, Also, Tolerance, Verdict
from ..study.commands import follow_up
from .blocks import Block, Bullets, Details, Heading, Paragraph
from .context import environment_details, loader_blocks, problem_lines
from .export import Answer, Next, Report
from .numbers import amount, count, duration, size
from .rows import tuning_rows
from .shares import bars_of
from .verdicts import times_as_fast

_PROMISES = {
    Tolerance.EXACT: "The output is the same, bit for bit",
    Tolerance.TWO_LEVELS: "The output is within 2 levels of 255",
    Tolerance.EACH_STEP: "Each replaced step is within 4 levels of 255",
}
_OBSTACLES = {
    Obstacle.UNKNOWN: "unknown to tune, which has no rewrite for it in this form",
    Obstacle.FAST: "already fast: no rewrite makes it faster",
    Obstacle.BARRED: "its rewrite is barred by the tolerance",
    Obstacle.DECODING: "only --also changes much of that",
    Obstacle.NO_STEP: "not a step, so tune leaves it alone",
}
# For a Dataset of an unknown size.
_SOME_SAMPLES = 100_000


def tuning_report(tuning: Tuning, command: str = "") -> Report:
    """Of several variants, the answer is that of the one which gains most."""
    answers = [_answer(tuned, tuning, command) for tuned in tuning.tuned]
    _, answer = min(zip(tuning.tuned, answers, strict=True), key=lambda one: one[0].ratio)
    body = loader_blocks(tuning.loaders)
    for tuned, own in zip(tuning.tuned, answers, strict=True):
        if tuning.tuned[1:]:
            body.append(Heading(tuned_title(tuned.task, tuned.variant)))
            own.result = f"'{tuned.variant}': {own.result}"
        body += _measured(tuned, own.next)
        if own is not answer:
            body += [Paragraph(own.result), *own.cause_blocks()]
    body += [Details("The data", [Bullets([tuning.source])]), environment_details(tuning.environment, command)]
    return Report("tune", answer, problem_lines([], tuning.warnings, answer.next), body, tuning, tuning_rows(tuning))


def _measured(tuned: Tuned, step: Next) -> list[Block]:
    blocks: list[Block] = []
    if tuned.rewrites:
        changes = [f"{one.description}: {1 / one.ratio:.2f} times as fast." for one in tuned.rewrites]
        blocks += [Paragraph("Changed:"), Bullets(changes)]
    if tuned.disk and (tuned.keeps_decoded or any(one.name == Also.KEEP_DECODED for one in tuned.rejected)):
        blocks.append(Paragraph(disk_sentence(tuned.disk)))
    ideas = [one for one in tuned.ideas if one.end_to_end]
    if gains := [_idea(one, tuned) for one in ideas if _gains(one, tuned) and one.name != step.kind]:
        blocks += [Paragraph("Measured, but not applied:"), Bullets(gains)]
    # Whoever has asked for one is told why it is missing.
    asked_for = [f"{one.name}: {one.reason}." for one in tuned.rejected if one.name in list(Also)]
    if asked_for:
        blocks += [Paragraph("Rejected:"), Bullets(asked_for)]
    reasons = [
        f"{one.name}{', once more' if tuned.has(one.name) else ''}: {one.reason}."
        for one in tuned.rejected
        if one.name not in list(Also)
    ]
    reasons += [f"{one.description} That gains nothing more here." for one in ideas if not _gains(one, tuned)]
    return [*blocks, Details("Tried, and left out", [Bullets(reasons)] if reasons else [])]


def _answer(tuned: Tuned, tuning: Tuning, command: str) -> Answer:
    notes = {cost.name: _OBSTACLES[cost.obstacle] for cost in tuned.costs}
    title = f"Where a sample's {duration(sum(tuned.times_us.values()))} go{' in the original' * bool(tuned.rewrites)}"
    bars = bars_of(title, tuned.times_us, notes)
    if tuned.rewrites:
        cause = [" ".join(_sameness(tuned, tuning.tolerance)), *tuned.notes]
        return Answer(
            _gain(tuned, bool(tuning.loaders)),
            _adoption(tuned, command, bool(tuning.loaders)),
            cause,
            bars,
            Verdict.FASTER,
        )
    step = Next("nothing", "keep the steps. More workers, or smaller files, may still help.")
    if ideas := [one for one in tuned.ideas if one.end_to_end and _gains(one, tuned)]:
        best = min(ideas, key=lambda one: one.end_to_end.ratio if one.end_to_end else 1)
        step = Next(best.name, f"weigh the best change that was not applied. {_idea(best, tuned)}")
    return Answer(
        f"Nothing worth changing with --tolerance {tuning.tolerance}.", step, list(tuned.notes), bars, Verdict.SAME
    )


def _adoption(tuned: Tuned, command: str, is_script: bool) -> Next:
    if not tuned.file:
        again = follow_up(command, "tune", "--output", "faster.py")
        return Next("write", "have the faster steps written" + (":" if again else ', with output="faster.py".'), again)
    trial = f"add --apply {tuned.file} to your `watch` command, or " * is_script
    text = f"{trial}add these lines: the first to your imports, and the second {tuned.edit_place}"
    text += "" if text.endswith(":") else ":"
    return Next("adopt", text, tuned.edit or "")


def promise_of(tolerance: Tolerance, reduces_images: bool) -> str:
    reduced = ", except where a JPEG is decoded at a smaller scale" if reduces_images else ""
    return f"{_PROMISES[tolerance]}, from the same random draws{reduced}."


def disk_sentence(disk: DiskNeed) -> str:
    samples = disk.samples or _SOME_SAMPLES
    whole_gb = samples * disk.sample_mb / 1000
    subject = (
        f"The whole Dataset of {count(samples, 'sample')} needs" if disk.samples else f"Each {samples:,} samples need"
    )
    sentence = (
        f"{subject} about {size(whole_gb * 1e9)} in {disk.folder}. There is room for {size(disk.room_gb * 1e9)} more, "
        f"by its disk and the --decoded-limit of {disk.limit_gb:g} GB."
    )
    if disk.samples and whole_gb > disk.room_gb:
        sentence += f" That is {disk.room_gb / whole_gb:.0%} of the samples, and only those that are kept gain."
    return sentence


def _gains(idea: Idea, tuned: Tuned) -> bool:
    found = idea.end_to_end
    if found is None or (found.high is not None and found.high >= 1):
        return False
    # Smaller images make the steps faster too, which says nothing about a tolerance.
    has_same_images = not tuned.has(Also.REDUCED_DECODING)
    return not (idea.name.endswith("-tolerance") and has_same_images and idea.ratio >= tuned.ratio)


def _idea(idea: Idea, tuned: Tuned) -> str:
    assert idea.end_to_end
    disk = f" {disk_sentence(tuned.disk)}" if tuned.disk and idea.name == Also.KEEP_DECODED else ""
    against = "with the changes above" if tuned.rewrites and idea.name in list(Also) else "in the original"
    return f"{idea.description} A sample is then {times_as_fast(idea.end_to_end)} as {against}.{disk}"


def _gain(tuned: Tuned, is_script: bool) -> str:
    steps = times_as_fast(Ratio(tuned.ratio, tuned.low, tuned.high))
    when = " from the second epoch" if tuned.keeps_decoded else ""
    if tuned.loader and tuned.end_to_end:
        rates = f"{amount(tuned.loader.tuned)} samples/s against {amount(tuned.loader.original)}"
        return (
            f"{'Your' if is_script else 'A'} whole loader is {times_as_fast(tuned.end_to_end)}{when}: {rates}, with "
            f"{count(tuned.loader.workers, 'worker')}. Alone, the steps are {steps}."
        )
    whole = f", and a sample end to end {times_as_fast(tuned.end_to_end)}{when}" if tuned.end_to_end else ""
    return f"Together, measured afresh: the steps are {steps}{whole}."


def _sameness(tuned: Tuned, tolerance: Tolerance) -> list[str]:
    is_reduced = tuned.has(Also.REDUCED_DECODING)
    is_exact = tuned.outputs == Agreement.IDENTICAL and not is_reduced
    sentences = [promise_of(Tolerance.EXACT if is_exact else tolerance, is_reduced)]
    if (apart := tuned.difference) and not is_exact:
        sentences.append(
            f"At the end, pixels differ by {apart.mean:.2f} levels on average and by {apart.most:.0f} at most, and "
            f"their mean moves by {round(apart.drift, 2) or 0:.2f}."
        )
    return sentences
