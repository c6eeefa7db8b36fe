"""What `tune` reports. Ratios are tuned over original. `--format json` prints it as it is."""

import msgspec

from ..model.enums import Agreement, Also, Tolerance, Verdict, Word
from ..model.loaders import ScriptLoaders
from ..results.schema import Environment
from .sameness import Difference
from .summary import JudgedRatio
from .wording import Notice


class Wishes(msgspec.Struct):
    """What `tune` may change."""

    tolerance: Tolerance
    also: list[Also]
    # For keep-decoded. The limit is in GB.
    decoded_dir: str
    decoded_limit: float


class Kept(msgspec.Struct):
    """A rewrite that is part of the tuned pipeline."""

    name: str
    description: str
    # To the pipeline with the rewrites before it, as the search measured it.
    ratio: float


class Rejected(msgspec.Struct):
    """A rewrite that was left out, with the reason."""

    name: str
    reason: str


class Idea(msgspec.Struct):
    """A change that is measured, but not made: against the original, or for --also against the tuned one."""

    name: str
    description: str
    ratio: float
    end_to_end: JudgedRatio | None


class Obstacle(Word):
    """Why a part of a sample's time stays as it is."""

    UNKNOWN = "unknown"
    FAST = "fast"
    BARRED = "barred"
    DECODING = "decoding"
    NO_STEP = "no-step"


class Cost(msgspec.Struct):
    """A step or a stage, with its share of a sample's time."""

    name: str
    share: float
    obstacle: Obstacle


class DiskNeed(msgspec.Struct):
    """What keep-decoded takes."""

    sample_mb: float
    # Of the whole Dataset, where that is known.
    samples: int | None
    folder: str
    limit_gb: float
    # What the limit and the disk left free before `tune` began.
    room_gb: float


class LoaderGain(msgspec.Struct):
    """The samples a second of a script's own DataLoader as it is configured, or else of one with a worker."""

    workers: int
    original: float
    tuned: float


def tuned_title(task: str, variant: str) -> str:
    """A script is both the task and its only variant, and is named once."""
    return task if task == variant else f"{task}: {variant}"


class Tuned(msgspec.Struct):
    """What tuning one variant gave. With no rewrite the pipeline is the original, so its ratios are 1."""

    task: str
    variant: str
    outputs: Agreement = Agreement.IDENTICAL
    ratio: float = 1.0
    low: float | None = 1.0
    high: float | None = 1.0
    # That of the whole loader, where `loader` is set.
    end_to_end: JudgedRatio | None = msgspec.field(
        default_factory=lambda: JudgedRatio(ratio=1.0, low=1.0, high=1.0, verdict=Verdict.SAME)
    )
    rewrites: list[Kept] = []
    rejected: list[Rejected] = []
    ideas: list[Idea] = []
    notes: list[str] = []
    # The whole module.
    code: str | None = None
    # The two lines that adopt it, and where the second goes.
    edit: str | None = None
    edit_place: str | None = None
    # Where the module was written.
    file: str | None = None
    loader: LoaderGain | None = None
    # Whether the samples of two fresh runs of the script were compared.
    checked_on_script: bool = False
    # At the end of the pipeline, over the samples that were checked.
    difference: Difference | None = None
    disk: DiskNeed | None = None
    # Where nothing was worth changing.
    costs: list[Cost] = []
    # The original's mean time in each step and stage.
    times_us: dict[str, float] = {}

    def has(self, name: str) -> bool:
        return any(rewrite.name == name for rewrite in self.rewrites)

    @property
    def keeps_decoded(self) -> bool:
        return self.has(Also.KEEP_DECODED)


class Tuning(msgspec.Struct):
    """All that one run of `tune` found."""

    tuned: list[Tuned]
    tolerance: Tolerance
    source: str
    environment: Environment
    loaders: list[ScriptLoaders] = []
    warnings: list[Notice] = []
