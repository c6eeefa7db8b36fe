"""A stream is not shared out, so that each worker reads all of it."""

import itertools

from ...model.enums import WatchFindingKind
from ..evidence import Evidence, finding
from ..summary import LoaderFinding

_LEAST_SAMPLES = 8
# Where many samples are equal by design, it says nothing that two workers have the same.
_LEAST_DISTINCT_SHARE = 0.9


def find(evidence: Evidence) -> LoaderFinding | None:
    facts = evidence.loader.facts
    for one, other in itertools.combinations(evidence.loader.traces, 2):
        count = max(_count_repeated(one.outputs, other.outputs), _count_repeated(one.inputs, other.inputs))
        if one.start == other.start and count:
            low, high = sorted((one.id, other.id))
            text = (
                f"Workers {low} and {high} began with the same {count} samples, in the same order. Each worker reads "
                f"the whole stream, so with {facts.workers} workers an epoch has each sample {facts.workers} times."
            )
            remedy = (
                "Share the stream out in __iter__: with info = torch.utils.data.get_worker_info(), give a worker only "
                "the files or samples whose number % info.num_workers is info.id."
            )
            return finding(WatchFindingKind.REPEATED_SAMPLES, text, facts.dataset_line or facts.made_line, remedy)
    return None


def _count_repeated(one: list[int | None], other: list[int | None]) -> int:
    """0 unless all that both have are the same."""
    count = min(len(one), len(other))
    common = one[:count]
    if count < _LEAST_SAMPLES or None in common or common != other[:count]:
        return 0
    return count if len(set(common)) >= _LEAST_DISTINCT_SHARE * count else 0
