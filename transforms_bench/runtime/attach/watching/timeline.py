"""Adding up waiting and computing over time, in stretches that get longer as the run does."""

from __future__ import annotations

from ....model.watching import Timeline

_FIRST_STRETCH_NS = 10_000_000
_MOST_STRETCHES = 200


def new_timeline() -> Timeline:
    return Timeline(_FIRST_STRETCH_NS)


def add_to_timeline(timeline: Timeline, start_ns: int, end_ns: int, wait_ns: int, body_ns: int) -> None:
    """Both are spread evenly from the start to the end."""
    while end_ns >= _MOST_STRETCHES * timeline.stretch_ns:
        timeline.stretch_ns *= 2
        for sums in (timeline.wait_ns, timeline.body_ns):
            sums[:] = [sum(sums[place : place + 2]) for place in range(0, len(sums), 2)]
    stretch_ns = timeline.stretch_ns
    last = end_ns // stretch_ns
    while len(timeline.wait_ns) <= last:
        timeline.wait_ns.append(0)
        timeline.body_ns.append(0)
    for place in range(start_ns // stretch_ns, last + 1):
        overlap_ns = min(end_ns, (place + 1) * stretch_ns) - max(start_ns, place * stretch_ns)
        part = overlap_ns / max(end_ns - start_ns, 1)
        timeline.wait_ns[place] += round(wait_ns * part)
        timeline.body_ns[place] += round(body_ns * part)
