"""The result file. docs/formats.md describes it; a change here needs a new VERSION and a migration."""

from typing import Any

import msgspec

from ..study.schema import Study

FORMAT = "transforms_bench result"
VERSION = 1

SampleId = int | str
Environment = dict[str, str | int | float]


class VariantInfo(msgspec.Struct):
    name: str
    labels: dict[str, Any]
    steps: list[str]
    # The name without its interpreter; and without its sweep values too, which are in `point`.
    local_name: str
    series: str
    point: dict[str, Any] = {}
    interpreter: str | None = None
    # A hidden twin of the variant with the same local name and interpreter.
    control: bool = False

    def is_twin_of(self, other: "VariantInfo") -> bool:
        same = (self.local_name, self.interpreter) == (other.local_name, other.interpreter)
        return same and self.control and not other.control


class Row(msgspec.Struct, gc=False):
    """One sample in one pass."""

    sample_id: SampleId
    # Its place in the draw.
    position: int
    pass_index: int
    annotations: int
    # For each variant, each step's time; None after the variant has failed.
    times_ns: list[list[int] | None]
    # Rows of one round were measured by the same processes.
    round: int = 0
    # An index into Record.nodes().
    node: int = 0
    attempts: int = 1
    # Some variant was disturbed in every attempt.
    disturbed: bool = False


class Failure(msgspec.Struct):
    variant: str
    message: str
    step: str | None = None
    sample_id: SampleId | None = None
    seed: int | None = None


class Observation(msgspec.Struct):
    kind: str
    cause: str
    variants: list[str]
    against: list[str]
    detail: str = ""
    across_builds: bool = False


class Output(msgspec.Struct):
    # None if the output is no image.
    shape: list[int] | None
    dtype: str
    checksum: int
    # Outputs of one group are meant to agree.
    group: str


class AuditedSample(msgspec.Struct):
    sample_id: SampleId
    outputs: dict[str, Output]
    observations: list[Observation]


class Dataset(msgspec.Struct):
    kind: str
    source: str
    sample_file: str
    fingerprint: str
    # Of all shards together.
    size: int
    notes: list[str] = []


class LoaderCell(msgspec.Struct):
    """One variant at one worker count."""

    variant: str
    workers: int
    # One for each round.
    seconds: list[float] = []
    peak_bytes: int = 0


class LoaderRun(msgspec.Struct):
    batch_size: int
    start_method: str
    samples: int
    # Means for one sample, for the predicted rate.
    decode_ns: float
    target_rate: float | None = None
    cells: list[LoaderCell] = []
    failures: list[Failure] = []
    finished: bool = False


class Benchmark(msgspec.Struct):
    task: str
    kind: str
    # Of the user's pipeline file and its neighbours.
    digest: str
    dataset: Dataset
    variants: list[VariantInfo]
    planned: int
    finished: bool = False
    failures: list[Failure] = []
    incidents: list[str] = []
    audit: list[AuditedSample] = []
    loader: LoaderRun | None = None
    rows: list[Row] = []

    def reported_failures(self) -> list[Failure]:
        """Without the twins of variants that failed themselves."""
        names = {failure.variant for failure in self.failures}
        failed = [variant for variant in self.variants if variant.name in names]
        echoes = {twin.name for twin in failed if any(map(twin.is_twin_of, failed))}
        failures = [failure for failure in self.failures if failure.variant not in echoes]
        return failures + (self.loader.failures if self.loader else [])

    def surviving(self) -> list[int]:
        """The variants that have a time for every sample, so that they can be compared fairly."""
        failed = {failure.variant for failure in self.failures}
        return [index for index, variant in enumerate(self.variants) if variant.name not in failed]


class Record(msgspec.Struct, kw_only=True):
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
    merged_shards: list[int] = []
    shard_count: int = 0
    benchmarks: list[Benchmark]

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
