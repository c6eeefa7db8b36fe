"""The faults that `watch` finds, each in a file with a function `find`. A false finding is worse than a missed one."""

from ..evidence import Evidence
from ..summary import LoaderFinding
from . import (
    epoch_start,
    memory_growth,
    oversubscribed,
    repeated_draws,
    repeated_samples,
    slow_collate,
    slow_sampler,
    slow_storage,
)

# Wrong data comes before slow data.
_KINDS = (
    repeated_samples,
    repeated_draws,
    epoch_start,
    slow_sampler,
    slow_collate,
    slow_storage,
    oversubscribed,
    memory_growth,
)


def list_findings(evidence: Evidence) -> list[LoaderFinding]:
    return [found for kind in _KINDS if (found := kind.find(evidence))]
