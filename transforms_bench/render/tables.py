"""The tables of measured times."""

import math

from ..analysis.summary import BenchmarkSummary, Figures, VariantSummary, WorkersNeeded
from .blocks import Block, Bullets, Heading, Paragraph, Table
from .numbers import amount, count, interval, level
from .stages import stage_blocks

# A ratio of this size, either way, gets the full colour.
_FULL_TINT_FACTOR = 4


def variant_title(variant: VariantSummary) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in variant.labels.items())


def quantile_table(variant: VariantSummary) -> Table:
    def row(step: Figures) -> list[str]:
        times = (step.min, step.q25, step.median, step.q75, step.max, step.mean)
        return [step.name, *(f"{us:.0f}" for us in times)]

    headers = ["transform", "min", "25% quantile", "median", "75% quantile", "max", "mean"]
    return Table(headers, [row(step) for step in variant.steps], align="lrrrrrr", total=row(variant.total))


def sample_count(benchmark: BenchmarkSummary) -> str:
    passes = f" in {benchmark.passes} passes" if benchmark.passes > 1 else ""
    return f"Results computed for {benchmark.dataset.num_samples:_} samples{passes} and reported in µs"


def step_tables(benchmark: BenchmarkSummary) -> list[Block]:
    blocks: list[Block] = []
    for variant in benchmark.variants:
        blocks += [Heading(variant.name), quantile_table(variant)]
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


def loader_table(benchmark: BenchmarkSummary) -> list[Block]:
    loader = benchmark.loader
    assert loader
    rows = []
    for rate in loader.rates:
        spread = f"{amount(rate.slowest_round)} to {amount(rate.fastest_round)}"
        efficiency = "" if rate.efficiency is None else f"{rate.efficiency:.0%}"
        rows.append(
            [
                rate.variant,
                str(rate.workers),
                amount(rate.samples_per_second),
                spread,
                amount(rate.predicted),
                efficiency,
                f"{rate.peak_memory_mb:,.0f}",
            ]
        )
    headers = ["variant", "workers", "samples/s", "spread", "predicted", "efficiency", "peak MB"]
    if any(variant.stages for variant in benchmark.variants):
        counted = "the four stages below"
    else:
        counted = "decoding and the steps' mean times, not collation or the hand-over between processes"
    blocks: list[Block] = [
        Heading(f"DataLoader: batches of {loader.batch_size}, {count(loader.rounds, 'epoch')}, {loader.start_method}"),
        Table(headers, rows, align="lrrlrrr"),
        Paragraph(
            f"Spread is from the slowest epoch to the fastest. Predicted counts {counted}. Efficiency is the rate for "
            "each worker, against that of the fewest workers."
        ),
    ]
    if loader.workers_needed:
        lines = [_workers_needed_line(needed) for needed in loader.workers_needed]
        blocks += [Heading(f"To reach {loader.target_rate:,g} samples/s"), Bullets(lines)]
    return blocks + stage_blocks(benchmark)


def _workers_needed_line(needed: WorkersNeeded) -> str:
    workers = count(needed.workers, "worker")
    if needed.estimate:
        return f"{needed.variant}: about {workers}, each with its own processor (an estimate, past what was measured)"
    return f"{needed.variant}: {workers} (measured)"
