"""From traces of a few samples to the lines that make `other` or `collate` large, for a run and for `watch` alike."""

import re
from collections import defaultdict

from ..model.enums import RemarkKind
from ..model.interfaces import LineCosts, Remark
from .summary import Stages

# A stage is looked into from this share of a sample on. A line is named from this share of its stage on.
_LEAST_SHARES = {"other": 0.08, "collate": 0.2}
_LEAST_US = 100
_LEAST_LINE_SHARE = 0.1
# More than a call of the tracer takes. Any further excess is that of samples which are slower than the mean.
_LONGEST_EVENT_NS = 10_000


def large_stages(stages: Stages) -> dict[str, float]:
    """With their mean µs."""
    times_us = {stage: getattr(stages, stage) for stage in _LEAST_SHARES}
    return {stage: us for stage, us in times_us.items() if us >= max(_LEAST_SHARES[stage] * stages.whole, _LEAST_US)}


def slow_line_remarks(traces: list[dict[str, LineCosts]], stages: Stages) -> list[Remark]:
    return [
        Remark(RemarkKind.SLOW_LINE, line, stage, share=share)
        for stage, mean_us in large_stages(stages).items()
        for line, share in slow_lines([traced.get(stage, {}) for traced in traces], 1000 * mean_us).items()
    ]


def is_users_line(line: str) -> bool:
    """And not a library's function."""
    return bool(re.search(r", line \d+", line))


def slow_lines(traces: list[LineCosts], mean_ns: float) -> dict[str, float]:
    """Each with its share of the stage, the slowest first. `mean_ns` is what the stage takes without a tracer."""
    times_ns: dict[str, float] = defaultdict(float)
    events: dict[str, float] = defaultdict(float)
    for costs in traces:
        for line, (time_ns, count) in costs.items():
            times_ns[line] += time_ns / len(traces)
            events[line] += count / len(traces)
    # What the traces took beyond the stage is the tracer's doing. It would make any plain loop look slow.
    excess_ns = max(sum(times_ns.values()) - mean_ns, 0)
    event_ns = min(excess_ns / max(sum(events.values()), 1), _LONGEST_EVENT_NS)
    own_ns = {line: max(time_ns - event_ns * events[line], 0) for line, time_ns in times_ns.items()}
    whole_ns = max(sum(own_ns.values()), mean_ns)
    ranked = sorted(own_ns, key=lambda line: -own_ns[line])
    return {line: own_ns[line] / whole_ns for line in ranked if own_ns[line] >= _LEAST_LINE_SHARE * whole_ns}
