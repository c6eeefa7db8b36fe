"""Whether the variants run on a sample again because the machine disturbed one, and which attempts then count."""

from collections.abc import Callable
from dataclasses import dataclass

from ..model.enums import RemarkKind
from ..model.interfaces import Remark
from ..results.schema import Attempt, Benchmark

MOST_REPEATS = 3
# The machine is saturated while so many of the latest samples have stayed disturbed, and this share of their attempts.
_LATEST_SAMPLES = 16
_DISTURBED_SAMPLES = 8
_DISTURBED_SHARE = 0.35


@dataclass
class KeptAttempts:
    """The attempts that count for a sample, by variant, and how often the variants ran again for them."""

    attempts: dict[int, Attempt]
    repeats: int = 0

    @property
    def disturbed(self) -> bool:
        return any(attempt.is_disturbed() for attempt in self.attempts.values())


def is_saturated(benchmark: Benchmark) -> bool:
    latest = benchmark.rows[-_LATEST_SAMPLES:]
    if sum(row.disturbed for row in latest) < _DISTURBED_SAMPLES:
        return False
    # Without repeats, samples of many variants stay disturbed on a calmer machine too. Single attempts tell it apart.
    disturbed = [attempt.is_disturbed() for row in latest for attempt in row.attempts]
    return sum(disturbed) >= _DISTURBED_SHARE * len(disturbed)


def repeat_while_disturbed(
    run_all: Callable[[], dict[int, Attempt]], benchmark: Benchmark, most_repeats: int = MOST_REPEATS
) -> KeptAttempts:
    """Each variant keeps its last undisturbed attempt, or else the one that lost least.

    It goes by lost time alone. Choosing by the times themselves would remove real costs along with the noise.
    """
    kept = KeptAttempts(run_all())
    while kept.disturbed and kept.repeats < most_repeats:
        if is_saturated(benchmark):
            benchmark.add_remarks([Remark(RemarkKind.SATURATED)], 0)
            break
        best = {
            variant: min(attempt, kept.attempts[variant], key=Attempt.disturbance)
            for variant, attempt in run_all().items()
        }
        kept = KeptAttempts(best, kept.repeats + 1)
    return kept
