"""What happened while one sample was made: a small record of each call of a step.

The findings on waste and on wrong samples are functions of these records alone. So they hold for any step, of any
library or of the user's own, and need to know nothing of its class.
"""

from __future__ import annotations

from dataclasses import dataclass, field

# An array with more distinct values is no mask of classes. Blending a mask may give it all that a byte can hold.
MOST_CLASSES = 32
MOST_COUNTED_VALUES = 256


@dataclass
class ValueFacts:
    """What an image holds. Apart from the counts, it is read from a coarse grid."""

    low: float
    high: float
    # From the least to the greatest value, in the channel where that is widest.
    spread: float
    checksum: int
    # Of one plane with few distinct values: each of those, and how many pixels have it.
    distinct: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)


@dataclass
class ImageFacts:
    """An image, a mask, or a stack of them."""

    width: int
    height: int
    channels: int
    # Of all that are stacked.
    pixels: int
    dtype: str
    bytes: int
    # Only in the few samples that were inspected.
    values: ValueFacts | None = None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_mask(self) -> bool:
        return bool(self.values and 1 < len(self.values.distinct) <= MOST_CLASSES)


@dataclass
class StepCall:
    """One call of a step."""

    step: str
    # The top-level package of its library. Empty for the user's own.
    package: str
    # Where the user has written it, or else calls it.
    line: str
    # Whether the sample had drawn a random number before it, or it may have drawn one itself.
    follows_draw: bool
    inputs: list[ImageFacts] = field(default_factory=list)
    outputs: list[ImageFacts] = field(default_factory=list)
    # Without loading, and without the steps that it called.
    time_ns: int = 0
    has_inner_steps: bool = False
    # A checksum of the generators that it drew from, as it found them. None if it drew nothing itself.
    random_state: int | None = None


@dataclass
class SampleRecord:
    """One sample, or one batch where the Dataset makes that in one call."""

    # In the order in which they began.
    calls: list[StepCall] = field(default_factory=list)
    loaded: list[ImageFacts] = field(default_factory=list)
    outputs: list[ImageFacts] = field(default_factory=list)
    samples: int = 1
    time_ns: int = 0
    load_ns: int = 0
    drew: bool = False
    # Where it drew nothing: the random steps that its Dataset holds.
    unused_steps: list[str] = field(default_factory=list)
    is_inspected: bool = False
    # Set for a few indices, so that two epochs can be held against each other.
    index: int | None = None

    @property
    def sources(self) -> list[ImageFacts]:
        """What the sample was made from, as far as that was seen."""
        return self.loaded or next((call.inputs for call in self.calls), [])
