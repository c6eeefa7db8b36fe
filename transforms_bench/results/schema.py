"""The result file: raw times and observations, and no figure that can be worked out from them.

A `Record` has a `Benchmark` for each task. That has a row for each sample, with an attempt for each time that a variant
ran on it. docs/formats.md describes it. A change here needs a new VERSION and a migration.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import msgspec

from ..options.schema import Judging, Study
from ..runtime.model.messages import Cut, Import, Remark, ScriptLoaders, Timing, VariantInfo
from ..runtime.model.names import (
    Agreement,
    AuditFindingKind,
    DataKind,
    DecidedBy,
    EndedBy,
    Group,
    Kind,
    RemarkKind,
    SampleId,
    VariantId,
    WatchEnding,
    find_variant,
)
from ..runtime.model.records import SampleRecord, WatchedProcess
from ..runtime.model.tasks import SCREENED_SAMPLES

FORMAT = "transforms_bench result"
VERSION = 4

Environment = dict[str, str | int | float]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**56)]
# A place in Benchmark.variants.
Index = Count
# An attempt is disturbed when it lost more than both of these.
LOST_SHARE = 0.02
LOST_NS = 200_000


def now_as_text() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Plan(msgspec.Struct):
    """How a task's variants are compared. `make_plan` makes it."""

    decided_by: DecidedBy = DecidedBy.TOTAL
    # Where there are too many pairs to judge them all: on how many samples those that look changed are picked.
    screened_samples: Count = 0
    # Where the groups are the cells of a table.
    rows: list[str] = []
    columns: list[str] = []
    # Each is a process of its own, so that the rounds count as they do between builds.
    has_several_scripts: bool = False

    def is_table(self) -> bool:
        return bool(self.rows)


class LeftOut(msgspec.Struct):
    """A transform that `kernels` did not time."""

    transform: str
    reason: str
    build: str | None = None


