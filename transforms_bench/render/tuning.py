"""What `tune` found, as blocks."""

from ..analysis.summary import Ratio
from ..analysis.tuning import DiskNeed, Idea, Obstacle, Tuned, Tuning, tuned_title
from ..model.enums import Agreement, Also, Tolerance
from .blocks import Block, Bullets, Code, Heading, Paragraph
from .context import environment_lines, problem_blocks, taken_loader_blocks
from .numbers import amount, count, size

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


def tuning_blocks(tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Paragraph(f"Data: {tuning.source}"), *taken_loader_blocks(tuning.loaders)]
    blocks += [*problem_blocks([], tuning.warnings), Paragraph(f"Tolerance: {tuning.tolerance}")]
    for tuned in tuning.tuned:
        blocks.append(Heading(tuned_title(tuned.task, tuned.variant)))
        blocks += _outcome(tuned, tuning) if tuned.rewrites else _why_nothing(tuned)
        if tuned.rejected:
            reasons = [
                f"{one.name}{', once more' if tuned.has(one.name) else ''}: {one.reason}." for one in tuned.rejected
            ]
            blocks += [Paragraph("Rejected:"), Bullets(reasons)]
        if tuned.disk and any(one.name == Also.KEEP_DECODED for one in tuned.rejected):
            blocks.append(Paragraph(disk_sentence(tuned.disk)))
        if ideas := [_idea(one, tuned) for one in tuned.ideas if one.end_to_end]:
            blocks += [
                Paragraph("Measured, but not applied:"),
                Bullets(ideas),
            ]
    return [*blocks, Heading("Environment"), environment_lines(tuning.environment)]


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


def _speed(found: Ratio) -> str:
    span = f" ({1 / found.high:.2f} to {1 / found.low:.2f})" if found.low and found.high else ""
    return f"{1 / found.ratio:.2f} times as fast{span}"


def _idea(idea: Idea, tuned: Tuned) -> str:
    found = idea.end_to_end
    assert found
    disk = f" {disk_sentence(tuned.disk)}" if tuned.disk and idea.name == Also.KEEP_DECODED else ""
    against = "with the changes above" if tuned.rewrites and idea.name in list(Also) else "in the original"
    if found.high is not None and found.high >= 1:
        return f"{idea.description} That gains nothing here."
    # Smaller images make the steps faster too, which says nothing about a tolerance.
    has_same_images = not tuned.has(Also.REDUCED_DECODING)
    if idea.name.endswith("-tolerance") and has_same_images and idea.ratio >= tuned.ratio:
        return f"{idea.description} That gains nothing more here."
    return f"{idea.description} A sample is then {_speed(found)} as {against}.{disk}"


def _why_nothing(tuned: Tuned) -> list[Block]:
    blocks: list[Block] = [Paragraph(" ".join(["Nothing worth changing.", *tuned.notes]))]
    if tuned.costs:
        costs = [f"{cost.name} ({cost.share:.0%}): {_OBSTACLES[cost.obstacle]}." for cost in tuned.costs]
        blocks += [Paragraph("Most of a sample's time goes to these:"), Bullets(costs)]
    return blocks


def _outcome(tuned: Tuned, tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Paragraph(disk_sentence(tuned.disk))] if tuned.disk and tuned.keeps_decoded else []
    return [
        *blocks,
        Bullets([f"{one.description}: {1 / one.ratio:.2f} times as fast." for one in tuned.rewrites]),
        Paragraph(" ".join([_gain(tuned, bool(tuning.loaders)), *_sameness(tuned, tuning.tolerance), *tuned.notes])),
        *_delivery(tuned, bool(tuning.loaders)),
    ]


def _gain(tuned: Tuned, is_script: bool) -> str:
    steps = _speed(Ratio(tuned.ratio, tuned.low, tuned.high))
    when = " from the second epoch" if tuned.keeps_decoded else ""
    if tuned.loader and tuned.end_to_end:
        rates = f"{amount(tuned.loader.tuned)} samples/s against {amount(tuned.loader.original)}"
        return (
            f"{'Your' if is_script else 'A'} whole loader is {_speed(tuned.end_to_end)}{when}: {rates}, with "
            f"{count(tuned.loader.workers, 'worker')}. Alone, the steps are {steps}."
        )
    whole = f", and a sample end to end {_speed(tuned.end_to_end)}{when}" if tuned.end_to_end else ""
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
    if tuned.checked_on_script:
        sentences.append("That was also checked in fresh runs of the script, with and without the file.")
    return sentences


def _delivery(tuned: Tuned, is_script: bool) -> list[Block]:
    written = f"Written to {tuned.file}." if tuned.file else "To have this written, add --output faster.py."
    lines = f"Two lines adopt it. The first goes with your imports, and the second goes {tuned.edit_place}"
    blocks: list[Block] = [Paragraph(f"{written} {lines}"), Code(tuned.edit or "")]
    if is_script and tuned.file:
        blocks.append(Paragraph(f"To try it with no edit, give `watch`, a run or `loader`: --apply {tuned.file}"))
    return blocks
