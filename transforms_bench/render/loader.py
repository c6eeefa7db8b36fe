"""What `loader` measured: its table of rates, and its answer."""

from ..analysis.summary import BenchmarkSummary, LoaderComparison, LoaderRate, LoaderSummary, Summary, WorkersNeeded
from ..model.enums import EpochKind, Verdict
from ..results.schema import Record
from .advice import NOTHING, SPLIT_STREAM, after_changes, look_inside, make_faster
from .answer import subject, variant_bars
from .blocks import Block, Bullets, Details, Paragraph, Table
from .context import place_of
from .export import Answer, Next
from .numbers import amount, count
from .rows import Rows
from .run import Layout
from .verdicts import claim, outputs_sentence, times_as_long

_CUT_EPOCHS = {
    EpochKind.SCALED: "epochs that were cut short at --epoch-limit, and scaled to their whole length with one start-up",
    EpochKind.STEADY: "epochs of unknown length that were cut short at --epoch-limit, without their start-up",
}


class LoaderLayout(Layout):
    """The rates take the place of the ratios. A run that was interrupted may lack them for some task."""

    def answer(self, benchmark: BenchmarkSummary, summary: Summary) -> Answer:
        has_rates = benchmark.loader and benchmark.loader.rates
        return _loader_answer(benchmark, summary) if has_rates else super().answer(benchmark, summary)

    def deciding_blocks(self, benchmark: BenchmarkSummary, summary: Summary) -> list[Block]:
        return _rate_blocks(benchmark) if benchmark.loader else super().deciding_blocks(benchmark, summary)

    def rows(self, record: Record) -> Rows:
        return _epoch_rows(record)


def _loader_answer(benchmark: BenchmarkSummary, summary: Summary) -> Answer:
    """It is about the first script as it is configured, or else about the fastest variant."""
    loader = benchmark.loader
    assert loader
    ranked = sorted(loader.rates, key=lambda rate: -rate.samples_per_second)
    own = (loader.configured_rates() or ranked)[0]
    # Without workers a loader may be faster by itself, but it cannot work while the model does.
    best = next((rate for rate in ranked if rate.variant == own.variant and rate.workers), None)
    result = f"{subject(own.variant, benchmark)} delivers {'' if own.as_configured else 'at best '}{_rate(own)}."
    answer = Answer(result, NOTHING, ["Its steps were not timed."])
    if variant := next((one for one in benchmark.variants if one.name == own.variant), None):
        answer = Answer(result, make_faster(variant, benchmark, summary), bars=variant_bars(variant, benchmark))
    if best and best.slowest_round > own.fastest_round and best.batch_size == own.batch_size:
        answer.result += f" It could deliver {_rate(best)}."
        taken = next((one.taken for one in benchmark.dataset.loaders if one.script == own.variant), None)
        where = f" at {place_of(taken.made_line)}" if taken and taken.made_line else ""
        caveat = SPLIT_STREAM if taken and taken.is_stream else ""
        answer.next = Next("workers", f"set num_workers={best.workers}{where}{caveat}.")
    for needed in loader.workers_needed:
        if needed.variant == own.variant:
            answer.next = Next("workers", f"to reach {loader.target_rate:,g} samples/s, use {_workers(needed)}.")
    if loader.comparisons:
        _compare(answer, loader.comparisons, benchmark, summary)
    return answer


def _compare(
    answer: Answer, comparisons: list[LoaderComparison], benchmark: BenchmarkSummary, summary: Summary
) -> None:
    found, *others = sorted(comparisons, key=lambda one: one.ratio, reverse=bool(benchmark.changes))
    answer.kind = found.verdict
    answer.result = (
        f"{claim(found.verdict, found.variant, found.baseline, summary.threshold)}: its loader takes "
        f"{times_as_long(found)} for a sample."
    )
    answer.cause += [
        f"{claim(one.verdict, one.variant, one.baseline, summary.threshold)}: {times_as_long(one)}." for one in others
    ]
    if benchmark.comparisons:
        answer.cause.append(outputs_sentence(one.outputs for one in benchmark.comparisons))
    if found.verdict == Verdict.UNCLEAR:
        answer.next = Next("measure-more", "raise --epochs, to narrow the interval.")
    elif summary.against:
        is_slower = found.verdict == Verdict.SLOWER
        answer.next = look_inside(found.variant, benchmark, summary) if is_slower else after_changes(benchmark, summary)
    elif found.verdict != Verdict.SAME:
        answer.next = Next("adopt", f"use '{found.variant if found.verdict == Verdict.FASTER else found.baseline}'.")


