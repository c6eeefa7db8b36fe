"""The report of `profile`. Of each variant, the step that costs most is opened, and the others are details."""

from ..analysis.profile import COLLATE, WHOLE_SAMPLE, Profile, StepProfile, VariantProfile
from ..model.ids import NO_TRANSFORM, title_of
from ..model.tasks import KERNELS
from ..study.commands import follow_up
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .context import builds_blocks, environment_details, loader_blocks, problem_lines
from .export import Answer, Next, Report
from .numbers import amount, count, duration, size
from .rows import Rows
from .shares import bars_of

_NOTE = (
    "Figures are means for one sample. The steps' times are taken without a profiler. The Python share (time outside "
    "torch's operators, Pillow and NumPy included) and the self times are taken under one, which slows small "
    "calls most."
)
_AROUND_STEPS = "reading and the Dataset's own code"


def profile_report(profile: Profile, command: str = "") -> Report:
    body = [block for variant in profile.variants for block in _variant(variant)]
    body += [*loader_blocks(profile.loaders), *builds_blocks(profile.interpreters)]
    body += [Details("The data and the method", [Bullets([profile.source, _NOTE])])]
    body.append(environment_details(next(iter(profile.interpreters.values()), profile.environment), command))
    answer = _answer(profile, command)
    problems = problem_lines(profile.failures, profile.warnings, answer.next)
    return Report("profile", answer, problems, body, profile, lambda: profile_rows(profile))


def _parts(variant: VariantProfile) -> dict[str, tuple[float, StepProfile]]:
    """The times that make up a sample, each with the profile that looks inside it."""
    steps = {step.name: step for step in variant.steps if step.name not in (NO_TRANSFORM, COLLATE)}
    whole = steps.pop(WHOLE_SAMPLE, None)
    parts = {name: (step.time_us, step) for name, step in steps.items()}
    if whole:
        parts[_AROUND_STEPS] = max(whole.time_us - sum(step.time_us for step in steps.values()), 0), whole
    return parts


def _costliest(variant: VariantProfile) -> tuple[str, StepProfile]:
    name, (_, step) = max(_parts(variant).items(), key=lambda part: part[1][0])
    return name, step


def _answer(profile: Profile, command: str) -> Answer:
    """Of the slowest variant. Of builds, or of a script with and without a file, the last one counts."""
    mend = Next("failure", "mend what failed, and run again.")
    if not profile.variants:
        return Answer("Nothing was profiled.", mend)
    sides = max(len(profile.loaders), len(profile.interpreters), 1)
    candidates = profile.variants[-max(len(profile.variants) // sides, 1) :]
    variant = max(candidates, key=lambda one: sum(time_us for time_us, _ in _parts(one).values()))
    times_us = {name: time_us for name, (time_us, _) in _parts(variant).items()}
    name, step = _costliest(variant)
    has_tasks = len({one.task for one in profile.variants}) > 1
    title = title_of(variant.task, variant.name) if has_tasks else variant.name
    answer = Answer(f"'{title}' takes {duration(sum(times_us.values()))} a sample.", mend)
    if len(times_us) > 1:
        answer.result += f" Most of that goes to {name}."
        answer.bars = bars_of("Where that time goes", times_us)
    # The whole sample's hottest call may lie in a step.
    costs = [cost for costs in step.costs().values() for cost in costs] if name != _AROUND_STEPS else []
    if hottest := max(costs, key=lambda cost: cost.self_us, default=None):
        answer.cause.append(f"The hottest call in {name} is {hottest.name}, with {duration(hottest.self_us)}.")
    if profile.failures:
        return answer
    answer.next = Next("hottest", f"work on the hottest calls of {step.name}, which its table lists.")
    choice = [] if profile.loaders else ["--variant", variant.name]
    tune = follow_up(command, "tune", *choice, task=variant.task if has_tasks else "")
    if tune and variant.task != KERNELS and sides == 1:
        answer.next = Next("tune", f"work on {name}, or measure what would make it faster:", tune)
    return answer


def _variant(variant: VariantProfile) -> list[Block]:
    ids = variant.sample_ids
    samples = f"sample {ids[0]}" if len(ids) == 1 else count(len(ids), "sample")
    steps = [step for step in variant.steps if step.name != NO_TRANSFORM]
    blocks: list[Block] = [Heading(f"{title_of(variant.task, variant.name)}, on {samples}"), _steps_table(steps)]
    costliest = _costliest(variant)[1]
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


def profile_rows(profile: Profile) -> Rows:
    yield "task", "variant", "step", "kind", "name", "self_us", "calls"
    for variant in profile.variants:
        for step in variant.steps:
            for kind, costs in step.costs().items():
                for cost in costs:
                    yield variant.task, variant.name, step.name, kind, cost.name, cost.self_us, cost.calls
