"""What `tune` is asked, and what it reports. `--format json` prints the latter as it is."""

import msgspec

from ..analysis.summary import JudgedRatio
from ..analysis.wording import Notice
from ..model.enums import Agreement, Also, Tolerance, Verdict, Word
from ..model.loaders import ScriptLoaders
from ..results.schema import Environment


class Wishes(msgspec.Struct):
    """Which file --output gets, and where keep-decoded puts its pixels."""

    tolerance: Tolerance
    also: list[Also]
    decoded_dir: str
    # In GB.
    decoded_limit: float


class FixKind(Word):
    """A way to make a loader faster."""

    WORKERS = "workers"
    PERSISTENT_WORKERS = "persistent-workers"
    THREADS = "threads"
    STEPS = "steps"
    KEEP_DECODED = "keep-decoded"
    REDUCED_DECODING = "reduced-decoding"
    UINT8 = "uint8"
    CROP_FIRST = "crop-first"
    CACHE_STEPS = "cache-steps"
    TOGETHER = "together"


class Outputs(Word):
    """What a fix does to the samples, from the least to the most."""

    SAME = "same"
    CLOSE = "close"
    STEP = "step"
    OTHER_DRAWS = "other-draws"
    DIFFERENT = "different"


class PixelDifference(msgspec.Struct):
    """Between two images, in levels of 255."""

    most: float = 0
    mean: float = 0
    # The mean with its sign.
    drift: float = 0
    # Where the images lie in a sample that have moved.
    paths: list[str] = []


class Fix(msgspec.Struct):
    """One row of the table."""

    kind: FixKind
    text: str
    outputs: Outputs
    # The loader's rate with it over its rate without, and the 95% interval of that.
    speed_up: float = 1
    low: float | None = None
    high: float | None = None
    # The flags with which --output gets its file.
    options: list[str] = []
    # Whether those that were given select it.
    is_selected: bool = False
    file: str | None = None
    # What to write, and where, as FILE:NUMBER. For a file, these adopt it.
    edit: str | None = None
    line: str | None = None
    # The names of those in its file.
    rewrites: list[str] = []
    # At the end of the pipeline, over the samples that were checked.
    difference: PixelDifference | None = None
    # Where it has a better order of steps: that order, as an edit that needs no file.
    order: str | None = None


class Kept(msgspec.Struct):
    """A faster function or order that is part of a file."""

    name: str
    description: str
    # Its time over that of what it replaces. None where it was timed only in the whole loader.
    ratio: float | None = None


class Rejected(msgspec.Struct):
    """A rewrite or a fix that was left out, with the reason."""

    name: str
    reason: str


class DiskNeed(msgspec.Struct):
    """What keep-decoded takes."""

    sample_mb: float
    # Of the whole Dataset, where that is known.
    samples: int | None
    folder: str
    # The most that its file will ever keep there.
    limit_gb: float
    # What the disk has free for it.
    room_gb: float

    @property
    def share_that_fits(self) -> float:
        return min(1000 * min(self.limit_gb, self.room_gb) / (self.samples * self.sample_mb), 1) if self.samples else 1


class LoaderGain(msgspec.Struct):
    """The samples a second of the user's own DataLoader as it is configured, or else of one with a worker."""

    workers: int
    original: float
    tuned: float


class Tuned(msgspec.Struct):
    """What tuning one variant gave. From `outputs` on, the fields are of the file that the options select."""

    task: str
    variant: str
    # Those that are surely faster, the greatest speed-up first.
    fixes: list[Fix] = []
    together: Fix | None = None
    rejected: list[Rejected] = []
    notes: list[str] = []
    disk: DiskNeed | None = None
    # The original's mean time in each step and stage.
    times_us: dict[str, float] = {}
    # Whether a script's own samples were compared with and without each file.
    checked_on_script: bool = False
    outputs: Agreement = Agreement.IDENTICAL
    # The time of the steps with it over that without. With no file, all ratios are 1.
    ratio: float = 1.0
    low: float | None = 1.0
    high: float | None = 1.0
    # The same for the whole loader.
    end_to_end: JudgedRatio = msgspec.field(default_factory=lambda: JudgedRatio(1.0, 1.0, 1.0, Verdict.SAME))
    loader: LoaderGain | None = None
    rewrites: list[Kept] = []
    difference: PixelDifference | None = None
    # The whole module, and where --output has written it.
    code: str | None = None
    file: str | None = None
    # The two lines that adopt it, and where the second goes.
    edit: str | None = None
    edit_place: str | None = None


class Tuning(msgspec.Struct):
    """All that one run of `tune` found."""

    tuned: list[Tuned]
    tolerance: Tolerance
    source: str
    environment: Environment
    loaders: list[ScriptLoaders] = []
    warnings: list[Notice] = []
