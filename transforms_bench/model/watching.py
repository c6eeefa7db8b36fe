"""What `watch` gathers in each process of a training run, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from .calls import SampleRecord
from .ids import Span
from .interfaces import LineCosts, Timing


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
