"""`profile`: looking inside each step, apart from any timed run.

Profilers change the times that they see, so this is a command of its own. It replays a few samples from their seeds,
and `runtime/profiling.py` looks at each step with one instrument at a time. Here their figures are averaged and
reported. `--format json` prints a `Profile` as it is.
"""

from __future__ import annotations

import itertools
import math
import os
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from .bench.context import bars_of, builds_blocks, environment_details, loader_blocks, problem_lines
from .bench.jobs import Checkout, Job, Runners, TaskVariants, environments_of, open_study
from .bench.report import Rows
from .bench.summarise import hints_on_data, name_failures, notices_on_loaders
from .bench.workers import RunnerPool
from .options.commands import follow_up
from .options.parse import check_number
from .options.schema import Study
from .options.study import refuse_file_of_script, script_names
from .report.blocks import Answer, Block, Bullets, Details, Heading, Next, Paragraph, Report, Table
from .report.words import amount, count, duration, size
from .results.schema import Environment
from .results.store import check_output, is_result_file
from .results.summary import FailureSummary, Notice, NoticeKind
from .runtime.model.messages import Progress, ScriptLoaders
from .runtime.model.names import NO_TRANSFORM, DataKind, InputError, SampleId, find_variant, sample_seed, title_of
from .runtime.model.tasks import KERNELS, is_user_file

# A Dataset has these two after its steps.
WHOLE_SAMPLE = "(the whole sample)"
COLLATE = "(collate_fn)"
_LISTED_COSTS = 5
# A step is said to make many tiny operations from so many calls on, if each takes less than this.
_MANY_CALLS = 100
_TINY_CALL_US = 10


class Cost(msgspec.Struct):
    """The time that a step spent in one operator or function itself."""

    name: str
    self_us: float
    calls: float


class DeviceProfile(msgspec.Struct):
    """What a step did on the GPU."""

    time_us: float
    allocated_bytes: float
    # By the time of the kernels that each launched.
    operators: list[Cost]


class StepProfile(msgspec.Struct):
    """Where one step's time and memory went."""

    name: str
    # Without a profiler.
    time_us: float
    python_share: float
    operator_calls: float
    allocated_bytes: float
    operators: list[Cost]
    functions: list[Cost]
    # Of the first sample.
    input: str
    output: str
    # On how many samples, and how, the step changed the memory layout.
    layout_changes: dict[str, int]
    remarks: list[str] = []
    device: DeviceProfile | None = None

    def costs(self) -> dict[str, list[Cost]]:
        return {
            "operator": self.operators,
            "function": self.functions,
            "on the GPU": self.device.operators if self.device else [],
        }


class VariantProfile(msgspec.Struct):
    """The profiles of one variant's steps."""

    task: str
    name: str
    sample_ids: list[SampleId]
    steps: list[StepProfile]


class Profile(msgspec.Struct):
    """All that one run of `profile` found."""

    source: str
    variants: list[VariantProfile]
    failures: list[FailureSummary]
    environment: Environment
    interpreters: dict[str, Environment] = {}
    warnings: list[Notice] = []
    loaders: list[ScriptLoaders] = []


