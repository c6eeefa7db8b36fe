"""The time that the loops over one loader spend waiting for it, and in their bodies."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ....model.watching import Tally, Timeline

_FIRST_STRETCH_NS = 10_000_000
_MOST_STRETCHES = 200
# These may hold a model's warm-up, such as its compiling.
_FIRST_BODIES = 8


@dataclass
class _Epoch:
    """From one iter() of the loader to the next."""

    tally: Tally = field(default_factory=lambda: Tally(epochs=1))
    # When the last call returned, unless another is running.
    returned_at: int | None = None
    is_exhausted: bool = False
    trains: bool = False
    # Whether a backward pass lay between two of its calls.
    trained_between_calls: bool = False
    last_backward_at: int = 0
    # The thread's waiting for training loaders, when the last call returned.
    training_wait_ns: int = 0
    first_bodies_ns: list[int] = field(default_factory=list)


class LoopTimes:
    """It is told of each call, with times in nanoseconds from the watcher's start. Its size does not grow."""

    def __init__(self, is_stream: bool = False) -> None:
        self._is_stream = is_stream
        self._epoch: _Epoch | None = None
        self._trained = Tally()
        self._untrained = Tally()
        self.timeline = Timeline(_FIRST_STRETCH_NS)
        # Of the first epoch that trained.
        self.first_bodies_ns: list[int] = []
        # Of the epoch that is running. Workers may start before the first, and what that takes is nobody's wait.
        self.current = Tally()

    @property
    def trains(self) -> bool:
        return bool(self._trained.batches) or self.epoch_trains

    @property
    def epoch_trains(self) -> bool:
        return self._epoch is not None and self._epoch.trains

    @property
    def is_exhausted(self) -> bool:
        return self._epoch is None or self._epoch.is_exhausted

    @property
    def trained_batches(self) -> int:
        return self._trained.batches + (self.current.batches if self.epoch_trains else 0)

    def begin_epoch(self, now: int) -> None:
        if self._epoch and self._epoch.returned_at is not None:
            start = self._epoch.returned_at
            self._add_to_timeline(self.timeline.body_ns, start, start + _last_body_ns(self._epoch, now))
        self._trained, self._untrained = self.tallies(now)
        self._epoch = _Epoch()
        self.current = self._epoch.tally

    def resume_epoch(self, now: int) -> None:
        """After another epoch within it, as where a loop evaluates on its own loader."""
        self.begin_epoch(now)
        self.current.epochs = 0

    def begin_call(self, now: int, training_wait_ns: int = 0) -> None:
        epoch = self._epoch
        if epoch and epoch.returned_at is not None and not epoch.is_exhausted:
            body_ns = now - epoch.returned_at
            self.current.body_ns += body_ns
            self.current.others_wait_ns += min(max(training_wait_ns - epoch.training_wait_ns, 0), body_ns)
            self._add_to_timeline(self.timeline.body_ns, epoch.returned_at, now)
            if len(epoch.first_bodies_ns) < _FIRST_BODIES:
                epoch.first_bodies_ns.append(body_ns)
            epoch.trained_between_calls = epoch.trains
            epoch.returned_at = None

    def waited(self, start: int, end: int) -> None:
        """In iter(), or in a next() that failed."""
        self.current.wait_ns += end - start
        self._add_to_timeline(self.timeline.wait_ns, start, end)

    def gave_batch(self, start: int, end: int, training_wait_ns: int = 0) -> None:
        assert self._epoch
        self.waited(start, end)
        tally = self.current
        tally.batches += 1
        if tally.batches == 1:
            tally.first_work_ns = min(tally.work_ns, tally.wait_ns)
            if tally.starts:
                tally.start_ns = max(tally.wait_ns - tally.sampler_ns - tally.work_ns, 0)
        self._epoch.returned_at = end
        self._epoch.training_wait_ns = training_wait_ns

    def ran_out(self, start: int, end: int) -> None:
        assert self._epoch
        self.waited(start, end)
        # That call ends the workers. For a stream, it also waits until they have read to its end.
        if self.current.starts and not self._epoch.is_exhausted and not self._is_stream:
            self.current.start_ns += end - start
        self._epoch.is_exhausted = True
        self._epoch.returned_at = end

    def note_backward(self, now: int) -> None:
        if self._epoch:
            if not self.trains:
                self.first_bodies_ns = self._epoch.first_bodies_ns
            self._epoch.trains = True
            self._epoch.last_backward_at = now

    def tallies(self, now: int) -> tuple[Tally, Tally]:
        """Of the epochs that trained and of the others, were the running one to end now."""
        epoch = self._epoch
        if epoch is None:
            return self._trained, self._untrained
        tally = replace(epoch.tally, body_ns=epoch.tally.body_ns + _last_body_ns(epoch, now))
        if epoch.trains:
            return self._trained + tally, self._untrained
        return self._trained, self._untrained + tally

    def _add_to_timeline(self, sums: list[int], start: int, end: int) -> None:
        timeline = self.timeline
        while end >= _MOST_STRETCHES * timeline.stretch_ns:
            timeline.stretch_ns *= 2
            for old in (timeline.wait_ns, timeline.body_ns):
                old[:] = [sum(old[place : place + 2]) for place in range(0, len(old), 2)]
        stretch_ns = timeline.stretch_ns
        last = end // stretch_ns
        while len(sums) <= last:
            timeline.wait_ns.append(0)
            timeline.body_ns.append(0)
        for place in range(start // stretch_ns, last + 1):
            sums[place] += min(end, (place + 1) * stretch_ns) - max(start, place * stretch_ns)


def _last_body_ns(epoch: _Epoch, now: int) -> int:
    """No call of next() ends the body of an epoch's last batch, where the loop leaves before the loader runs out."""
    if epoch.returned_at is None:
        return 0
    elapsed_ns = max(now - epoch.returned_at, 0)
    if epoch.trains and not epoch.trained_between_calls:
        # As with next(iter(loader)) for each step, or list(loader): all of the training follows the last call.
        return elapsed_ns
    # As with itertools.cycle, training may go on with batches that it has kept.
    trained_ns = max(epoch.last_backward_at - epoch.returned_at, 0)
    if epoch.is_exhausted or epoch.tally.batches < 2:
        return trained_ns
    # Validation or saving may have followed, so it counts as no longer than the others.
    usual_ns = epoch.tally.body_ns // (epoch.tally.batches - 1)
    return max(min(elapsed_ns, usual_ns), trained_ns)
