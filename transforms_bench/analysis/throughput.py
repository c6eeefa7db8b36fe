"""What a DataLoader delivered, against what the per-step times predict."""

import math

import numpy as np

from ..model.enums import EpochKind
from ..model.ids import VariantId
from ..model.loaders import whole_epoch
from ..results.schema import Benchmark, Epoch, LoaderRun, Record
from ..study.schema import Study
from .intervals import unpaired_ratio, verdict
from .pairs import threshold_of
from .summarise import summarise
from .summary import LoaderComparison, LoaderRate, LoaderSummary, Ratio, Summary, VariantSummary, WorkersNeeded


def summarise_loaders(record: Record) -> Summary:
    summary = summarise(record)
    for benchmark, own in zip(record.benchmarks, summary.benchmarks, strict=True):
        if benchmark.loader:
            ranks = max((loaders.processes for loaders in benchmark.dataset.loaders), default=1)
            processors = float(record.environment.get("cpus", 1)) / max(record.study.process.threads) / max(ranks, 1)
            own.loader = _summarise_loader(benchmark, benchmark.loader, record.study, own.variants, processors)
    return summary


def _summarise_loader(
    benchmark: Benchmark, run: LoaderRun, study: Study, variants: list[VariantSummary], processors: float
) -> LoaderSummary:
    """`processors` is how many workers can run at once."""
    options = study.loading
    failed = {failure.variant for failure in run.failures}
    cells = [epochs for epochs in benchmark.epochs_by_cell() if epochs[0].variant not in failed]
    alone = {variant.name: _rate_of_one_process(variant, run) for variant in variants}
    rates = []
    needed = []
    for index, name in enumerate(benchmark.names()):
        own = [_rate(name, epochs, run) for epochs in cells if epochs[0].variant == index]
        for rate in own:
            if name in alone:
                rate.predicted = alone[name] * max(1, min(rate.workers, processors))
        scaling = _differing_only_in_workers(own)
        parallel = [rate for rate in scaling if rate.workers]
        for rate in parallel:
            rate.efficiency = _per_worker(rate) / _per_worker(parallel[0])
        rates += own
        if scaling and options.target_rate:
            needed.append(_workers_needed(scaling, options.target_rate, processors))
    return LoaderSummary(
        batch_size=run.batch_size or next((rate.batch_size for rate in rates), 0),
        start_method=run.start_method,
        rounds=min(map(len, benchmark.epochs_by_cell()), default=0),
        rates=rates,
        target_rate=options.target_rate,
        workers_needed=needed,
        comparisons=_comparisons(cells, benchmark, run, threshold_of(study.judging, by_step=False)),
    )


def _rate_of_one_process(variant: VariantSummary, run: LoaderRun) -> float:
    """In samples a second, as the mean times predict it."""
    sample_us = variant.stages.whole if variant.stages else run.decode_ns / 1000 + variant.total.mean
    return 1e6 / max(sample_us, 1e-6)


def _samples_and_seconds(epoch: Epoch, run: LoaderRun) -> tuple[float, float]:
    return whole_epoch(epoch.samples or run.samples, epoch.seconds, epoch.cut)


def _kind(epochs: list[Epoch]) -> EpochKind:
    cuts = [epoch.cut for epoch in epochs if epoch.cut]
    if not cuts:
        return EpochKind.WHOLE if epochs[0].samples else EpochKind.WARM
    return EpochKind.SCALED if all(cut.whole_samples for cut in cuts) else EpochKind.STEADY


def _rate(variant: str, epochs: list[Epoch], run: LoaderRun) -> LoaderRate:
    wholes = [_samples_and_seconds(epoch, run) for epoch in epochs]
    each = [samples / seconds for samples, seconds in wholes]
    return LoaderRate(
        variant=variant,
        workers=epochs[0].workers,
        samples_per_second=sum(samples for samples, _ in wholes) / sum(seconds for _, seconds in wholes),
        slowest_round=min(each),
        fastest_round=max(each),
        predicted=None,
        efficiency=None,
        peak_memory_mb=max(epoch.peak_bytes for epoch in epochs) / 1e6,
        as_configured=epochs[0].as_configured,
        batch_size=epochs[0].batch_size or run.batch_size,
        epochs=_kind(epochs),
    )


def _differing_only_in_workers(rates: list[LoaderRate]) -> list[LoaderRate]:
    """The fewest workers first. A script's own rate is not among them where an option has changed the others."""
    asked = [rate for rate in rates if not rate.as_configured]

    def fits(own: LoaderRate) -> bool:
        return all(rate.workers != own.workers and rate.batch_size == own.batch_size for rate in asked)

    configured = [rate for rate in rates if rate.as_configured and fits(rate)]
    return sorted(asked + configured, key=lambda rate: rate.workers)


def _pairs_of(cells: list[list[Epoch]], benchmark: Benchmark) -> list[tuple[list[Epoch], list[Epoch]]]:
    """Scripts as they are configured; or else each variant in two builds, with the most workers."""
    if configured := [epochs for epochs in cells if epochs[0].as_configured]:
        return [(epochs, configured[0]) for epochs in configured[1:]]
    most = max((epochs[0].workers for epochs in cells), default=0)
    by_variant: dict[VariantId, list[list[Epoch]]] = {}
    for epochs in (epochs for epochs in cells if epochs[0].workers == most):
        by_variant.setdefault(benchmark.variants[epochs[0].variant].id.without_build(), []).append(epochs)
    return [(epochs, first) for first, *later in by_variant.values() for epochs in later]


def _comparisons(
    cells: list[list[Epoch]], benchmark: Benchmark, run: LoaderRun, threshold: float
) -> list[LoaderComparison]:
    names = benchmark.names()
    found = []
    for epochs, baseline in _pairs_of(cells, benchmark):
        new = microseconds_a_sample(epochs, run)
        old = microseconds_a_sample(baseline, run)
        ratio = unpaired_ratio(new, old, (np.arange(len(new)), np.arange(len(old))))
        if (_kind(epochs) == EpochKind.STEADY) != (_kind(baseline) == EpochKind.STEADY):
            # Only one of them counts its start-up.
            ratio = Ratio(ratio.ratio, None, None)
        comparison = LoaderComparison(
            ratio.ratio,
            ratio.low,
            ratio.high,
            verdict(ratio, threshold),
            variant=names[epochs[0].variant],
            baseline=names[baseline[0].variant],
            without_first_epoch=len(new) + len(old) < len(epochs) + len(baseline),
        )
        found.append(comparison)
    return found


def microseconds_a_sample(epochs: list[Epoch], run: LoaderRun) -> np.ndarray:
    """In each epoch that is like those of a long training."""
    usual = [epoch for epoch in epochs if not epoch.has_one_time_start] or epochs
    wholes = [_samples_and_seconds(epoch, run) for epoch in usual]
    return np.array([1e6 * seconds / samples for samples, seconds in wholes])


def _per_worker(rate: LoaderRate) -> float:
    return rate.samples_per_second / max(rate.workers, 1)


def _workers_needed(rates: list[LoaderRate], target: float, processors: float) -> WorkersNeeded:
    for rate in rates:
        if rate.samples_per_second >= target:
            return WorkersNeeded(rate.variant, rate.workers, estimate=False)
    # Workers that had to share a processor say nothing about workers that have their own.
    unshared = [rate for rate in rates if rate.workers <= processors]
    basis = unshared[-1] if unshared else rates[0]
    return WorkersNeeded(basis.variant, math.ceil(target / _per_worker(basis)), estimate=True)