def step_profile(name: str, probes: list[dict[str, Any]]) -> StepProfile:
    """From what `runtime/profiling.py` saw of the step on each sample."""

    def mean(key: str) -> float:
        return float(sum(probe[key] for probe in probes) / len(probes))

    def costliest(key: str) -> list[Cost]:
        costs: dict[str, Cost] = {}
        for probe in probes:
            for called, self_us, calls in probe[key]:
                cost = costs.setdefault(called, Cost(called, self_us=0, calls=0))
                cost.self_us += self_us / len(probes)
                cost.calls += calls / len(probes)
        return sorted(costs.values(), key=lambda cost: -cost.self_us)[:_LISTED_COSTS]

    operator_share = mean("in_operators_us") / max(mean("profiled_us"), 1e-9)
    layout_changes = Counter(probe["layout_change"] for probe in probes if probe["layout_change"])
    step = StepProfile(
        name=name,
        time_us=mean("time_us"),
        python_share=max(0.0, 1 - operator_share),
        operator_calls=mean("operator_calls"),
        allocated_bytes=mean("allocated_bytes"),
        operators=costliest("operators"),
        functions=costliest("functions"),
        input=probes[0]["input"],
        output=probes[0]["output"],
        layout_changes=dict(layout_changes),
    )
    if "device_us" in probes[0]:
        step.device = DeviceProfile(
            time_us=mean("device_us"), allocated_bytes=mean("device_bytes"), operators=costliest("device_operators")
        )
    for how, samples in step.layout_changes.items():
        step.remarks.append(f"changes the memory layout {how}, on {samples} of {len(probes)} samples")
    if step.operator_calls >= _MANY_CALLS:
        call_us = step.time_us / step.operator_calls
        if call_us < _TINY_CALL_US:
            step.remarks.append(
                f"spends its time on many tiny operations: {step.operator_calls:,.0f} operator calls a sample, "
                f"{call_us:.1f} µs each with the Python around them"
            )
    return step


# --- `profile`: looking inside each step, apart from any timed run.

DEFAULT_SAMPLES = 16
# Profilers are very slow on a sample of many Python objects.
LONGEST_S = 20
# A trace of many samples is too large to open.
_TRACED_SAMPLES = 4


class ProfileChoice(msgspec.Struct):
    """Which variant and which samples to profile, and where to write a trace."""

    variant: str | None = None
    sample: str | None = None
    # From 1.
    pass_number: int = 1
    trace: str | None = None
    # Where --num-samples was given to the command itself, and not by a study that is meant for a run.
    samples: int | None = None


def profile_study(
    study: Study, choice: ProfileChoice, progress: Progress, in_memory: Any = None, checkout: Checkout | None = None
) -> Profile:
    check_number("--pass", choice.pass_number, 1)
    if choice.sample is None:
        # A draw's first samples are the same however many follow.
        study = study.replace(
            num_samples=choice.samples or min(study.data.num_samples or DEFAULT_SAMPLES, DEFAULT_SAMPLES)
        )
    traces = trace_files(choice.trace, study)
    for trace in traces:
        refuse_file_of_script(study.what, trace, "--trace")
        if is_result_file(Path(trace)):
            raise InputError(f"--trace {trace} holds a result, which the trace would replace. Name another file.")
        check_output(Path(trace), overwrite=True, option="--trace")
    # torch's profiler would log two lines for each sample, and an error if there is no GPU.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")

    with (
        open_study(study, progress, in_memory, whole_batches=False, observes=True, checkout=checkout) as (
            jobs,
            runners,
        ),
    ):
        tasks = [_ProfiledTask(job, runners, choice, study.data.seed) for job in jobs]
        process = study.process
        environment, interpreters = environments_of(runners, process.threads, process.device)
        profile = Profile(
            source="; ".join(dict.fromkeys(f"{job.data.kind} ({job.data.source})" for job in jobs)),
            variants=[],
            failures=[],
            environment=environment,
            interpreters=interpreters,
            warnings=[notice for job in jobs for notice in notices_on_loaders(job.data)],
            loaders=[loaders for job in jobs for loaders in job.data.loaders],
        )
        for task in tasks:
            task.add_to(profile, progress)
        if checkout:
            checkout.verify(checkout.against, has_run=True)
        if traces:
            for runner in runners:
                runner.start_trace(process.device)
            for task in tasks:
                task.trace()
            for runner, trace in zip(runners, traces, strict=True):
                runner.save_trace(os.path.abspath(trace))
    return profile


