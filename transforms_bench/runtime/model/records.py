"""What the instruments see, as plain data: an output, the calls that made it, and a watched training.

They are made beside the user's objects, and judged in the engine. The first part is the `Snapshot` of an output, whose
leaves are NumPy arrays and text that can be compared or sent on.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from .messages import LineCosts, Timing
from .names import Span, Word

if TYPE_CHECKING:
    import numpy as np


class Role(Word):
    """What a leaf means, which decides how near two must be."""

    PIXELS = "pixels"
    BOXES = "boxes"
    POINTS = "points"
    MASKS = "masks"
    NUMBERS = "numbers"
    TEXT = "text"
    # It cannot be compared.
    OPAQUE = "opaque"


# The form of Python's own numbers, alone or in a list. They have no dtype that could differ.
PLAIN = "numbers"


@dataclass
class Leaf:
    """One tensor, image, number or text of an output."""

    role: Role
    # "float32" for a tensor; else "PIL image", "NumPy uint8", PLAIN, or the name of its type.
    form: str
    # Pixels have their channels first, and boxes are corners. In a sketch, a large array is thinned to a grid.
    values: np.ndarray | None = None
    # As the variant returned it.
    shape: list[int] = field(default_factory=list)
    # The value of text; or the format of boxes, which may differ without changing their meaning.
    text: str = ""
    # Of the image that boxes or points lie in, where they know it.
    canvas: list[int] = field(default_factory=list)
    layout: str | None = None
    # A stack of instance masks may take gigabytes, so its `values` are packed as bits. This counts those on each pixel.
    cover: np.ndarray | None = None
    # The indices and keys that lead to it.
    keys: list[int | str] = field(default_factory=list)


@dataclass
class Snapshot:
    """One output. A sketch is a snapshot whose large leaves are thinned."""

    # By path, such as [1]["boxes"]. The path of a lone output is empty.
    leaves: dict[str, Leaf]
    # By path, a checksum of the leaf's sketch.
    checksums: dict[str, int]
    # Equal for two variants that have drawn equally much.
    draws: str = ""
    # Of how it was made, unless that was by a built-in task.
    record: SampleRecord | None = None

    def first(self, role: Role) -> Leaf | None:
        return next((leaf for leaf in self.leaves.values() if leaf.role == role), None)

    def checksum(self) -> int:
        """Of the sketches of all leaves, so a sketch has the same as the whole snapshot."""
        return zlib.crc32(ascii(sorted(self.checksums.items())).encode())

    def checksum_of_values(self) -> int:
        """It goes on over every value, which a sketch thins out. It is all that `compare` has of an output."""
        checksum = self.checksum()
        for _, leaf in sorted(self.leaves.items()):
            if leaf.values is not None:
                checksum = zlib.crc32(leaf.values.tobytes(), checksum)
        return checksum

    def scene(self) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
        """What a picture of it shows: the first image, the first boxes, and the first masks as one plane."""
        image = self.first(Role.PIXELS)
        boxes = self.first(Role.BOXES)
        masks = self.first(Role.MASKS)
        plane = None
        if masks and masks.values is not None:
            plane = masks.values.squeeze() if masks.cover is None else masks.cover
        return image.values if image else None, boxes.values if boxes else None, plane


# --- What happened while one sample was made: a small record of each call of a step.
#
# The findings on waste and on wrong samples are functions of these records alone. So they hold for any step, of any
# library or of the user's own, and need to know nothing of its class.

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


# --- What `watch` gathers in each process of a training run, as plain data.


@dataclass
class Tally:
    """The sums over some epochs of one loader."""

    epochs: int = 0
    batches: int = 0
    samples: int = 0
    # Inside iter() and next(), and the rest of the steps that it fed, or of its own loop where it fed none.
    wait_ns: int = 0
    body_ns: int = 0
    # Parts of the wait: in the sampler, and for workers to start and to end.
    sampler_ns: int = 0
    start_ns: int = 0
    # What each epoch's first batch took to make, and waiting for a loader that lies inside this one.
    first_work_ns: int = 0
    inner_wait_ns: int = 0
    # How long those steps stood still for any data. That is less than the wait where a thread or a GPU works on.
    stall_ns: int = 0
    # How many of the epochs started workers.
    starts: int = 0
    # What the batches took to make, wherever that was.
    work_ns: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, one.name) + getattr(other, one.name) for one in fields(self)))


@dataclass
class Timeline:
    """How long a loop waited and computed, in equal stretches of time from the process's first fetch on."""

    stretch_ns: int
    wait_ns: list[int] = field(default_factory=list)
    body_ns: list[int] = field(default_factory=list)


@dataclass
class OutsideWait:
    """Waiting for batches outside the calls of a DataLoader."""

    function: str
    line: str
    wait_ns: int