class Attempt(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One variant, run once on one sample."""

    variant: Index
    steps_ns: tuple[Nanoseconds, ...]
    lost_ns: int = 0
    # At most one of a variant's attempts in a row counts in the figures.
    used: bool = True
    # For the descendants of each step in turn; None for one that this sample did not take.
    inner_ns: tuple[Nanoseconds | None, ...] = ()
    # Load and other; and collate, where this sample completed a batch. There are none with set-up steps, or in a loop.
    stages_ns: Annotated[tuple[Nanoseconds, ...], msgspec.Meta(max_length=3)] = ()

    @staticmethod
    def of(variant: int, timing: Timing, collate_ns: int | None, used: bool) -> Attempt:
        stages_ns = []
        if timing.load_ns is not None:
            stages_ns = [timing.load_ns, timing.other_ns]
            if collate_ns is not None:
                stages_ns.append(collate_ns)
        return Attempt(
            variant,
            steps_ns=tuple(timing.steps_ns),
            lost_ns=timing.lost_ns,
            used=used,
            inner_ns=tuple(timing.inner_ns),
            stages_ns=tuple(stages_ns),
        )

    def is_disturbed(self) -> bool:
        return self.lost_ns > max(LOST_NS, LOST_SHARE * sum(self.steps_ns + self.stages_ns[:2]))

    def disturbance(self) -> int:
        return self.lost_ns if self.is_disturbed() else 0


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    """One sample in one pass. A variant that had left, or had not yet joined, has no attempt in it."""

    sample_id: SampleId
    # Its place in the source.
    position: Count
    annotations: Count
    # In the order in which they ran.
    attempts: tuple[Attempt, ...]
    pass_index: Count = 0
    # Rows of one round were measured by the same processes.
    round: Count = 0
    # An index into Record.nodes().
    node: Count = 0
    # How often the variants ran again because one was disturbed, and whether one stayed so.
    repeats: Count = 0
    disturbed: bool = False
    # How often they ran again because a pair departed from its usual ratio. Only migrations.py acts on it.
    rechecks: Count = 0
    # More than one where a whole batch was fetched. The attempts' times are still those of one sample.
    samples: Count = 1


class Failure(msgspec.Struct):
    """Why a variant was given up, and where."""

    variant: Index
    message: str
    step: str | None = None
    sample_id: SampleId | None = None
    seed: int | None = None


class Observation(msgspec.Struct):
    """One way in which some variants' outputs differed from others' on one sample."""

    kind: AuditFindingKind
    cause: str
    variants: list[Index]
    against: list[Index]
    detail: str = ""
    across_builds: bool = False
    # Of the first few leaves that it concerns.
    paths: list[str] = []
    # Where the draws differ: the cause that it would have without them.
    effect: str = ""
    # The first path without the indices at its end, so that the items of one list make one finding.
    place: str = ""


class Output(msgspec.Struct):
    """What is kept of one variant's output on an audited sample."""

    # None if the output is no image.
    shape: list[int] | None
    dtype: str
    # Two compare only where their `checksum_kind` is the same.
    checksum: int
    # Outputs of one group are meant to agree.
    group: str
    # Of every leaf's sketch. Without one, the audit has not seen every leaf.
    digest: int | None = None
    # The first few leaves that cannot be compared.
    opaque: list[str] = []
    layout: str | None = None
    checksum_kind: str = ""


class AuditedSample(msgspec.Struct):
    """The outputs of all variants on one sample, compared in full."""

    sample_id: SampleId
    outputs: dict[Index, Output]
    observations: list[Observation]
    # The pairs of variants that are meant to agree, by how well they did.
    pairs: dict[Agreement, list[tuple[Index, Index]]] = {}
    # It is not among the first samples, but its sketches differed.
    added: bool = False
    # Small JPEGs of the outputs.
    pictures: dict[Index, bytes] = {}
    # Of the first few, how each variant made it.
    records: dict[Index, SampleRecord] = {}


class DataInfo(msgspec.Struct):
    """The samples that a task ran on."""

    kind: DataKind
    source: str
    sample_file: str
    fingerprint: str
    # Of all shards together.
    size: Count
    notes: list[str] = []
    # The shares of the images that were converted to RGB, and that are of nearly one colour.
    converted_share: float = 0
    flat_share: float = 0
    # For each script, which of its DataLoaders gave the samples.
    loaders: list[ScriptLoaders] = []


class Epoch(msgspec.Struct):
    """One timed pass through one variant's DataLoader."""

    variant: Index
    workers: Count
    seconds: Annotated[float, msgspec.Meta(gt=1e-9, lt=1e9)]
    peak_bytes: Annotated[int, msgspec.Meta(ge=0, lt=2**56)] = 0
    # Of a user's own DataLoader, whose start-up is on the clock. Any other has 0 here, and delivers the LoaderRun's.
    samples: Count = 0
    batch_size: Count = 0
    as_configured: bool = False
    cut: Cut | None = None
    # It started persistent workers.
    has_one_time_start: bool = False


class LoaderRun(msgspec.Struct):
    """How a task's DataLoaders were timed."""

    samples: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    # Where the attempts have no stages: the mean for one sample, for the predicted rate.
    decode_ns: Annotated[float, msgspec.Meta(ge=0)] = 0
    failures: list[Failure] = []
    finished: bool = False
    # Both are the first variant's.
    batch_size: Count = 0
    start_method: str = ""


class Measurements(msgspec.Struct, kw_only=True):
    """All that a run adds. Its lists only grow, so that saving along the way can append what is new."""

    finished: bool = False
    ended_by: EndedBy | None = None
    loader: LoaderRun | None = None
    variants: list[VariantInfo] = []
    failures: list[Failure] = []
    incidents: list[str] = []
    remarks: list[Remark] = []
    imports: list[Import] = []
    audit: list[AuditedSample] = []
    epochs: list[Epoch] = []
    rows: list[Row] = []


class Benchmark(Measurements):
    """One task of a run: what was to be measured, and the measurements."""

    task: str
    kind: Kind
    # Of the user's pipeline file and its neighbours.
    digest: str
    dataset: DataInfo
    planned: Count
    # Its own intervals decided when it stopped.
    stops_when_tight: bool = False
    left_out: list[LeftOut] = []
    plan: Plan = msgspec.field(default_factory=Plan)

    def names(self) -> list[str]:
        return [str(variant.id) for variant in self.variants]

    def add_remarks(self, remarks: list[Remark], variant: int) -> None:
        """Adds what has been noticed of a variant, unless that is known."""
        for remark in remarks:
            own = replace(remark, variant=variant)
            if own not in self.remarks:
                self.remarks.append(own)

    def add_imports(self, imports: list[Import], variant: int) -> None:
        for found in imports:
            own = replace(found, build=self.variants[variant].id.build)
            if own not in self.imports:
                self.imports.append(own)

    def has_remark(self, kind: RemarkKind) -> bool:
        return any(remark.kind == kind for remark in self.remarks)

    def count_rounds(self) -> int:
        return self.rows[-1].round + 1 if self.rows else 0

    def reported_failures(self) -> list[Failure]:
        """Without the twins of variants that failed themselves."""
        failed = [self.variants[failure.variant].id for failure in self.failures]
        echoes = {replace(variant, twin=True) for variant in failed if not variant.twin}
        failures = [failure for failure in self.failures if self.variants[failure.variant].id not in echoes]
        return failures + (self.loader.failures if self.loader else [])

    def epochs_by_cell(self) -> list[list[Epoch]]:
        """Those of one variant with one setup. A script's own setup is its first."""
        cells: dict[tuple[int, bool, int], list[Epoch]] = {}
        for epoch in self.epochs:
            cells.setdefault((epoch.variant, not epoch.as_configured, epoch.workers), []).append(epoch)
        return [cells[key] for key in sorted(cells)]

    def surviving(self) -> list[int]:
        failed = {failure.variant for failure in self.failures}
        return [index for index in range(len(self.variants)) if index not in failed]


class Watched(msgspec.Struct):
    """A training run that was watched. Each of its loaders has its steps in a benchmark."""

    ending: WatchEnding = WatchEnding.RUNNING
    # As a shell gives it. None while it runs.
    exit_status: int | None = None
    processes: list[WatchedProcess] = []
    # Files of processes that could not be read.
    lost_parts: Count = 0
    # Of ranks that wait for each other: the sum of each step's longest wait.
    joint_wait_ns: int | None = None
    # The old file before which the run was ended, and those that were still being written when it was.
    spared_file: str | None = None
    cut_files: list[str] = []


class Against(msgspec.Struct):
    """The commit that --against compared the working tree with. Files go by their paths in the repository."""

    revision: str
    commit: str
    subject: str
    # Of the files that differ, as the working tree has them.
    digest: str
    # Of those, the ones that a side has loaded; and the ones that both took from the working tree.
    loaded: list[str] = []
    taken: list[str] = []


class Record(msgspec.Struct, kw_only=True):
    """A whole result: the study, where it ran, and a benchmark for each task."""

    format: str = FORMAT
    version: int = VERSION
    tool_version: str
    created: str
    command: str
    study: Study
    # For each benchmark, its task's name or its file's absolute path.
    task_paths: list[str]
    environment: Environment
    # Further machines that measured rows, after a merge or a requeue.
    other_nodes: list[Environment] = []
    interpreters: dict[str, Environment] = {}
    full_environment: str | None = None
    # After a merge: the shards that are here, of how many.
    merged_shards: list[Count] = []
    shard_count: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 0
    watched: Watched | None = None
    against: Against | None = None
    benchmarks: list[Benchmark]
    # On disk only, while a run lasts: what each save added to each benchmark. It must stay the last field.
    journal: list[list[Measurements]] = []

    def nodes(self) -> list[Environment]:
        return [self.environment, *self.other_nodes]

    def node_index(self, environment: Environment) -> int:
        """Adds the node if it is new."""
        if environment not in self.nodes():
            self.other_nodes.append(environment)
        return self.nodes().index(environment)

    def missing_shards(self) -> list[int]:
        return sorted(set(range(self.shard_count)) - set(self.merged_shards))

    def is_finished(self) -> bool:
        return not self.missing_shards() and all(
            benchmark.finished and (not benchmark.loader or benchmark.loader.finished) for benchmark in self.benchmarks
        )


# --- What a run compares: which pairs of variants, in which groups, and by which time.


def make_plan(variants: list[VariantInfo], data: DataKind) -> Plan:
    cells = [variant.group for variant in variants if variant.group != Group()]
    if cells:
        return Plan(
            DecidedBy.STEP,
            screened_samples=SCREENED_SAMPLES if len(builds_of(variants)) > 1 else 0,
            rows=sorted({cell.row for cell in cells}),
            columns=list(dict.fromkeys(cell.column for cell in cells)),
        )
    compares_decoders = any("decoder" in dict(variant.id.point) for variant in variants)
    return Plan(DecidedBy.END_TO_END if data == DataKind.DATASET or compares_decoders else DecidedBy.TOTAL)


def builds_of(variants: list[VariantInfo]) -> list[str | None]:
    return list(dict.fromkeys(variant.id.build for variant in variants))


def in_groups(variants: list[VariantInfo], indices: Iterable[int]) -> list[list[int]]:
    """These variants' places, group by group."""
    groups: dict[Group, list[int]] = {}
    for index in indices:
        groups.setdefault(variants[index].group, []).append(index)
    return list(groups.values())


def chosen_baseline(benchmark: Benchmark, judging: Judging) -> VariantId:
    ids = [variant.id for variant in benchmark.variants if not variant.id.twin]
    return ids[find_variant(judging.baseline, list(map(str, ids)), "--baseline", benchmark.task)]


def planned_pairs(benchmark: Benchmark, measured: list[VariantInfo], judging: Judging) -> list[tuple[int, int]]:
    """Each variant with what it is held against, by their places in `measured`.

    They are not stored, since a later report may choose another baseline. The first of each group in `measured` is
    that group's baseline.
    """
    places = {variant.id: place for place, variant in enumerate(measured)}
    first_build, *later_builds = builds_of(benchmark.variants)
    wanted: list[tuple[int, VariantId]] = []
    if later_builds:
        for build in later_builds:
            own = [variant.id for variant in measured if variant.id.build == build]
            wanted += [(places[variant], replace(variant, build=first_build)) for variant in own]
    else:
        for first, *others in in_groups(measured, range(len(measured))):
            baseline = measured[first].id
            for place in others:
                if not judging.fail_on_regression:
                    wanted.append((place, baseline))
                elif measured[place].id.name != baseline.name:
                    # A sweep is meant to change the time, so a gate holds a variant against the baseline at its point.
                    wanted.append((place, _at_point_of(measured[place].id, baseline)))
    return [(place, places[other]) for place, other in wanted if other in places]


def _at_point_of(variant: VariantId, baseline: VariantId) -> VariantId:
    """On an axis that only the baseline has, it keeps its own value."""
    values = dict(variant.point)
    return replace(baseline, point=tuple((axis, values.get(axis, own)) for axis, own in baseline.point))