class _ProfiledTask:
    """One task, with the samples and the variants that were chosen of it."""

    def __init__(self, job: Job, runners: Runners, choice: ProfileChoice, seed: int) -> None:
        self._job = job
        self._seed = seed
        self._pass_index = choice.pass_number - 1
        self._positions = _positions(job, choice.sample)
        self._longest_s = math.inf if choice.samples else LONGEST_S
        self._all = TaskVariants(job, runners)
        self._chosen = _variants(self._all, job, choice.variant)

    def add_to(self, profile: Profile, progress: Progress) -> None:
        job = self._job
        if job.position_samples > 1:
            profile.warnings.append(NoticeKind.PROFILED_BATCHES.notice(job.position_samples))
        pool = self._all.pool([], [])
        probes = []
        with progress.stage(f"Profiling {job.spec.name}", len(self._positions)) as advance:
            start = time.monotonic()
            for position in self._positions:
                probes.append(pool.retrying(partial(self._call, pool, "probe", position)))
                advance()
                if time.monotonic() - start > self._longest_s:
                    break
        if len(probes) < len(self._positions):
            profile.warnings.append(NoticeKind.PROFILE_ENDED.notice(self._longest_s, len(probes), len(self._positions)))
            self._positions = self._positions[: len(probes)]
        self._chosen = [index for index in self._chosen if index in pool.placements]
        profile.failures += name_failures(pool.failures, self._all.names)
        if pool.failures and is_user_file(job.spec.task):
            profile.warnings += hints_on_data(job.data)
        ids = [job.source.id_at(position) for position in self._positions]
        for index in self._chosen:
            names = self._all.variants[index].step_names()
            if job.data.kind == DataKind.DATASET:
                names.append(WHOLE_SAMPLE)
                if all(len(seen[index]) > len(names) for seen in probes):
                    names.append(COLLATE)
            steps = [step_profile(name, [seen[index][step] for seen in probes]) for step, name in enumerate(names)]
            profile.variants.append(VariantProfile(job.spec.name, self._all.names[index], ids, steps))

    def trace(self) -> None:
        pool = self._all.pool([], [])
        for position in self._positions[:_TRACED_SAMPLES]:
            pool.retrying(partial(self._call, pool, "trace", position))

    def _call(self, pool: RunnerPool, method: str, position: int) -> dict[int, Any]:
        pool.keep_only(self._chosen)
        item = self._job.source[position]
        pool.load(item)
        return pool.each(self._chosen, method, sample_seed(self._seed, item.id, self._pass_index))


def trace_files(trace: str | None, study: Study) -> list[str]:
    """One for each process: trace.json becomes trace.old.json and trace.new.json."""
    if not trace:
        return []
    # What tells the processes apart, in their order.
    axes = [names for names in (list(study.process.builds()), script_names(study.what)) if len(names) > 1]
    stem, dot, endings = Path(trace).name.partition(".")
    stems = [".".join([stem, *(quote(name, safe="") for name in names)]) for names in itertools.product(*axes)]
    return [str(Path(trace).with_name(f"{one}{dot}{endings}")) for one in stems] if axes else [trace]


def _positions(job: Job, wanted: str | None) -> list[int]:
    positions = [n for n in range(len(job.source)) if wanted in (None, str(job.source.id_at(n)))]
    if not positions:
        raise InputError(
            f"--sample {wanted} is not among the {len(job.source):,} samples of {job.spec.name}. "
            "Give the same data options, --num-samples and --seed as in the run that named it."
        )
    return positions


def _variants(variants: TaskVariants, job: Job, wanted: str | None) -> list[int]:
    """A name without its build chooses that variant in every build, and they then stand side by side."""
    builds: dict[str, list[int]] = {}
    for index, variant in enumerate(variants.variants):
        builds.setdefault(str(variant.id.without_build()), []).append(index)
    if not wanted:
        return [index for indices in builds.values() for index in indices]
    choices = dict(builds)
    for index, name in enumerate(variants.names):
        choices.setdefault(name, [index])
    return list(choices.values())[find_variant(wanted, list(choices), "--variant", job.spec.name)]


# --- The report of `profile`. Of each variant, the step that costs most is opened, and the others are details.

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
