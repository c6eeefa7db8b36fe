"""Spending the time of `kernels` on the cases that look changed between builds."""

from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.comparisons import Lineup
from ..model.tasks import SCREENED_SAMPLES
from ..results.schema import Benchmark
from .order import Visit
from .pool import RunnerPool
from .stopping import rounds_of


@dataclass
class Screening:
    """A rule for stopping. After the first samples, and then after each round, the cases that are done leave."""

    pool: RunnerPool
    lineup: Callable[[Benchmark], Lineup]
    most_rounds: int
    # A resumed run begins with every case, also in the middle of a round.
    _has_looked: bool = False

    def __call__(self, benchmark: Benchmark, visit: Visit) -> bool:
        if len(benchmark.rows) >= SCREENED_SAMPLES and (visit.opens_round or not self._has_looked):
            staying = {side.info.id for pair in self.lineup(benchmark).open_cases for side in (pair.new, pair.old)}
            self.pool.placements = {
                n: placement for n, placement in self.pool.placements.items() if benchmark.variants[n].id in staying
            }
            self._has_looked = True
        return not self.pool.placements or (visit.opens_round and rounds_of(benchmark) >= self.most_rounds)
