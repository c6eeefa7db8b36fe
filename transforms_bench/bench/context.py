"""What stands around a report's figures: the data, the audit, failures, warnings and the environment.

A figure can be trusted only together with these. Runs, `profile`, `tune` and `watch` share them, and the bars that show
where a sample's time goes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Protocol

from ..data.notes import FEWER_THAN_ASKED
from ..report.blocks import Bar, Bars, Block, Bullets, Code, Details, Next, Paragraph, Table
from ..report.words import count, duration, interval, name_list
from ..results.schema import Against, Environment
from ..results.summary import BenchmarkSummary, FailureSummary, Finding, Notice, Stages, StepFigures
from ..runtime.model.messages import ScriptLoaders, SeenLoader
from ..runtime.model.names import STAGE_WORDS, ChoiceReason, DataKind, EndedBy, Format, LoaderUse
from .findings import CHECKS, cause_in_words
from .stages import is_users_line, sample_parts

_SOURCES = {
    DataKind.COCO: "real COCO",
    DataKind.SYNTHETIC: "SYNTHETIC, not real images",
    DataKind.DATASET: "your own Dataset",
    DataKind.FOLDER: "a folder of images",
}
_ENDINGS = {EndedBy.BUDGET: "the --budget was spent", EndedBy.PRECISION: "the --precision was reached"}
_ENVIRONMENT = (
    "Python {python}, torch {torch}, torchvision {torchvision}, Pillow {pillow}{jpeg}",
    "{cpu} ({cpu_capability}{cpus} usable){gpu}{threads}{allocator}",
    "{host}, {os}",
)
# Not every command knows these.
_OPTIONAL = {"jpeg": " ({})", "cpu_capability": "{}, ", "gpu": ", {}", "threads": ", threads {}"}
_OPTIONAL["allocator"] = ", allocator {}"


def data_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    data = benchmark.dataset
    facts = [_SOURCES[data.kind], count(data.num_samples, "sample") if data.num_samples else "none measured"]
    if data.num_annotations:
        facts[-1] += f" with {count(data.num_annotations, 'annotation')}"
    if benchmark.rounds:
        facts.append(f"over {count(benchmark.rounds, 'round')}")
    if benchmark.ended_by:
        facts.append(f"until {_ENDINGS[benchmark.ended_by]}")
    # What was skipped or repaired is in view, and its examples are details.
    shown = (note for note in data.notes if FEWER_THAN_ASKED not in note)
    notes = "; ".join(note.partition(" (first: ")[0].removesuffix(".") for note in shown)
    line = f"Data: {', '.join(facts)}.{f' {notes[0].upper()}{notes[1:]}.' if notes else ''}"
    is_told_by_loader = data.loaders and not (notes or benchmark.rounds or benchmark.ended_by)
    return [
        *([] if is_told_by_loader else [Paragraph(line)]),
        *loader_blocks(data.loaders),
        Details("The data", [Bullets([data.source, *data.notes])]),
    ]


def loader_name(loaders: ScriptLoaders) -> str:
    which = "the training loader" if loaders.reason == ChoiceReason.TRAINS else f"loader {loaders.taken.number}"
    return f"{which} of {loaders.script}"


def loader_blocks(scripts: list[ScriptLoaders]) -> list[Block]:
    """Which DataLoader of each script was taken."""
    lines = []
    others = []
    for loaders in scripts:
        line = f"Loader{f' of {loaders.script}' if scripts[1:] else ''}: {_describe_loader(loaders.taken)}."
        if loaders.processes > 1:
            line += f" The figures are those of rank {loaders.rank}, one of {loaders.processes} processes."
        if loaders.others:
            line += f" For another of the {len(loaders.others) + 1}, give --nth-loader."
        lines.append(line)
        others += [f"--nth-loader {one.number}: {_describe_loader(one)}, {one.use}" for one in loaders.others]
    details = Details("The other DataLoaders", [Bullets(others)] if others else [])
    return [Paragraph("\n".join(lines)), details] if lines else []


def _describe_loader(seen: SeenLoader) -> str:
    length = "no length" if seen.length is None else f"length {seen.length:,}"
    batches = f"batch size {seen.batch_size}" if seen.batch_size else "its own batches"
    where = f"{'made' if seen.use == LoaderUse.NOT_ITERATED else 'iterated'} at {place_of(seen.line)}"
    return f"{seen.dataset_class} ({length}, {batches}, {count(seen.workers, 'worker')}), {where}"


def place_of(line: str) -> str:
    """The file and the number of a user's line, without its code."""
    return line.partition(": ")[0]


def told_finding(benchmark: BenchmarkSummary, step: Next) -> Finding | None:
    """The one whose remedy is the next step."""
    return next((one for one in benchmark.findings if one.kind == step.kind), None)


def audit_blocks(benchmark: BenchmarkSummary, step: Next) -> list[Block]:
    """One line for the findings that do not stand with the answer, and each in full among the details."""
    told = told_finding(benchmark, step)
    by_variants: dict[str, list[Finding]] = {}
    for finding in benchmark.findings:
        if finding is not told and not finding.across_builds:
            by_variants.setdefault(name_list(finding.variants), []).append(finding)
    sentences = [
        f"In {names}, "
        + "; ".join(f"{' and '.join(map(cause_in_words, one.causes))} (on {one.samples})" for one in findings)
        + "."
        for names, findings in by_variants.items()
    ]
    audited = f"Audit of {count(benchmark.audited_samples, _unit(benchmark))}"
    in_full = [f"{one.kind}: {one.message}" for one in benchmark.findings]
    if benchmark.recorded_samples and not benchmark.findings:
        sentences = [f"No sign of {CHECKS}."]
    checks = ["Masks must fit their image, and boxes, labels and masks agree in number."] * bool(
        benchmark.audited_samples
    )
    return [
        *([Paragraph(f"{audited}: {' '.join(sentences)}")] if sentences else []),
        Details(audited, [Bullets(in_full + checks)] if in_full or checks else []),
    ]


