"""What `profile` found, as blocks."""

from ..analysis.profile import Cost, Profile, StepProfile, VariantProfile
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .context import builds_blocks, problem_blocks
from .numbers import amount, count, size

_NOTE = (
    "Figures are means for one sample. The steps' times are taken without a profiler. The Python share (time outside "
    "torch's operators, Pillow and NumPy included) and the self times are taken under one, which slows small "
    "calls most."
)


def profile_blocks(profile: Profile) -> list[Block]:
    blocks: list[Block] = [Paragraph(f"Data: {profile.source}"), Paragraph(_NOTE)]
    for variant in profile.variants:
        blocks += _variant(variant)
    blocks += problem_blocks(profile.failures, profile.warnings)
    return [*blocks, Heading("Environment"), *builds_blocks(profile.environment, profile.interpreters)]


def _variant(variant: VariantProfile) -> list[Block]:
    samples = f"sample {ids[0]}" if len(ids := variant.sample_ids) == 1 else count(len(ids), "sample")
    rows = [
        [s.name, amount(s.time_us), f"{s.python_share:.0%}", f"{s.operator_calls:,.0f}", size(s.allocated_bytes)]
        for s in variant.steps
    ]
    headers = ["step", "µs", "Python", "operator calls", "allocated"]
    if devices := [step.device for step in variant.steps if step.device]:
        headers[-1:] = ["allocated on the host", "GPU µs", "allocated on the GPU"]
        rows = [[*row, amount(one.time_us), size(one.allocated_bytes)] for row, one in zip(rows, devices, strict=True)]
    remarks = [f"{step.name} {remark}." for step in variant.steps for remark in step.remarks]
    return [
        Heading(f"{variant.task}: {variant.name}, on {samples}"),
        Table(headers, rows, "l" + "r" * (len(headers) - 1)),
        *([Bullets(remarks)] if remarks else []),
        *(Details(f"{step.name} in {variant.name}", _step(step)) for step in variant.steps),
    ]


def _step(step: StepProfile) -> list[Block]:
    def rows(kind: str, costs: list[Cost]) -> list[list[str]]:
        return [[kind, cost.name, amount(cost.self_us), amount(cost.calls)] for cost in costs]

    costs = [row for kind, some in step.costs().items() for row in rows(kind, some)]
    table = Table(["", "hottest", "self µs", "calls"], costs, "llrr")
    return [Bullets([f"in:  {step.input}", f"out: {step.output}"]), table]
