"""What `tune` found, as blocks."""

from ..analysis.summary import Ratio
from ..analysis.tuning import Tuned, Tuning, tuned_title
from ..model.enums import Agreement
from .blocks import Block, Bullets, Code, Heading, Paragraph
from .context import environment_lines, problem_blocks, taken_loader_blocks
from .numbers import amount, count


def tuning_blocks(tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Paragraph(f"Data: {tuning.source}"), *taken_loader_blocks(tuning.loaders)]
    blocks += [*problem_blocks([], tuning.warnings), Paragraph(f"Tolerance: {tuning.tolerance}")]
    for tuned in tuning.tuned:
        blocks += [Heading(tuned_title(tuned.task, tuned.variant)), *_outcome(tuned, bool(tuning.loaders))]
        if tuned.rejected:
            kept = [one.name for one in tuned.rewrites]
            reasons = [
                f"{one.name}{', once more' if one.name in kept else ''}: {one.reason}." for one in tuned.rejected
            ]
            blocks += [Paragraph("Rejected:"), Bullets(reasons)]
        ideas = [f"{one.description} End to end: {_speed(one.end_to_end)}." for one in tuned.ideas if one.end_to_end]
        if ideas:
            blocks.append(Paragraph("Not applied, since they change the output (each against the original):"))
            blocks.append(Bullets(ideas))
    return [*blocks, Heading("Environment"), environment_lines(tuning.environment)]


def _speed(found: Ratio) -> str:
    span = f" ({1 / found.high:.2f} to {1 / found.low:.2f})" if found.low and found.high else ""
    return f"{1 / found.ratio:.2f} times as fast{span}"


def _outcome(tuned: Tuned, is_script: bool) -> list[Block]:
    if not tuned.rewrites:
        return [Paragraph(" ".join(["Nothing worth changing.", *tuned.notes]))]
    same = "the same, bit for bit" if tuned.outputs == Agreement.IDENTICAL else "within 2 levels of 255"
    where = ", also in fresh runs of the script with and without the file" if tuned.checked_on_script else ""
    return [
        Bullets([f"{one.description}: {1 / one.ratio:.2f} times as fast." for one in tuned.rewrites]),
        Paragraph(" ".join([_gain(tuned), f"The output is {same}, from the same random draws{where}.", *tuned.notes])),
        *_delivery(tuned, is_script),
    ]


def _gain(tuned: Tuned) -> str:
    steps = _speed(Ratio(tuned.ratio, tuned.low, tuned.high))
    if tuned.loader and tuned.end_to_end:
        rates = f"{amount(tuned.loader.tuned)} samples/s against {amount(tuned.loader.original)}"
        return (
            f"Your whole loader is {_speed(tuned.end_to_end)}: {rates}, with {count(tuned.loader.workers, 'worker')}. "
            f"The steps alone are {steps}."
        )
    whole = f", and a sample end to end {_speed(tuned.end_to_end)}" if tuned.end_to_end else ""
    return f"Together, measured afresh: the steps are {steps}{whole}."


def _delivery(tuned: Tuned, is_script: bool) -> list[Block]:
    written = f"Written to {tuned.file}." if tuned.file else "To have this written, add --output faster.py."
    blocks: list[Block] = [
        Paragraph(
            f"{written} Two lines adopt it. The first goes with your imports, and the second goes {tuned.edit_place}"
        ),
        Code(tuned.edit or ""),
    ]
    if is_script and tuned.file:
        blocks.append(Paragraph(f"To try it with no edit, give `watch`, a run or `loader`: --apply {tuned.file}"))
    return blocks
