"""What the engine and a runner say to each other.

The engine hands a `Runner` one sample at a time, and asks it to time a variant on that. The runner may be in another
process, so all of it is plain data.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from .names import ChoiceReason, Group, LoaderUse, RemarkKind, SampleId, Span, VariantId
from .tasks import Draw, TaskSpec


class Item(Protocol):
    """What a source hands to a runner, which makes a sample of it. Those in between see only its id."""

    id: SampleId
    # How many samples the run has measured before it; -1 if it is the last.
    visit: int


class Source(Protocol):
    """Gives the samples of a run, by their position."""

    def __len__(self) -> int: ...
    def __getitem__(self, position: int) -> Item: ...
    def id_at(self, position: int) -> SampleId: ...
    def count_annotations(self, position: int) -> int: ...


@dataclass
class Position:
    """An Item of a user's Dataset, which each variant fetches for itself."""

    id: SampleId
    position: int
    visit: int = 0


@dataclass
class Positions:
    """The Source for a user's Dataset, which has only the ids."""

    ids: list[SampleId]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, position: int) -> Position:
        return Position(self.ids[position], position)

    def id_at(self, position: int) -> SampleId:
        return self.ids[position]

    def count_annotations(self, position: int) -> int:
        return 0


@dataclass
class Remark:
    """Something that a variant did which the report must tell of."""

    kind: RemarkKind
    detail: str = ""
    step: str | None = None
    # Its place in the benchmark. A runner does not know it.
    variant: int = 0
    # Of a slow line, in its stage.
    share: float = 0


@dataclass
class Import:
    """A module or package that a user's pipeline imported."""

    name: str
    path: str
    digest: str
    build: str | None = None


# By the text of a user's line: the ns that it took under a tracer, and how often the tracer was called meanwhile.
LineCosts = dict[str, tuple[float, float]]


@dataclass
class VariantInfo:
    """A variant as plain data: as a runner tells of it, and as a result holds it."""

    id: VariantId
    # They include the values of its sweep point.
    labels: dict[str, Any]
    steps: list[Span]
    group: Group = field(default_factory=Group)
    takes_decoders: bool = True

    def step_names(self) -> list[str]:
        return [step.name for step in self.steps]


@dataclass
class TaskDescription:
    """What a runner tells of a task, once it has built its variants."""

    variants: list[VariantInfo]
    # For each that is a user's DataLoader.
    own_loaders: list[OwnLoader | None]
    # Of the task's code.
    digest: str
    # None where the variants run on a sample file.
    draw: Draw | None
    imports: list[Import]
    # Each module that hides an installed one: its name, its file, and the file that it hides.
    shadows: list[tuple[str, str, str]]
    # The transforms that were asked for but have no variant, each with the reason.
    left_out: dict[str, str]


@dataclass
class Timing:
    """The times of one variant on one sample, as a runner gives them."""

    steps_ns: list[int]
    # How long the thread could have run but had no processor.
    lost_ns: int = 0
    # For the descendants of each step in turn; None for one that did not run.
    inner_ns: list[int | None] = field(default_factory=list)
    # None where the variant has no stages: with set-up steps or in a loop, the times do not add up to a sample's.
    load_ns: int | None = 0
    other_ns: int = 0
    # This sample's share of a batch, if it has completed one.
    collate_ns: int | None = None
    # What the runner has noticed since it last timed this variant.
    remarks: list[Remark] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    # A Snapshot of the output, thinned, where one was asked for.
    sketch: Any = None
    # Where this is the median of a loop: how many calls that had.
    calls: int = 0
    # Where it fetched a whole batch: how many samples that held. The times are still those of one.
    samples: int = 1

    def divide(self, samples: float) -> None:
        """From the times of a call that made several samples to those of one."""
        self.steps_ns = [round(time_ns / samples) for time_ns in self.steps_ns]
        self.inner_ns = [None if time_ns is None else round(time_ns / samples) for time_ns in self.inner_ns]
        self.load_ns = None if self.load_ns is None else round(self.load_ns / samples)
        self.other_ns = round(self.other_ns / samples)


class StepFailed(Exception):
    """A variant raised an error, or ran out of time."""

    def __init__(self, step: str | None, message: str) -> None:
        super().__init__(step, message)
        self.step = step
        self.message = message


class WorkerLost(Exception):
    """A worker's process died, or did not answer."""

    def __init__(self, title: str, message: str) -> None:
        super().__init__(message)
        # The option that names the worker.
        self.title = title


