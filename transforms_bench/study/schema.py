"""The study: every option of a run, as plain data. A field is a flag, a key of a study file and a keyword of `run`."""

from typing import Any

import msgspec

DEFAULT_NUM_SAMPLES = 1000
FORMATS = ("text", "markdown", "csv", "json", "html")
FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv", ".json": "json", ".txt": "text"}
DEVICES = ("cpu", "cuda")
SOURCE_FIELDS = ("coco", "split", "annotations", "images", "samples", "synthetic")
PATH_FIELDS = ("coco", "annotations", "images", "samples", "cache_dir", "output")
# Two runs that agree in these, in their samples and in their pipelines measure the same thing.
MEASUREMENT_FIELDS = (
    *("seed", "input_types", "api_versions", "target_keys", "like_for_like", "control", "precision", "max_passes"),
    *("threads", "device", "cold_heap", "python", "rounds", "variants", "sweep"),
)


class Scheduler(msgspec.Struct, kw_only=True):
    """The [slurm] table."""

    shards: int | None = None
    folder: str | None = None
    executor: str = "slurm"
    partition: str | None = None
    account: str | None = None
    time: str = "60"
    mem: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    constraint: str | None = None
    exclusive: bool = False
    array_parallelism: int | None = None
    setup: list[str] = []
    sbatch: dict[str, str | int | bool] = {}


class Study(msgspec.Struct, kw_only=True):
    # What: names of built-in tasks and paths of .py files, or variants declared in a study file.
    tasks: list[str] = []
    name: str | None = None
    kind: str | None = None
    variants: list[dict[str, Any]] = []
    sweep: dict[str, list[Any]] = {}
    input_types: list[str] = []
    api_versions: list[str] = []
    target_keys: list[str] = []
    like_for_like: bool = False

    # On which data.
    coco: str | None = None
    split: str | None = None
    annotations: str | None = None
    images: str | None = None
    samples: str | None = None
    synthetic: bool = False
    num_samples: int | None = None
    seed: int = 0
    cache_dir: str | None = None

    # How it is measured.
    control: bool = False
    precision: float | None = None
    max_passes: int = 10
    threads: list[int] = msgspec.field(default_factory=lambda: [1])
    device: str = "cpu"
    cold_heap: bool = False
    python: dict[str, str] = {}
    rounds: int = 8
    shard: str | None = None
    time_limit: float = 60.0
    audit_samples: int = 24

    # How it is judged, saved and shown.
    baseline: str | None = None
    threshold: float | None = None
    fail_on_regression: bool = False
    output: str | None = None
    resume: bool = False
    overwrite: bool = False
    format: str = "text"
    full_env: bool = False

    slurm: Scheduler = msgspec.field(default_factory=Scheduler)

    def samples_asked(self) -> int | None:
        """None for all that a sample file holds."""
        return self.num_samples or (None if self.samples else DEFAULT_NUM_SAMPLES)

    def shard_numbers(self) -> tuple[int, int]:
        index, _, count = (self.shard or "0/1").partition("/")
        return int(index), int(count)

    def shard_positions(self, samples: int) -> range:
        index, count = self.shard_numbers()
        return range(index, samples, count)
