"""What `profile` found, as blocks."""

from ..analysis.profile import Profile, StepProfile, VariantProfile
from ..analysis.tuning import tuned_title
from ..model.ids import NO_TRANSFORM
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .context import builds_blocks, problem_blocks, taken_loader_blocks
from .numbers import amount, count, size

_NOTE = (
    "Figures are means for one sample. The steps' times are taken without a profiler. The Python share (time outside "
    "torch's operators, Pillow and NumPy included) and the self times are taken under one, which slows small "
    "calls most."
)


def profile_blocks(profile: Profile) -> list[Block]:
    blocks: list[Block] = [
        Paragraph(f"Data: {profile.source}"),
        *taken_loader_blocks(profile.loaders),
        Paragraph(_NOTE),
    ]
    for variant in profile.variants:
        blocks += _variant(variant)
    blocks += problem_blocks(profile.failures, profile.warnings)
    return [*blocks, Heading("Environment"), *builds_blocks(profile.environment, profile.interpreters)]


def _variant(variant: VariantProfile) -> list[Block]:
    ids = variant.sample_ids
    samples = f"sample {ids[0]}" if len(ids) == 1 else count(len(ids), "sample")
    steps = [step for step in variant.steps if step.name != NO_TRANSFORM]
    blocks: list[Block] = [Heading(f"{tuned_title(variant.task, variant.name)}, on {samples}"), _steps_table(steps)]
    if remarks := [f"{step.name} {remark}." for step in steps for remark in step.remarks]:
        blocks.append(Bullets(remarks))
    blocks += [Details(f"{step.name} in {variant.name}", _step(step)) for step in steps]
    return blocks


def _steps_table(steps: list[StepProfile]) -> Table:
    headers = ["step", "µs", "Python", "operator calls"]
    if any(step.device for step in steps):
        headers += ["allocated on the host", "GPU µs", "allocated on the GPU"]
    else:
        headers.append("allocated")
    rows = []
    for step in steps:
        row = [
            step.name,
            amount(step.time_us),
            f"{step.python_share:.0%}",
            f"{step.operator_calls:,.0f}",
            size(step.allocated_bytes),
        ]
        if step.device:
            row += [amount(step.device.time_us), size(step.device.allocated_bytes)]
        rows.append(row)
    return Table(headers, rows, align="l" + "r" * (len(headers) - 1))


def _step(step: StepProfile) -> list[Block]:
    rows = []
    for kind, costs in step.costs().items():
        rows += [[kind, cost.name, amount(cost.self_us), amount(cost.calls)] for cost in costs]
    table = Table(["", "hottest", "self µs", "calls"], rows, align="llrr")
    return [Bullets([f"in:  {step.input}", f"out: {step.output}"]), table]
