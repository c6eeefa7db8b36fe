"""What `tune` found, as blocks."""

from ..analysis.summary import Ratio
from ..analysis.tuning import Tuned, Tuning, tuned_title
from ..model.enums import Agreement
from .blocks import Block, Bullets, Code, Heading, Paragraph
from .context import environment_lines, problem_blocks, taken_loader_blocks


def tuning_blocks(tuning: Tuning) -> list[Block]:
    blocks: list[Block] = [Paragraph(f"Data: {tuning.source}"), *taken_loader_blocks(tuning.loaders)]
    blocks += [*problem_blocks([], tuning.warnings), Paragraph(f"Tolerance: {tuning.tolerance}")]
    for tuned in tuning.tuned:
        blocks += [Heading(tuned_title(tuned.task, tuned.variant)), *_outcome(tuned)]
        if tuned.rejected:
            blocks += [Paragraph("Rejected:"), Bullets([f"{one.name}: {one.reason}." for one in tuned.rejected])]
        ideas = [f"{one.description} End to end: {_speed(one.end_to_end)}." for one in tuned.ideas if one.end_to_end]
        if ideas:
            blocks.append(Paragraph("Not applied, since they change the output (each against the original):"))
            blocks.append(Bullets(ideas))
    return [*blocks, Heading("Environment"), environment_lines(tuning.environment)]


def _speed(found: Ratio) -> str:
    span = f" ({1 / found.high:.2f} to {1 / found.low:.2f})" if found.low and found.high else ""
    return f"{1 / found.ratio:.2f} times as fast{span}"


def _outcome(tuned: Tuned) -> list[Block]:
    if not tuned.rewrites:
        return [Paragraph(" ".join(["Nothing worth changing.", *tuned.notes]))]
    same = "the same, bit for bit" if tuned.outputs == Agreement.IDENTICAL else "within 2 levels of 255"
    whole = f", and a sample end to end {_speed(tuned.end_to_end)}" if tuned.end_to_end else ""
    steps = _speed(Ratio(tuned.ratio, tuned.low, tuned.high))
    gain = f"Together, measured afresh: the steps are {steps}{whole}."
    return [
        Bullets([f"{one.description}: {1 / one.ratio:.2f} times as fast." for one in tuned.rewrites]),
        Paragraph(" ".join([gain, f"The output is {same}, from the same random draws.", *tuned.notes])),
        *_delivery(tuned),
    ]


def _delivery(tuned: Tuned) -> list[Block]:
    if tuned.file:
        return [Paragraph(f"Written to {tuned.file}. Use its `pipeline` in place of the original.")]
    if tuned.not_importable:
        names = ", ".join(tuned.not_importable)
        return [
            Paragraph(
                f"No file can be written, since these steps cannot be imported from where they are defined: {names}. "
                "A script needs a `__main__` guard and a name that `import` takes, and a step must not read what it "
                "sets. Make this edit in your own code, with your steps in their places:"
            ),
            Code(tuned.code or ""),
        ]
    return [
        Paragraph("To have this written as a module, with its helpers, add --output faster.py:"),
        Code(tuned.edit or ""),
    ]