def _rate(rate: LoaderRate) -> str:
    return f"{amount(rate.samples_per_second)} samples/s with {count(rate.workers, 'worker')}"


def _workers(needed: WorkersNeeded) -> str:
    workers = count(needed.workers, "worker")
    return f"about {workers}, each with a processor of its own (an estimate)" if needed.estimate else workers


def _rate_blocks(benchmark: BenchmarkSummary) -> list[Block]:
    loader = benchmark.loader
    assert loader
    sentences = [f"{count(loader.rounds, 'epoch')} each, in batches of {loader.batch_size}, by {loader.start_method}."]
    for kind, counted in _CUT_EPOCHS.items():
        if rates := [rate for rate in loader.rates if rate.epochs == kind]:
            which = ", ".join(f"'{rate.variant}' with {count(rate.workers, 'worker')}" for rate in rates)
            sentences.append(f"The rates{'' if rates == loader.rates else f' of {which}'} count {counted}.")
    if any(found.without_first_epoch for found in loader.comparisons):
        sentences.append("The ratio leaves out the epoch in which persistent workers start.")
    if loader.comparisons:
        sentences.append("They are from one start of each side, and another start may differ by a few percent.")
    has_stages = any(variant.stages for variant in benchmark.variants)
    legend = [
        "Spread is from the slowest epoch to the fastest.",
        "Predicted is the workers, up to the usable processors, divided by the time of a sample's "
        f"{'four stages' if has_stages else 'decoding and steps'}. It leaves out the sampler and the workers' start.",
        "Efficiency is the rate for each worker, against that of the fewest workers.",
    ]
    blocks: list[Block] = [_rates_table(loader), Paragraph(" ".join(sentences))]
    if loader.workers_needed[1:]:
        lines = [f"{needed.variant}: {_workers(needed)}" for needed in loader.workers_needed]
        blocks += [Paragraph(f"To reach {loader.target_rate:,g} samples/s:"), Bullets(lines)]
    return [*blocks, Details("The columns", [Bullets(legend)])]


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
            f"{amount(rate.slowest_round)} to {amount(rate.fastest_round)}",
            "" if rate.predicted is None else amount(rate.predicted),
            "" if rate.efficiency is None else f"{rate.efficiency:.0%}",
            f"{rate.peak_memory_mb:,.0f}",
        ]
        for rate in loader.rates
    ]
    return Table(["variant", "workers", "samples/s", "spread", "predicted", "efficiency", "peak MB"], rows, "lrrlrrr")


def _epoch_rows(record: Record) -> Rows:
    """The last column is there only where it is ever true."""
    has_configured = any(epoch.as_configured for benchmark in record.benchmarks for epoch in benchmark.epochs)
    columns = None if has_configured else -1
    yield ("task", "variant", "workers", "round", "samples", "seconds", "peak_bytes", "as_configured")[:columns]
    for benchmark in record.benchmarks:
        for epochs in benchmark.epochs_by_cell():
            name = str(benchmark.variants[epochs[0].variant].id)
            peak = max(epoch.peak_bytes for epoch in epochs)
            for number, epoch in enumerate(epochs):
                samples = epoch.samples or (benchmark.loader.samples if benchmark.loader else None)
                row = benchmark.task, name, epoch.workers, number, samples, epoch.seconds, peak, epoch.as_configured
                yield row[:columns]
