"""The report of `profile`. Of each variant, the step that costs most is opened, and the others are details."""

from ..analysis.profile import COLLATE, WHOLE_SAMPLE, Profile, StepProfile, VariantProfile
from ..analysis.tuning import tuned_title
from ..model.ids import NO_TRANSFORM
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .context import builds_blocks, environment_details, loader_blocks, problem_lines
from .export import Answer, Next, Report
from .numbers import amount, count, duration, size
from .rows import profile_rows
from .shares import bars_of

_NOTE = (
    "Figures are means for one sample. The steps' times are taken without a profiler. The Python share (time outside "
    "torch's operators, Pillow and NumPy included) and the self times are taken under one, which slows small "
    "calls most."
)
_AROUND_STEPS = "reading and the Dataset's own code"


def profile_report(profile: Profile) -> Report:
    body = [block for variant in profile.variants for block in _variant(variant)]
    body += [*loader_blocks(profile.loaders), *builds_blocks(profile.interpreters)]
    body += [Details("The data and the method", [Bullets([profile.source, _NOTE])])]
    body.append(environment_details(next(iter(profile.interpreters.values()), profile.environment)))
    answer = _answer(profile)
    problems = problem_lines(profile.failures, profile.warnings, answer.next)
    return Report("profile", answer, problems, body, profile, profile_rows(profile))


def _parts(variant: VariantProfile) -> dict[str, tuple[float, StepProfile]]:
    """The times that make up a sample, each with the profile that looks inside it."""
    steps = {step.name: step for step in variant.steps if step.name not in (NO_TRANSFORM, COLLATE)}
    whole = steps.pop(WHOLE_SAMPLE, None)
    parts = {name: (step.time_us, step) for name, step in steps.items()}
    if whole:
        parts[_AROUND_STEPS] = max(whole.time_us - sum(step.time_us for step in steps.values()), 0), whole
    return parts


def _costliest(variant: VariantProfile) -> tuple[str, float, StepProfile]:
    name, (time_us, step) = max(_parts(variant).items(), key=lambda part: part[1][0])
    return name, time_us, step


def _answer(profile: Profile) -> Answer:
    """Of the slowest variant."""
    mend = Next("failure", "mend what failed, and run again.")
    if not profile.variants:
        return Answer("Nothing was profiled.", mend)
    variant = max(profile.variants, key=lambda one: sum(time_us for time_us, _ in _parts(one).values()))
    times_us = {name: time_us for name, (time_us, _) in _parts(variant).items()}
    name, time_us, step = _costliest(variant)
    whole = duration(sum(times_us.values()))
    result = f"In '{variant.name}', most time goes to {name}: {duration(time_us)} of {whole} a sample."
    cause = []
    step_to_take = Next("hottest", f"work on {name}. `tune` looks for a faster form of the steps that it knows.")
    # The whole sample's hottest call may lie in a step.
    costs = [cost for costs in step.costs().values() for cost in costs] if name != _AROUND_STEPS else []
    if hottest := max(costs, key=lambda cost: cost.self_us, default=None):
        calls = f"{amount(hottest.calls)} calls a sample"
        cause.append(f"Its hottest call is {hottest.name}, with {duration(hottest.self_us)} in {calls}.")
    return Answer(result, mend if profile.failures else step_to_take, cause, bars_of("Where that time goes", times_us))


def _variant(variant: VariantProfile) -> list[Block]:
    ids = variant.sample_ids
    samples = f"sample {ids[0]}" if len(ids) == 1 else count(len(ids), "sample")
    steps = [step for step in variant.steps if step.name != NO_TRANSFORM]
    blocks: list[Block] = [Heading(f"{tuned_title(variant.task, variant.name)}, on {samples}"), _steps_table(steps)]
    costliest = _costliest(variant)[2]
    for step in steps:
        title = f"{step.name} in {variant.name}"
        if step is costliest:
            blocks += [Paragraph(f"{title}:"), *_step(step)]
        else:
            blocks.append(Details(title, _step(step)))
    if remarks := [f"{step.name} {remark}." for step in steps for remark in step.remarks]:
        blocks.append(Bullets(remarks))
    return blocks


def _steps_table(steps: list[StepProfile]) -> Table:
    headers = ["step", "time", "Python", "operator calls"]
    if any(step.device for step in steps):
        headers += ["allocated on the host", "on the GPU", "allocated on the GPU"]
    else:
        headers.append("allocated")
    rows = []
    for step in steps:
        row = [
            step.name,
            duration(step.time_us),
            f"{step.python_share:.0%}",
            f"{step.operator_calls:,.0f}",
            size(step.allocated_bytes),
        ]
        if step.device:
            row += [duration(step.device.time_us), size(step.device.allocated_bytes)]
        rows.append(row)
    return Table(headers, rows, align="l" + "r" * (len(headers) - 1))


def _step(step: StepProfile) -> list[Block]:
    rows = []
    for kind, costs in step.costs().items():
        rows += [[kind, cost.name, duration(cost.self_us), amount(cost.calls)] for cost in costs]
    table = Table(["", "hottest", "self time", "calls"], rows, align="llrr")
    return [Bullets([f"in:  {step.input}", f"out: {step.output}"]), table]
