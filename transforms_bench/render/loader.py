"""What `loader` measured: its headline, its answer and its table."""

from ..analysis.summary import BenchmarkSummary, LoaderRate, LoaderSummary, Summary, WorkersNeeded
from ..model.enums import EpochKind, Verdict
from .answer import CLAIMS, MOST_NAMED, outputs_sentence
from .blocks import Block, Bullets, Heading, Paragraph, Table
from .numbers import amount, count, interval
from .stages import stage_blocks

_COUNTED = {
    EpochKind.WHOLE: "whole epochs, with their start-up",
    EpochKind.SCALED: "epochs that were cut short at --epoch-limit, and scaled to their whole length with one start-up",
    EpochKind.STEADY: "epochs of unknown length that were cut short at --epoch-limit, without their start-up",
}


def loader_headline(summary: Summary) -> str:
    rates = [rate for benchmark in summary.benchmarks if benchmark.loader for rate in benchmark.loader.rates]
    if not rates:
        return "No rate was measured."

    def describe(rate: LoaderRate) -> str:
        return f"{amount(rate.samples_per_second)} samples/s: '{rate.variant}' with {count(rate.workers, 'worker')}"

    best = max(rates, key=lambda rate: rate.samples_per_second)
    sentences = [f"As configured, {describe(rate)}." for rate in rates if rate.as_configured][:MOST_NAMED]
    if not best.as_configured:
        sentences.append(f"At best {describe(best)}.")
    return " ".join(sentences)


def loader_answer(benchmark: BenchmarkSummary, summary: Summary) -> list[str]:
    loader = benchmark.loader
    assert loader
    sentences = [f"As it is configured, {_delivers(rate, '')}" for rate in loader.configured_rates()[:MOST_NAMED]]
    for found in loader.comparisons[:MOST_NAMED]:
        claim = CLAIMS[found.verdict].format(f"'{found.variant}'", f"'{found.baseline}'", summary.threshold)
        sentences.append(f"{claim}: its loader takes {found.ratio:.3f} times as long a sample ({interval(found)}).")
    if any(found.verdict == Verdict.UNCLEAR for found in loader.comparisons):
        sentences.append("More --epochs narrow the interval.")
    if any(found.without_first_epoch for found in loader.comparisons):
        sentences.append("That leaves out the epoch in which persistent workers start.")
    if loader.comparisons:
        sentences.append("The epochs are from one start of each script, and another start may differ by a few percent.")
    ranked = sorted(loader.rates, key=lambda rate: -rate.samples_per_second)
    best = {rate.variant: rate for rate in reversed(ranked)}
    at_best = [rate for rate in ranked if best[rate.variant] is rate and not rate.as_configured]
    sentences += [_delivers(rate, "at best ") for rate in at_best[:MOST_NAMED]]
    kinds = {rate.epochs for rate in loader.rates}
    sentences += [f"Rates count {_COUNTED[kind]}." for kind in (EpochKind.SCALED, EpochKind.STEADY) if kind in kinds]
    if benchmark.comparisons:
        sentences.append(outputs_sentence(benchmark.comparisons))
    return sentences


def _delivers(rate: LoaderRate, how: str) -> str:
    return (
        f"'{rate.variant}' delivers {how}{amount(rate.samples_per_second)} samples/s, with "
        f"{count(rate.workers, 'worker')} ({_spread(rate)} in its epochs)."
    )


def _spread(rate: LoaderRate) -> str:
    return f"{amount(rate.slowest_round)} to {amount(rate.fastest_round)}"


def loader_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    loader = benchmark.loader
    assert loader
    if benchmark.variants and not any(variant.stages for variant in benchmark.variants):
        counted = "decoding and the steps' mean times, not collation or the hand-over between processes"
    else:
        counted = "the four stages below"
    blocks: list[Block] = [
        Heading(f"DataLoader: batches of {loader.batch_size}, {count(loader.rounds, 'epoch')}, {loader.start_method}"),
        _rates_table(loader),
        Paragraph(
            f"Spread is from the slowest epoch to the fastest. Predicted counts {counted}. Efficiency is the rate for "
            "each worker, against that of the fewest workers."
        ),
        Paragraph(
            "The predicted rate is the workers, up to the usable processors, divided by one sample's time. It leaves "
            "out the sampler and the workers' start."
        ),
        *_what_rates_count(loader),
    ]
    if loader.workers_needed:
        lines = [_workers_needed_line(needed) for needed in loader.workers_needed]
        blocks += [Heading(f"To reach {loader.target_rate:,g} samples/s"), Bullets(lines)]
    return blocks + stage_blocks(benchmark)


def _rates_table(loader: LoaderSummary) -> Table:
    def title(rate: LoaderRate) -> str:
        configured = ", as configured" if rate.as_configured else ""
        batches = f" (batches of {rate.batch_size})" if rate.batch_size != loader.batch_size else ""
        return rate.variant + configured + batches

    rows = [
        [
            title(rate),
            str(rate.workers),
            amount(rate.samples_per_second),
            _spread(rate),
            "" if rate.predicted is None else amount(rate.predicted),
            "" if rate.efficiency is None else f"{rate.efficiency:.0%}",
            f"{rate.peak_memory_mb:,.0f}",
        ]
        for rate in loader.rates
    ]
    return Table(["variant", "workers", "samples/s", "spread", "predicted", "efficiency", "peak MB"], rows, "lrrlrrr")


def _what_rates_count(loader: LoaderSummary) -> list[Block]:
    sentences = []
    for kind, counted in _COUNTED.items():
        rates = [rate for rate in loader.rates if rate.epochs == kind]
        if len(rates) == len(loader.rates) > 0:
            sentences.append(f"The rates count {counted}.")
        elif rates:
            which = ", ".join(f"'{rate.variant}' with {count(rate.workers, 'worker')}" for rate in rates)
            sentences.append(f"The rates of {which} count {counted}.")
    return [Paragraph(" ".join(sentences))] if sentences else []


def _workers_needed_line(needed: WorkersNeeded) -> str:
    workers = count(needed.workers, "worker")
    if needed.estimate:
        return f"{needed.variant}: about {workers}, each with its own processor (an estimate, past what was measured)"
    return f"{needed.variant}: {workers} (measured)"
