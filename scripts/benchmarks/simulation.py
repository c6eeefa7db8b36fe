"""The real loop and rules on made-up times, where the true ratio is known. The tests use it too."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from transforms_bench.bench.audit import Auditor
from transforms_bench.bench.comparisons import MeasuredPairs
from transforms_bench.bench.loop import Loop
from transforms_bench.bench.schedule import Budget, schedule_of, stopping_rule
from transforms_bench.bench.statistics import read_series
from transforms_bench.bench.workers import Placement, RunnerPool
from transforms_bench.options.schema import Study
from transforms_bench.results.schema import Benchmark, DataInfo
from transforms_bench.runtime.model.messages import Positions, Timing, VariantInfo
from transforms_bench.runtime.model.names import DataKind, Kind, Span, VariantId

# From a sample's generator and its usual cost, to each variant's cost. All are in ms.
Costs = Callable[[random.Random, float], list[float]]
MEAN_MS = 2.3 + 0.35 * 20 * 1.28


def usual_cost(rng: random.Random) -> float:
    """Two humps and a heavy tail, as for detection-ssdlite."""
    return rng.uniform(1.6, 3) + (rng.random() < 0.35) * 20 * rng.lognormvariate(0, 0.7027)


# Each with the true ratio of every variant after the first.
CHANGES: dict[str, tuple[Costs, list[float]]] = {
    "no change": (lambda _, cost: [cost, cost], [1]),
    "2% on every sample": (lambda _, cost: [cost, 1.02 * cost], [1.02]),
    "double on 1 sample in 20": (lambda rng, cost: [cost, cost * (1 + (rng.random() < 0.05))], [1.05]),
    "4 ms on 1 sample in 10": (lambda rng, cost: [cost, cost + 4 * (rng.random() < 0.1)], [1 + 0.4 / MEAN_MS]),
    "extra work with a tail": (lambda rng, cost: [cost, cost + rng.lognormvariate(0, 1)], [1 + 1.6487 / MEAN_MS]),
    "five variants": (
        lambda rng, cost: [cost, cost, 1.02 * cost, cost * (1 + (rng.random() < 0.05)), cost + rng.uniform(0, 20)],
        [1, 1.02, 1.05, 1 + 10 / MEAN_MS],
    ),
}


@dataclass(eq=False)
class Machine:
    """A runner whose core is 1.6 times slower for a fifth of the time, and whose first variant starts cold."""

    costs: Costs
    seed: int
    # Each fresh process has a bias of this standard deviation.
    process_bias: float = 0
    # A variant's cost is spread evenly over so many steps, each with a bias of its own.
    steps: int = 1
    # By sample, the cost of each variant without any noise.
    true_ms: dict[Any, list[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rng, self._slow, self._left_ms, self._biases = random.Random(self.seed), False, 0.0, {}

    def restart(self, _: Any) -> None:
        self._biases = {}

    def load(self, item: Any) -> None:
        self._cold = True

    def time(self, index: int, seed: int, *_: Any) -> Timing:
        if seed not in self.true_ms:
            own = random.Random(seed)
            self.true_ms[seed] = self.costs(own, usual_cost(own))
        times_ns = []
        for step in range(self.steps):
            bias = self._biases.setdefault((index, step), self._rng.gauss(1, self.process_bias))
            work = self.true_ms[seed][index] * bias * self._rng.gauss(1, 0.02) + 0.3 * self._cold
            times_ns.append(round(self._elapse(work / self.steps) * 1e6))
        self._cold = False
        return Timing(times_ns)

    def _elapse(self, work_ms: float) -> float:
        elapsed = 0.0
        while work_ms > 0:
            if self._left_ms <= 0:
                self._slow = not self._slow
                self._left_ms = self._rng.expovariate(1 / (200 if self._slow else 800))
            done = min(work_ms, self._left_ms)
            elapsed += done * (1.6 if self._slow else 1)
            work_ms, self._left_ms = work_ms - done, self._left_ms - done
        return elapsed


def simulate(runner: Any, variants: int, samples: int, **options: Any) -> Benchmark:
    study = Study(**options)
    ids = [VariantId("a", build=name) for name in study.process.python] or map(VariantId, "abcdefgh"[:variants])
    infos = [VariantInfo(one, {}, [Span(str(step)) for step in range(getattr(runner, "steps", 1))]) for one in ids]
    data = DataInfo(DataKind.SYNTHETIC, "simulated", "", "", samples)
    benchmark = Benchmark("simulated", Kind.DETECTION, "", data, samples, variants=infos)
    benchmark.stops_when_tight = bool(study.measuring.precision)
    pool = RunnerPool({index: Placement(runner, index) for index in range(variants)}, runner.restart, cold=False)
    schedule = schedule_of(study, benchmark.plan, samples)
    stopping = stopping_rule(study, benchmark.plan, 1, Budget())
    source = Positions(list(range(samples)))
    Loop(benchmark, source, pool, schedule, stopping, Auditor(benchmark, pool, 0), seed=study.data.seed).measure()
    return benchmark


def measured_pairs(benchmark: Benchmark, **options: Any) -> MeasuredPairs:
    return MeasuredPairs(benchmark, read_series(benchmark), Study(**options).judging, 1)