@dataclass
class Training:
    """From asking for the first batch to the last step, without validation."""

    batches: int = 0
    time_ns: int = 0
    # For batches. On a CUDA device, it is the time in which that stands idle for them.
    wait_ns: int = 0
    # The largest parts of that wait.
    outside: list[OutsideWait] = field(default_factory=list)
    # The part in plain Python that a busy thread beside it kept from being sampled finely. More may have been missed.
    coarse_ns: int = 0
    # Of the first steps, without their waits.
    first_bodies_ns: list[int] = field(default_factory=list)
    # Passes over batches that no step followed, also before and after the training.
    validation_ns: int = 0
    # The kind of device, unless that is the processor.
    device: str | None = None
    # What worked on, untimed, while the thread waited: a kind of device, or "thread". The wait is then an upper bound.
    overlaps_with: str | None = None
    # Nothing but the calls of DataLoaders was timed.
    has_only_loaders: bool = False


@dataclass
class SampledBatch:
    """A batch whose making was timed in detail, where it was made."""

    samples: int
    bytes: int
    # The first of a worker or of an epoch, which may pay for imports and for filling buffers.
    is_first: bool
    # In the Dataset: the whole time, the part of that in the queue for a processor, and the part asleep.
    fetch_ns: int
    queued_ns: int
    idle_ns: int
    collate_ns: int
    collate_queued_ns: int
    # Of some of its samples. A result holds them as the rows of a benchmark, and has these two empty.
    steps: list[Span] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    # What its worker took to send it, in another thread.
    send_ns: int = 0


@dataclass
class GeneratorUse:
    """A random generator from which a worker has drawn, without seeding it anew."""

    name: str
    # Of its state before the worker's first sample.
    digest: int
    line: str = ""
    is_global: bool = False
    # The package of the object that holds it.
    package: str = ""


@dataclass
class MemoryReading:
    """The memory of a worker that is no file's and no batch's."""

    batches: int
    # Pages that it shares with other processes count in part in the first, and in full in the second.
    proportional_bytes: int
    mapped_bytes: int


@dataclass
class ThreadUse:
    """What a worker's threads have done since its first batch. Helpers are those that native libraries start."""

    busy_helpers: int
    helpers_cpu_ns: int
    # Of the helpers and the worker's own thread together.
    cpu_ns: int
    queued_ns: int
    # How many threads each library is set to use.
    settings: dict[str, int]


@dataclass
class WorkerTrace:
    """What one worker process has shown of itself."""

    # Which start of its loader's workers it belongs to, from 0.
    start: int
    id: int
    seed: int
    draws: list[GeneratorUse] = field(default_factory=list)
    # Of a stream: checksums of its first samples, and of what their first step was given. None where there is none.
    outputs: list[int | None] = field(default_factory=list)
    inputs: list[int | None] = field(default_factory=list)
    memory: list[MemoryReading] = field(default_factory=list)
    threads: ThreadUse | None = None


@dataclass
class LoaderFacts:
    """How a DataLoader is set up. Each line is empty where the user has none."""

    loader_class: str
    dataset_class: str
    length: int | None
    batch_size: int | None
    workers: int
    is_stream: bool
    is_persistent: bool
    sampler_name: str
    collate_name: str
    made_line: str
    dataset_line: str
    sampler_line: str
    collate_line: str
    worker_init_line: str
    # The libraries through which the user's line made it.
    makers: list[str] = field(default_factory=list)


@dataclass
class WatchedLoader:
    """One DataLoader in one process, or several alike that followed each other."""

    name: str
    facts: LoaderFacts
    # Where it was iterated.
    line: str
    trains: bool
    # Where it trains, the epochs that did not, such as a look at one batch, are counted apart.
    tally: Tally
    other_epochs: Tally
    # Of the first steps of training.
    first_bodies_ns: list[int] = field(default_factory=list)
    sampled: list[SampledBatch] = field(default_factory=list)
    traces: list[WorkerTrace] = field(default_factory=list)
    records: list[SampleRecord] = field(default_factory=list)
    # By stage, where one outside the steps was slow enough to look.
    lines: dict[str, LineCosts] = field(default_factory=dict)
    # Of the starts of its iterator, for how many the file of --apply was applied.
    applied_share: float = 0
    # In a result, the task of the benchmark that has its steps.
    task: str | None = None


@dataclass
class WatchedProcess:
    """One process that trained, or iterated a DataLoader."""

    rank: int = 0
    ranks: int = 1
    # Those that it may use. In a result, they are divided among the ranks of its host that have the same set.
    processors: float = 1
    processor_set: int = 0
    # How many of them its own threads have kept busy, since it first asked for a batch.
    busy_processors: float | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    training: Training | None = None
    # By what they show.
    timelines: dict[str, Timeline] = field(default_factory=dict)
    loaders: list[WatchedLoader] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unwatched_loaders: int = 0
    has_reached_limit: bool = False
    # False while it runs, and so also after it was killed.
    has_ended: bool = False
