"""Each epoch starts its workers anew, and the loop waits for that."""

from ...model.enums import WatchFindingKind
from ..evidence import LEAST_COST_NS, Evidence, finding, milliseconds, share
from ..summary import LoaderFinding

# Of the loop's time, what the starts after the first must take.
_LEAST_SHARE = 0.15


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    tally = loader.tally
    if tally.starts < 2 or not evidence.is_waited_for:
        return None
    each_ns = tally.start_ns / tally.starts
    avoidable_ns = tally.start_ns - each_ns
    if avoidable_ns < LEAST_COST_NS or share(avoidable_ns, evidence.loop_ns) < _LEAST_SHARE:
        return None
    text = (
        f"The workers were started {tally.starts:,} times, and the loop waited {milliseconds(each_ns)} each time for "
        f"them to start and end. That is {share(tally.start_ns, evidence.loop_ns):.0%} of its time."
    )
    facts = loader.facts
    has_one_batch = facts.length is not None and facts.length <= (facts.batch_size or 1)
    if tally.batches <= tally.starts and not has_one_batch:
        remedy = (
            "Call iter() once and take each batch from that iterator: next(iter(loader)) starts an epoch each time."
        )
    elif loader.facts.is_persistent:
        remedy = "Make the DataLoader once, and not for each epoch, so that its persistent workers stay."
    else:
        remedy = (
            "Pass persistent_workers=True to the DataLoader, and make it only once. The workers then no longer see "
            "changes that the script makes to the Dataset between epochs."
        )
    return finding(WatchFindingKind.EPOCH_START, text, loader.facts.made_line, remedy)
