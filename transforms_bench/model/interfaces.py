"""What a measurement is handed: a source of samples, runners that have the variants, and a view of its progress."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from .draws import Draw
from .enums import RemarkKind
from .ids import Group, SampleId, Span, VariantId
from .loaders import Cell, EpochTiming, OwnLoader, ScriptLoaders
from .spec import TaskSpec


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
