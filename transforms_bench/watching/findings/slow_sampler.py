"""The sampler runs in the training process, so no number of workers hides its time."""

from ...model.enums import WatchFindingKind
from ..evidence import LEAST_COST_NS, Evidence, finding, share
from ..summary import LoaderFinding

# Of the loop's time.
_LEAST_SHARE = 0.1
# torch's own samplers take less for each sample, and nothing would be gained by replacing them.
_LEAST_SAMPLE_NS = 10_000


def find(evidence: Evidence) -> LoaderFinding | None:
    facts = evidence.loader.facts
    tally = evidence.loader.tally
    of_loop = share(tally.sampler_ns, evidence.loop_ns)
    # A library's sampler shuffles a whole epoch at its start, however little of it was watched.
    drawn = tally.samples if facts.sampler_line else max(tally.samples, (facts.length or 0) * tally.epochs)
    least_ns = max(LEAST_COST_NS, _LEAST_SAMPLE_NS * drawn)
    if facts.is_stream or not evidence.is_waited_for or tally.sampler_ns < least_ns or of_loop < _LEAST_SHARE:
        return None
    text = (
        f"The sampler, {facts.sampler_name}, takes {evidence.batch_ms(tally.sampler_ns)} for each batch, which is "
        f"{of_loop:.0%} of the loop's time. It runs in the training process, so more workers cannot help."
    )
    remedy = (
        "Work out what the sampler needs once, in its constructor, or draw a whole epoch's indices in one call of "
        "NumPy or torch."
    )
    return finding(WatchFindingKind.SLOW_SAMPLER, text, facts.sampler_line or facts.made_line, remedy)
