"""Modules as `tune` writes them, without its timing and its check."""

import time

from transforms_bench.runtime.variants.datasets import UserDataset
from transforms_bench.tune import rewrites, trials
from transforms_bench.tune.check import SeededSamples
from transforms_bench.tune.rewrites import FilePlan


def functions(*names, exact=False):
    """All, unless some are named."""
    found = [one for one in rewrites.faster_functions() if one.name in names or not names]
    return FilePlan(tuple(one for one in found if not (exact and one.levels)))


def samples_of(dataset):
    own = UserDataset(dataset)
    own.indices = [] if own.is_stream else list(range(len(dataset)))
    samples = SeededSamples(own, 60, time.perf_counter_ns)
    samples.count = max(len(own.indices), 2)
    return samples


def order_trials(dataset):
    samples = samples_of(dataset)
    return [trial for one in trials.plain_lists(samples) for trial in trials.try_orders(one, samples)]


def orders(dataset, exact=True):
    """For each list, the one that goes furthest."""
    allowed = [trial.plan for trial in order_trials(dataset) if not (exact and trial.rewrite.levels)]
    return sum({str(plan.orders[0].steps): plan for plan in allowed}.values(), FilePlan())
