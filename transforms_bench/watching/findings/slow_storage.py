"""The Dataset spends its time asleep, as it does while it waits for reads."""

from ...model.enums import WatchFindingKind
from ..evidence import LEAST_COST_NS, LEAST_SAMPLED_BATCHES, Evidence, finding, share
from ..summary import LoaderFinding
from .oversubscribed import has_busy_helpers

# Of a batch's time.
_LEAST_SHARE = 0.4


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    # A worker also sleeps while its helper threads wait for a processor.
    if not evidence.is_waited_for or len(loader.sampled) < LEAST_SAMPLED_BATCHES or has_busy_helpers(loader.traces):
        return None
    # Or while it waits for another loader, which has findings of its own.
    if loader.tally.inner_wait_ns:
        return None
    idle = evidence.share_of_work(lambda batch: batch.idle_ns)
    idle_ns = idle * loader.tally.work_ns
    # One stall, as after Ctrl-Z, is no slow storage.
    others = sorted(loader.sampled, key=lambda batch: batch.idle_ns)[:-1]
    usual = share(sum(batch.idle_ns for batch in others), sum(batch.fetch_ns + batch.collate_ns for batch in others))
    if min(idle, usual) < _LEAST_SHARE or idle_ns < LEAST_COST_NS or not evidence.work_limits_the_loop:
        return None
    text = (
        f"The Dataset is asleep for {evidence.batch_ms(idle_ns)} of each batch, which is {idle:.0%} of its time, and "
        "uses no processor meanwhile. Most likely it waits for reads, from a disk or a network."
    )
    remedy = (
        "Copy the data to a local SSD, or pack small files into a few large ones that are read in order. More workers "
        "help too, even beyond the number of processors, until the storage is at its limit."
    )
    return finding(
        WatchFindingKind.SLOW_STORAGE, text, evidence.slowest_line("load", "other") or loader.facts.dataset_line, remedy
    )
