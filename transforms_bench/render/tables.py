"""The tables of measured times."""

import math
from collections.abc import Sequence

from ..analysis.summary import BenchmarkSummary, Figures, VariantSummary
from .blocks import Block, Heading, Paragraph, Table
from .numbers import amount, interval, level

# A ratio of this size, either way, gets the full colour.
_FULL_TINT_FACTOR = 4


def variant_title(variant: VariantSummary) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in variant.labels.items())


def quantile_table(steps: Sequence[Figures], total: Figures) -> Table:
    def row(step: Figures) -> list[str]:
        times = (step.min, step.q25, step.median, step.q75, step.max, step.mean)
        return [step.name, *(f"{us:.0f}" for us in times)]

    headers = ["transform", "min", "25% quantile", "median", "75% quantile", "max", "mean"]
    return Table(headers, [row(step) for step in steps], align="lrrrrrr", total=row(total))


def sample_count(benchmark: BenchmarkSummary) -> str:
    passes = f" in {benchmark.passes} passes" if benchmark.passes > 1 else ""
    samples = benchmark.dataset.num_samples
    return f"Results computed for {samples:_} sample{'' if samples == 1 else 's'}{passes} and reported in µs"


def step_tables(benchmark: BenchmarkSummary) -> list[Block]:
    blocks: list[Block] = []
    for variant in benchmark.variants_with_steps():
        blocks += [Heading(variant.name), quantile_table(variant.steps, variant.total)]
    return [*blocks, Paragraph(sample_count(benchmark))]


def matrix_table(benchmark: BenchmarkSummary) -> Table:
    letters = [f"[{variant.letter}]" for variant in benchmark.variants]
    width = max(map(len, letters))
    rows = []
    tints = []
    for variant, letter, ratios in zip(benchmark.variants, letters, benchmark.slowdown, strict=True):
        cells = [f"{ratio:.2f}" for ratio in ratios]
        rows.append([f"{variant.name}  {letter:>{width}}", *cells])
        tints.append([math.log(ratio, _FULL_TINT_FACTOR) for ratio in ratios])
    return Table(["", *letters], rows, align="r" * (len(letters) + 1), tints=tints)


def sweep_tables(benchmark: BenchmarkSummary) -> list[Block]:
    blocks: list[Block] = []
    for sweep in benchmark.sweeps:
        rows = [
            [str(point.value), amount(point.mean_us), f"{point.ratio:.3f}", interval(point) if index else ""]
            for index, point in enumerate(sweep.points)
        ]
        along = "pixels" if sweep.axis == "image_size" else sweep.axis
        growth = "" if sweep.exponent is None else f": cost goes about as {along}^{sweep.exponent:.2f}"
        blocks.append(Heading(f"{sweep.series} along {sweep.axis}{growth}"))
        headers = [sweep.axis, "mean µs", "ratio", f"{level(benchmark.confidence)} interval"]
        blocks.append(Table(headers, rows, align="lrrl"))
    return blocks
