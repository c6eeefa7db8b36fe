"""How long a CUDA device stands idle for data, without ever waiting for it.

The device works through its queue while the training thread waits for a batch. Events that are recorded before and
after a fetch both complete once the queue is empty, so the time between them is what the device lost. A wait that was
only sampled has no such events. There, one event marks the end of the last step's work, and another, in a stream that
has nothing to do, the present. They tell when the device ran dry, and the samples after that count.

Only the training thread calls CUDA, and never while it captures a graph, which a query would spoil.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

_NS_PER_MS = 1_000_000


class Interval(NamedTuple):
    """Between two events."""

    start: Any
    end: Any

    def is_done(self) -> bool:
        return bool(self.start.query() and self.end.query())

    def length_ns(self) -> int:
        return round(self.start.elapsed_time(self.end) * _NS_PER_MS)


class CudaClock:
    """The stream on which one thread trains. Until it has one, or on another device, it gives no events."""

    def __init__(self) -> None:
        self._stream: Any = None
        self._idle_stream: Any = None
        self._last_step: Any = None

    @property
    def is_usable(self) -> bool:
        return self._stream is not None and not torch.cuda.is_current_stream_capturing()

    def follow(self, device: torch.device | None) -> None:
        if device is None or device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            return
        # Events of two devices cannot be compared, so a model that is spread over several is timed on one.
        if self._idle_stream is None:
            self._idle_stream = torch.cuda.Stream(device)
        self._stream = torch.cuda.current_stream(self._idle_stream.device)

    def mark(self) -> Any:
        return self._record(self._stream)

    def since(self, start: Any) -> Interval | None:
        end = self.mark() if start else None
        return Interval(start, end) if end else None

    def mark_step(self) -> None:
        self._last_step = self.mark()

    def since_last_step(self) -> Interval | None:
        """From the end of that step's work until now. It is negative while the device is still at it."""
        now = self._record(self._idle_stream) if self._last_step else None
        return Interval(self._last_step, now) if now else None

    def _record(self, stream: Any) -> Any:
        if not self.is_usable:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(stream)
        return event
