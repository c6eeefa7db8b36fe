"""What a runner needs of any variant: to make one sample on the clock, to collate it, and to fetch a batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...model.interfaces import Item, Timing
from ..process.seeds import Generators
from ..timing.spans import AroundStep, LiveSpan, Recorder
from ..timing.timer import Clock
from ..variants.variant import Variant

# It makes one sample, and gives the times and the output.
TimedCall = Callable[[], tuple[Timing, Any]]


@dataclass
class Batch:
    """What is due to be collated and handed over."""

    samples: Any
    collate_fn: Callable[[Any], Any]
    # For how many samples its time stands.
    size: int


class VariantLoader(ABC):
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
        self._inner_spans = [inner for step in steps for inner in step.descendants()]

    @abstractmethod
    def wrap_calls(self) -> None:
        """Has the recorder time what happens inside the steps."""

    @abstractmethod
    def prepare(self, loaded: Any, seed: int, around: AroundStep | None, calls: int) -> TimedCall:
        """Does all that is off the clock. `calls` is for a loop: see `time_in_loop`."""

    @abstractmethod
    def batch_due(self, loaded: Any, output: Any) -> Batch | None:
        """What is to be handed over, now that this output has come."""

    @abstractmethod
    def fetch_batch(self, items: list[Item], seeds: list[int]) -> list[Any]:
        """The samples of one batch, without a clock, as a DataLoader's worker needs them."""

    @abstractmethod
    def collate(self, samples: list[Any]) -> Any:
        """The batch that those samples make."""

    def inner_times_ns(self) -> list[int | None]:
        return [self.recorder.times_ns.get(span) for span in self._inner_spans]
