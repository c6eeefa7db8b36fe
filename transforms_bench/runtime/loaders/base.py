"""What a runner needs of any variant: to make one sample on the clock, and to collate it."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...model.calls import SampleRecord
from ...model.interfaces import LineCosts, Remark, Timing
from ..patches import Patches
from ..process.seeds import Generators
from ..timing.spans import AroundStep, LiveSpan, Recorder
from ..timing.timer import Clock
from ..tree.nodes import Tree
from ..variants.variant import Variant
from . import handover

# It makes one sample, and gives the times and the output.
TimedCall = Callable[[], tuple[Timing, Any]]


@dataclass
class Batch:
    """What is due to be collated and handed over."""

    samples: Any
    collate_fn: Callable[[Any], Any]
    # For how many samples its time stands.
    size: float


class SampleMaker(ABC):
    """Makes one variant's samples: by a list of steps from a stored image, or from a user's Dataset."""

    def __init__(
        self, variant: Variant, steps: list[LiveSpan], generators: Generators, recorder: Recorder, clock: Clock
    ) -> None:
        self.variant = variant
        self.steps = steps
        self.generators = generators
        self.recorder = recorder
        self.clock = clock
        # Where the last call was, for the case that it raises.
        self.stage: str | None = None
        self.takes_decoders = True
        # What has been noticed of the variant since it was last timed.
        self.remarks: list[Remark] = []
        # Of its Dataset, or of each of its steps.
        self.trees: list[Tree] = []

    @abstractmethod
    def wrap_calls(self) -> None:
        """Has the recorder time what happens inside the steps."""

    @abstractmethod
    def prepare(self, loaded: Any, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        """Does all that is off the clock. `calls` is for a loop: see `time_in_loop`."""

    @abstractmethod
    def batch_due(self, loaded: Any, output: Any) -> Batch | None:
        """What is to be handed over, now that this output has come."""

    def hand_over(self, batch: Batch) -> None:
        """All that happens to samples before training has their batch."""
        handover.hand_over(batch.samples, batch.collate_fn)

    def time_lines(self, loaded: Any) -> dict[str, LineCosts]:
        """For `other` and `collate`, what each of the user's own lines takes of one sample."""
        return {}

    def complete(self, record: SampleRecord) -> None:
        """Adds what only the variant's own kind can tell."""
        return None

    def use_decoder(self) -> Patches:
        """Puts the variant's decoder into the user's objects, if it goes there."""
        return Patches()

    def objects_restored(self) -> contextlib.AbstractContextManager[None]:
        """What making samples changes in the user's objects is undone when this ends."""
        return self.generators.restored()

    def for_one_sample(self, time_ns: int) -> int:
        """Of the time that a call took, which may have made a whole batch."""
        return time_ns

    def audited_part(self, output: Any) -> Any:
        """What the audit compares of an output."""
        return output
