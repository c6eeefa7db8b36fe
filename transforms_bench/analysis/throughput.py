"""What a DataLoader delivered, against what the per-step times predict."""

import math

from ..results.schema import Benchmark, Epoch, LoaderRun
from ..study.schema import Loading
from .summary import LoaderRate, LoaderSummary, VariantSummary, WorkersNeeded


def summarise_loader(
    benchmark: Benchmark, run: LoaderRun, options: Loading, variants: list[VariantSummary], processors: float
) -> LoaderSummary:
    """`processors` is how many workers can run at once."""
    names = benchmark.names()
    cells = benchmark.epochs_by_cell()
    failed = {names[failure.variant] for failure in run.failures}
    rates = []
    needed = []
    for variant in variants:
        if variant.name in failed:
            continue
        alone = _rate_of_one_process(variant, run)
        own = []
        for (index, workers), epochs in cells.items():
            if names[index] == variant.name:
                at_once = max(1, min(workers, processors))
                own.append(_rate(variant.name, epochs, run.samples, predicted=alone * at_once))
        parallel = [rate for rate in own if rate.workers]
        for rate in parallel:
            rate.efficiency = _per_worker(rate) / _per_worker(parallel[0])
        rates += own
        if own and options.target_rate:
            needed.append(_workers_needed(own, options.target_rate, processors))
    return LoaderSummary(
        batch_size=run.batch_size,
        start_method=str(options.start_method),
        rounds=min(map(len, cells.values()), default=0),
        rates=rates,
        target_rate=options.target_rate,
        workers_needed=needed,
    )


def _rate_of_one_process(variant: VariantSummary, run: LoaderRun) -> float:
    """In samples a second, as the mean times predict it."""
    sample_us = variant.stages.whole if variant.stages else run.decode_ns / 1000 + variant.total.mean
    return 1e6 / max(sample_us, 1e-6)


def _rate(variant: str, epochs: list[Epoch], samples: int, predicted: float) -> LoaderRate:
    seconds = [epoch.seconds for epoch in epochs]
    peak_bytes = max(epoch.peak_bytes for epoch in epochs)
    mean_seconds = sum(seconds) / len(seconds)
    return LoaderRate(
        variant=variant,
        workers=epochs[0].workers,
        samples_per_second=samples / mean_seconds,
        slowest_round=samples / max(seconds),
        fastest_round=samples / min(seconds),
        predicted=predicted,
        efficiency=None,
        peak_memory_mb=peak_bytes / 1e6,
    )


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
