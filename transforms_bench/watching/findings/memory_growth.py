"""A worker's memory keeps growing: it copies its parent's pages, or holds on to what it has made."""

import itertools

from ...model.enums import WatchFindingKind
from ..evidence import Evidence, finding
from ..summary import LoaderFinding

_LEAST_COPIED_BYTES = 64e6
# Besides, the allocator keeps the room of a few batches.
_LEAST_ALLOCATED_BYTES = 256e6
_BATCHES_KEPT = 4


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    traces = [trace for trace in loader.traces if len(trace.memory) > 2]
    if not traces:
        return None
    trace = max(traces, key=lambda one: _steady_growth([reading.proportional_bytes for reading in one.memory]))
    allocated = _steady_growth([reading.mapped_bytes for reading in trace.memory])
    copied = _steady_growth([reading.proportional_bytes - reading.mapped_bytes for reading in trace.memory])
    batch_bytes = max((batch.bytes for batch in loader.sampled), default=0)
    if copied >= _LEAST_COPIED_BYTES:
        cause = "It copies pages that it shared with the training process, since reading a Python object writes to it."
        remedy = "Keep the Dataset's records in NumPy arrays, tensors or an Arrow table, and not in lists or dicts."
    # A stream's shuffle buffer fills by design.
    elif allocated >= _LEAST_ALLOCATED_BYTES + _BATCHES_KEPT * batch_bytes and not loader.facts.is_stream:
        cause = "It holds on to what it has made, as a cache does, and each worker has its own."
        remedy = "Limit what the Dataset keeps, or keep it where the workers share it, such as in a memory-mapped file."
    else:
        return None
    first = trace.memory[0]
    last = trace.memory[-1]
    text = (
        f"A worker's memory grew from {first.proportional_bytes / 1e6:,.0f} MB to {last.proportional_bytes / 1e6:,.0f} "
        f"MB between its batches {first.batches:,} and {last.batches:,}. {cause}"
    )
    return finding(WatchFindingKind.MEMORY_GROWTH, text, loader.facts.dataset_line, remedy)


def _steady_growth(sizes: list[int]) -> int:
    """Without the largest step, which may be one garbage collection, or another process that ended."""
    steps = [after - before for before, after in itertools.pairwise(sizes)]
    return sum(steps) - max(steps)
