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
        alone = 1e6 / max(variant.stages.whole if variant.stages else run.decode_ns / 1000 + variant.total.mean, 1e-6)
        own = [
            _rate(variant.name, epochs, run.samples, alone * max(1, min(workers, processors)))
            for (index, workers), epochs in cells.items()
            if names[index] == variant.name and variant.name not in failed
        ]
        parallel = [rate for rate in own if rate.workers]
        for rate in parallel:
            rate.efficiency = _per_worker(rate) / _per_worker(parallel[0])
        rates += own
        if own and options.target_rate:
            needed.append(_workers_needed(own, options.target_rate, processors))
    rounds = min(map(len, cells.values()), default=0)
    return LoaderSummary(run.batch_size, str(options.start_method), rounds, rates, options.target_rate, needed)


def _rate(variant: str, epochs: list[Epoch], samples: int, predicted: float) -> LoaderRate:
    seconds = [epoch.seconds for epoch in epochs]
    peak_bytes = max(epoch.peak_bytes for epoch in epochs)
    rates = samples / (sum(seconds) / len(seconds)), samples / max(seconds), samples / min(seconds)
    return LoaderRate(variant, epochs[0].workers, *rates, predicted, None, peak_bytes / 1e6)


def _per_worker(rate: LoaderRate) -> float:
    return rate.samples_per_second / max(rate.workers, 1)


def _workers_needed(rates: list[LoaderRate], target: float, processors: float) -> WorkersNeeded:
    for rate in rates:
        if rate.samples_per_second >= target:
            return WorkersNeeded(rate.variant, rate.workers, estimate=False)
    # Workers that had to share a processor say nothing about workers that have their own.
    basis = [rate for rate in rates if rate.workers <= processors] or rates[:1]
    return WorkersNeeded(basis[-1].variant, math.ceil(target / _per_worker(basis[-1])), estimate=True)
