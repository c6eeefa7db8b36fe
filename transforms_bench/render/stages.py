"""Where a sample's time goes: its stages from file to batch, and the spans inside the steps."""

from collections.abc import Iterator

import msgspec

from ..analysis.summary import BenchmarkSummary, Stages, StepFigures, VariantSummary
from ..model.ids import STAGE_WORDS, VariantId
from .blocks import Block, Bullets, Details, Heading, Paragraph, Table
from .numbers import amount, interval, level

# What each is, and what to do about it.
_STAGES = {
    "load": (STAGE_WORDS["load"], "try --decoders, or store smaller images"),
    "transform": ("the steps", "`tune` looks for a faster form, and `profile` looks inside them"),
    "other": (STAGE_WORDS["other"], "`profile` shows its functions"),
    "collate": (
        f"{STAGE_WORDS['collate']} and handing the batch over",
        "a few small tensors, such as uint8 images, cost least",
    ),
}


def stage_blocks(benchmark: BenchmarkSummary, separate_runs: bool = False) -> list[Block]:
    """Of separate runs, these are the new one's stages. Its ratios to the old one are among the changes."""
    staged = [(variant, variant.stages) for variant in benchmark.variants if variant.stages]
    if not staged:
        return []
    comparisons = [] if separate_runs else benchmark.comparisons
    ratios = {one.variant: one.end_to_end for one in comparisons if one.end_to_end}
    rows = []
    for variant, stages in staged:
        times = [*msgspec.structs.astuple(stages), stages.whole]
        row = [f"[{variant.letter}] {variant.name}", *map(amount, times)]
        if found := ratios.get(variant.name):
            row += [f"{found.ratio:.3f}", interval(found), found.verdict]
        elif ratios:
            row += ["", "", "baseline"]
        rows.append(row)
    headers = ["variant", *Stages.__struct_fields__, "whole"]
    align = "l" + "r" * (len(headers) - 1)
    if ratios:
        headers += ["ratio", f"{level(benchmark.confidence)} interval", "verdict"]
        align += "rll"
    first_variant, first_stages = staged[0]
    which = " in the new run" if separate_runs else ""
    return [
        Heading(f"End to end{which}, from file to batch (mean µs for one sample)"),
        Table(headers, rows, align),
        Paragraph(_advice(first_variant, first_stages, benchmark.ids[first_variant.name])),
    ]


def _advice(variant: VariantSummary, stages: Stages, variant_id: VariantId) -> str:
    name, largest = max(msgspec.structs.asdict(stages).items(), key=lambda stage: stage[1])
    whole = max(stages.whole, 1e-6)
    what, remedy = _STAGES[name]
    if name in variant.slow_lines:
        remedy = "the answer names its slow lines"
    elif name == "load" and ("decoder" in variant.labels or not variant.takes_decoders):
        remedy = "store smaller images"
    elif name == "transform" and (variant_id.build or variant_id.point):
        # `tune` takes neither --python nor a sweep.
        remedy = "`profile` shows what each spends its time on"
    sentence = (
        f"In {variant.name}, work on `{name}` first ({largest / whole:.0%} of a sample), which is {what}: {remedy}."
    )
    if not 0 < stages.transform < whole:
        return sentence
    most = whole / (whole - stages.transform)
    return f"{sentence} Even transforms that took no time would make a sample at most {most:.2f} times as fast."


def slow_line_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    """A line of code stands by itself, since it may hold any punctuation."""
    blocks: list[Block] = []
    for variant in benchmark.variants:
        for stage, lines in variant.slow_lines.items():
            assert variant.stages
            share = getattr(variant.stages, stage) / variant.stages.whole
            lead = f"In '{variant.name}', `{stage}` takes {share:.0%} of a sample. Most time goes to:"
            blocks += [Paragraph(lead), Bullets(lines)]
    return blocks


def span_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    return [block for variant in benchmark.variants for block in inner_span_blocks(variant.name, variant.steps)]


def inner_span_blocks(name: str, steps: list[StepFigures]) -> list[Block]:
    rows = [row for step in steps if step.children for row in _span_rows(step, depth=0)]
    table = Table(["span", "taken", "median µs", "mean µs"], rows, align="lrrr")
    return [Details(f"Inside the steps of {name}, over the samples that took each span", [table])] if rows else []


def _span_rows(step: StepFigures, depth: int) -> Iterator[list[str]]:
    yield ["· " * depth + step.name, f"{step.taken:.0%}", amount(step.median), amount(step.mean)]
    for child in step.children:
        yield from _span_rows(child, depth + 1)