class Runner(Protocol):
    """Has a task's variants and runs them, here or in a worker. `index` counts the variants that `select` described."""

    # The name of its --python.
    build: str | None
    # Where that is one side of --against.
    side: Any
    # How long its process took to start.
    start_up_s: float
    # Where its process is a user's script.
    script_loaders: ScriptLoaders | None

    def environment(self, threads: list[int], device: str) -> dict[str, Any]: ...
    def full_environment(self) -> str: ...
    def select(self, spec: TaskSpec) -> TaskDescription: ...
    def load(self, item: Any) -> None: ...
    def time(self, index: int, seed: int, sketch: bool = False, collate: bool = False, calls: int = 0) -> Timing: ...
    def find_unseeded(self, index: int, seed: int) -> str | None: ...
    def snapshot(self, index: int, seed: int) -> Any: ...
    def time_lines(self, index: int, seed: int) -> dict[str, LineCosts]: ...
    def probe(self, index: int, seed: int) -> list[dict[str, Any]]: ...
    def start_trace(self, device: str) -> None: ...
    def trace(self, index: int, seed: int) -> None: ...
    def save_trace(self, path: str) -> None: ...
    def warm_up_loader(self, cell: Cell, source: Source | None) -> int: ...
    def time_epoch(self, cell: Cell, seed: int, limit_s: float) -> EpochTiming: ...
    def close_loader(self, cell: Cell) -> None: ...


class Progress:
    """How long work tells of its progress. This one is silent."""

    def say(self, message: str) -> None:
        pass

    @contextlib.contextmanager
    def stage(self, title: str, total: int) -> Iterator[Callable[[], object]]:
        """Yield a function to call after each of `total` items."""
        yield lambda: None


# --- DataLoaders as plain data: those that a script has, how one is set up for an epoch, and what that epoch took.


@dataclass
class SeenLoader:
    """A DataLoader that a script has made."""

    # What --nth-loader takes it by.
    number: int
    loader_class: str
    dataset_class: str
    # Of its Dataset, if that has one.
    length: int | None
    batch_size: int | None
    workers: int
    use: LoaderUse
    # Where the script first iterated it, or else where it made it.
    line: str
    made_line: str = ""
    is_stream: bool = False


@dataclass
class ScriptLoaders:
    """The DataLoader at which a script was stopped, and the others that it had."""

    taken: SeenLoader
    reason: ChoiceReason
    others: list[SeenLoader]
    # The script as its variant is named.
    script: str = ""
    # Of the process that is measured, and how many of the command's processes reached a loader on this machine.
    rank: int = 0
    processes: int = 1


@dataclass(frozen=True)
class LoaderSetup:
    """How a DataLoader loads."""

    workers: int
    # None where it makes no batches of one size.
    batch_size: int | None
    start_method: str
    # Whether its workers are to stay even where the user's do not.
    persistent: bool = False


@dataclass
class OwnLoader:
    """What a runner tells of a variant that is a user's DataLoader."""

    setup: LoaderSetup
    can_change_batch_size: bool


@dataclass(frozen=True)
class Cell:
    """One variant's DataLoader with one setup, which gives one rate."""

    # Its place among its runner's variants.
    index: int
    setup: LoaderSetup
    # In each epoch, unless the DataLoader is the user's own.
    samples: int
    # Whether the process and the workers have as many threads as a script gives them.
    keeps_threads: bool = False


@dataclass
class Cut:
    """What is known of an epoch that was stopped before its end."""

    # Until each worker had delivered one batch.
    start_up_seconds: float
    start_up_samples: float
    # Of the whole epoch; None where the loader has no length.
    whole_samples: float | None


@dataclass
class EpochTiming:
    """What one pass through a DataLoader delivered, and how long that took."""

    seconds: float
    samples: int
    batches: int
    cut: Cut | None = None
    # It started workers that stay for the later epochs.
    has_one_time_start: bool = False


def whole_epoch(samples: float, seconds: float, cut: Cut | None) -> tuple[float, float]:
    """Its samples and seconds, as far as those are known."""
    if cut is None:
        return samples, seconds
    steady_samples = samples - cut.start_up_samples
    steady_seconds = seconds - cut.start_up_seconds
    if cut.whole_samples is None:
        return steady_samples, steady_seconds
    rest = cut.whole_samples - cut.start_up_samples
    return cut.whole_samples, cut.start_up_seconds + rest * steady_seconds / steady_samples
