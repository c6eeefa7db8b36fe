"""Whether the variants run on a sample again, and which of their attempts count."""

from dataclasses import dataclass
from typing import Protocol

from ..results.schema import Attempt

# Each time that the variants went round: their attempts, by variant.
Laps = list[dict[int, Attempt]]

MAX_LAPS = 4
# An attempt is disturbed when it lost more than both of these.
LOST_SHARE, LOST_NS = 0.02, 200_000


class RepeatRule(Protocol):
    def wants_another(self, laps: Laps) -> bool: ...
    def choose(self, laps: Laps) -> list[Attempt]:
        """One attempt for each variant of the last lap. Any other has failed."""


def is_disturbed(attempt: Attempt) -> bool:
    return attempt.lost_ns > max(LOST_NS, LOST_SHARE * sum(attempt.steps_ns + attempt.stages_ns[:2]))


@dataclass
class RepeatDisturbed:
    """Goes by lost time alone, never by which attempt was faster."""

    most_laps: int = MAX_LAPS

    def wants_another(self, laps: Laps) -> bool:
        return len(laps) < self.most_laps and any(map(is_disturbed, self.choose(laps)))

    def choose(self, laps: Laps) -> list[Attempt]:
        """The last undisturbed attempt, or else the one that lost least."""
        return [
            min((lap[variant] for lap in reversed(laps)), key=lambda one: one.lost_ns * is_disturbed(one))
            for variant in laps[-1]
        ]
