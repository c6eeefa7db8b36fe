"""The collate_fn takes much of a batch's time, and far longer than copying the batch would."""

import statistics

from ...model.enums import WatchFindingKind
from ...model.watching import SampledBatch
from ..evidence import LEAST_COST_NS, Evidence, finding, milliseconds
from ..summary import LoaderFinding

# Of a batch's time.
_LEAST_SHARE = 0.3


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    of_work = evidence.share_of_work(_collating_ns)
    if not evidence.is_waited_for or of_work < _LEAST_SHARE or of_work * loader.tally.work_ns < LEAST_COST_NS:
        return None
    if not evidence.work_limits_the_loop or not evidence.collates_slowly:
        return None
    time_ns = statistics.fmean(map(_collating_ns, loader.sampled))
    megabytes = statistics.fmean(batch.bytes for batch in loader.sampled) / 1e6
    size = f" of {megabytes:,.1f} MB" if megabytes >= 0.1 else ""
    text = (
        f"The collate_fn, {loader.facts.collate_name}, takes {milliseconds(time_ns)} for a batch{size}. That is "
        f"{of_work:.0%} of the time that the batch takes to make, and far more than copying it would take."
    )
    if loader.facts.collate_name == "default_collate":
        remedy = "Have the Dataset return a few arrays or tensors. Lists are collated one number at a time."
    else:
        remedy = (
            "If it gives torch.tensor a list of arrays, use torch.stack or numpy.stack, which do not read one number "
            "at a time. Work that is the same in every epoch can be done once, before training."
        )
    line = evidence.slowest_line("collate") or loader.facts.collate_line or loader.facts.dataset_line
    return finding(WatchFindingKind.SLOW_COLLATE, text, line, remedy)


def _collating_ns(batch: SampledBatch) -> int:
    return batch.collate_ns - batch.collate_queued_ns