def _unit(benchmark: BenchmarkSummary) -> str:
    """Some Datasets give several samples in one call."""
    return "batch" if benchmark.dataset.num_samples > benchmark.measurements else "sample"


def measurement_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    blocks: list[Block] = []
    if control := benchmark.control:
        blocks.append(
            Paragraph(f"Noise floor (the baseline against itself): {control.ratio:.3f}, {interval(control)}.")
        )
    measured = count(benchmark.measurements, _unit(benchmark))
    counts = f"Of {measured}, {benchmark.remeasured:,} were disturbed and measured again"
    details: list[Block] = [Paragraph(f"{counts}, and the times of {benchmark.disturbed:,} include a disturbance.")]
    slowest = [
        f"{one.sample_id}{f' (--pass {one.pass_index + 1})' if one.pass_index else ''}: {duration(one.total_us)} in "
        f"{one.variant}, {one.leaf_us / max(one.total_us, 1e-6):.0%} of it {one.leaf}"
        for one in benchmark.slowest
    ]
    if slowest:
        details += [Paragraph("The slowest samples, which `profile --sample ID` replays:"), Bullets(slowest)]
    return [*blocks, Details("The samples", details if benchmark.measurements else [])]


def problem_lines(failures: list[FailureSummary], warnings: list[Notice], step: Next) -> list[str]:
    """Without the warning whose remedy is the next step, since the answer tells that."""
    told = next((one for one in warnings if one.kind == step.kind), None)
    lines = [*map(_failure, failures), *(f"Warning: {one.message}" for one in warnings if one is not told)]
    return list(dict.fromkeys(lines))


def _failure(failure: FailureSummary) -> str:
    step = f" in {failure.step}" if failure.step else ""
    sample = f" on sample {failure.sample_id} (seed {failure.seed})" if failure.sample_id is not None else ""
    return f"FAILED: '{failure.variant}'{step}{sample}: {failure.message}"


def against_sentence(against: Against) -> str:
    text = f"'old' is commit {against.commit[:10]} ({against.subject}), and 'new' is the working tree. "
    if against.loaded:
        text += f"Changed files that were loaded: {name_list(against.loaded)}."
    else:
        text += "Neither was seen to load a file that differs."
    if against.taken:
        text += f" The commit lacks {name_list(against.taken)}, which both took from the working tree."
    return text


def builds_blocks(sides: dict[str, Environment]) -> list[Block]:
    """How the builds or runs differ."""
    if len(sides) < 2:
        return []
    keys = dict.fromkeys(key for side in sides.values() for key in side)
    rows = [[key, *(str(side.get(key, "")) for side in sides.values())] for key in keys]
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        return [Table(["differs", *sides], differing, "l" * (len(sides) + 1))]
    return [Paragraph(f"The versions and the machine are the same in {' and '.join(sides)}.")]


def environment_details(environment: Environment, command: str = "", created: str = "", in_full: str = "") -> Details:
    """`in_full` was asked for, and so it is in view."""
    optional = {key: form.format(environment[key]) if key in environment else "" for key, form in _OPTIONAL.items()}
    fields = defaultdict(lambda: "unknown", environment | optional)
    blocks: list[Block] = [Bullets([line.format_map(fields) for line in _ENVIRONMENT])]
    if command:
        blocks += [Paragraph(f"Run{f' at {created}' if created else ''} as:"), Code(command)]
    if in_full:
        return Details("Environment", [*blocks, Code(in_full)], open_in=(Format.TEXT,))
    return Details("Environment", blocks)


# --- Where a sample's time goes, as bars: its innermost steps, and the stages around them.

_LEAST_SHARE = 0.005


def bars_of(title: str, times: Mapping[str, float], notes: Mapping[str, str] | None = None) -> Bars | None:
    whole = sum(times.values())
    ranked = sorted(times, key=lambda name: -times[name])
    shown = [name for name in ranked if times[name] > _LEAST_SHARE * whole]
    return (
        Bars(title, [Bar(name, times[name] / whole, (notes or {}).get(name, "")) for name in shown]) if shown else None
    )


class Timed(Protocol):
    """A variant of a run, or a watched loader."""

    @property
    def stages(self) -> Stages | None: ...

    steps: list[StepFigures]
    slow_lines: dict[str, list[str]]
    line_shares: dict[str, float]
    packages: dict[str, float]


def sample_bars(timed: Timed, whole: bool = True, where: str = "", on_collate: str = "") -> Bars | None:
    """Unless `whole`, they are of the steps alone."""
    stages = timed.stages if whole else None
    times = sample_parts(timed.steps, stages, timed.line_shares)
    whose = "a sample's" if stages else "the steps'"
    firsts = {STAGE_WORDS[stage]: lines[0] for stage, lines in timed.slow_lines.items() if lines[0] not in times}
    notes = {STAGE_WORDS["collate"]: on_collate} | {name: line for name, line in firsts.items() if is_users_line(line)}
    bars = bars_of(f"Where {whose} {duration(sum(times.values()))} go{f' in {where}' if where else ''}", times, notes)
    for bar in bars.parts if bars else ():
        if bar.name in timed.line_shares:
            bar.name, _, bar.note = bar.name.partition(": ")
    return bars
