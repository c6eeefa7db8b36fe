"""What a DataLoader delivered, against what the per-step times predict."""

import math

from ..results.schema import LoaderCell, LoaderRun
from .summary import LoaderRate, LoaderSummary, VariantSummary, WorkersNeeded


def summarise_loader(run: LoaderRun, variants: list[VariantSummary], processors: float) -> LoaderSummary:
    """`processors` is how many workers can run at once."""
    failed = {failure.variant for failure in run.failures}
    rates, needed = [], []
    for variant in variants:
        cells = [cell for cell in run.cells if cell.variant == variant.name and cell.seconds]
        if not cells or variant.name in failed:
            continue
        alone = 1e6 / (run.decode_ns / 1000 + variant.total.mean)
        own = [_rate(run, cell, alone * max(1, min(cell.workers, processors))) for cell in cells]
        parallel = [rate for rate in own if rate.workers]
        for rate in parallel:
            rate.efficiency = _per_worker(rate) / _per_worker(parallel[0])
        rates += own
        if run.target_rate:
            needed.append(_workers_needed(own, run.target_rate, processors))
    rounds = min((len(cell.seconds) for cell in run.cells if cell.seconds), default=0)
    return LoaderSummary(run.batch_size, run.start_method, rounds, rates, run.target_rate, needed)


def _rate(run: LoaderRun, cell: LoaderCell, predicted: float) -> LoaderRate:
    mean, slowest, fastest = sum(cell.seconds) / len(cell.seconds), max(cell.seconds), min(cell.seconds)
    rates = run.samples / mean, run.samples / slowest, run.samples / fastest
    return LoaderRate(cell.variant, cell.workers, *rates, predicted, None, cell.peak_bytes / 1e6)


def _per_worker(rate: LoaderRate) -> float:
    return rate.samples_per_second / max(rate.workers, 1)


def _workers_needed(rates: list[LoaderRate], target: float, processors: float) -> WorkersNeeded:
    for rate in rates:
        if rate.samples_per_second >= target:
            return WorkersNeeded(rate.variant, rate.workers, estimate=False)
    # Workers that had to share a processor say nothing about workers that have their own.
    basis = [rate for rate in rates if rate.workers <= processors] or rates[:1]
    return WorkersNeeded(basis[-1].variant, math.ceil(target / _per_worker(basis[-1])), estimate=True)
