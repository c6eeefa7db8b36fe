"""The summary of a watched run. `--format json` prints it as it is."""

import msgspec

from ..analysis.summary import Figures, Stages, StepFigures
from ..analysis.wording import Notice
from ..model.enums import WatchEnding, Word
from ..results.schema import Environment

# Below this share, a loop counts as not waiting.
LEAST_WAIT_SHARE = 0.05


class LoaderFinding(msgspec.Struct):
    """A fault of a loader, with its evidence."""

    # A LoaderFault, or the FindingKind of a wrong sample.
    kind: str
    # It ends with the user's line, where there is one.
    text: str
    remedy: str
    line: str | None = None
    # Of a finding of waste: how many times as fast its remedy could make the loader's loop, at most.
    most_gain: float | None = None


class Bottleneck(Word):
    """What a loop mostly waits for."""

    NOTHING = "nothing"
    SAMPLES = "samples"
    SAMPLER = "sampler"
    START = "start"
    FIRST_BATCH = "first-batch"
    # Batches that are ready take time to reach the loop.
    HANDOVER = "handover"


class Costliest(msgspec.Struct):
    """The step or stage that takes most of a sample's time."""

    name: str
    is_step: bool
    share: float


class WatchedLoaderSummary(msgspec.Struct, kw_only=True):
    """One loader of one rank. Where it trains, the figures are those of the epochs that trained."""

    # Its Dataset's class, and what a report calls it, such as "training" or "validation 2".
    name: str
    use: str
    rank: int
    trains: bool
    # Whether the file of --apply was applied to it.
    applied: bool
    loader_class: str
    # Where it was iterated, and where it was made.
    line: str
    made_line: str
    epochs: int
    batches: int
    samples: int
    batch_size: int | None
    workers: int
    is_stream: bool
    # Of the loop: its waiting and its body together.
    seconds: float
    samples_per_second: float
    wait_share: float
    # Part of the body: waiting for anything else that feeds its steps. Part of the wait: for a loader inside this one.
    others_wait_share: float
    inner_wait_share: float
    # What the first steps took beyond the later ones, as when a model compiles, and the two waits without that.
    warm_up_seconds: float
    warm_wait_share: float
    # Parts of wait_share.
    sampler_share: float
    start_share: float
    # As for the training.
    overlaps_with: str | None
    # How many times as fast the loop would be if it never waited. None where it did nothing else.
    most_gain: float | None
    bottleneck: Bottleneck
    # None where no number of workers ends the wait.
    workers_needed: int | None
    processors: float
    # Of the time in which its batches are made, how much is spent in the queue for a processor.
    queued_share: float
    # Those of its epochs that did not train.
    other_batches: int
    other_wait_seconds: float
    # On how many samples the following were timed. Without any, they are None or empty.
    timed_samples: int
    timed_batches: int
    sample_bytes: float
    stages: Stages | None
    steps: list[StepFigures]
    total: Figures | None
    costliest: Costliest | None
    # As for a variant of a run.
    slow_lines: dict[str, list[str]]
    line_shares: dict[str, float]
    packages: dict[str, float]
    # How much of all work on its samples those figures account for.
    timed_share: float
    findings: list[LoaderFinding]

    @property
    def wait_seconds(self) -> float:
        """Without what counts for a loader inside it."""
        return (self.wait_share - self.inner_wait_share) * self.seconds


class OutsideShare(msgspec.Struct):
    """A place outside any DataLoader at which training waits for batches, with its share of the training's time."""

    function: str
    line: str
    share: float


class TrainingSummary(msgspec.Struct, kw_only=True):
    """From asking for the first batch to the last step, without validation. Of ranks, the one that waits most."""

    rank: int
    ranks: int = 1
    ranks_wait_for_each_other: bool = False
    seconds: float
    # Where ranks wait for each other, the first counts the longest wait of each step.
    wait_seconds: float
    own_wait_share: float
    # Part of `seconds`: what the first steps took beyond the later ones, as when a model compiles.
    warm_up_seconds: float
    validation_seconds: float
    batches: int
    # Of all ranks together. None unless DataLoaders gave the batches.
    samples_per_second: float | None
    # Without that, the batches may come in a way that cannot be told from the step, and the wait is not known.
    is_feed_seen: bool
    # Some of the wait could not be sampled.
    is_lower_bound: bool
    # The largest first.
    outside: list[OutsideShare]
    device: str | None
    # What worked on, untimed, while the thread waited: a kind of device, or "thread". The wait is then an upper bound.
    overlaps_with: str | None

    @property
    def wait_share(self) -> float:
        return self.wait_seconds / self.seconds

    @property
    def warm_wait_share(self) -> float:
        return self.wait_seconds / max(self.seconds - self.warm_up_seconds, self.wait_seconds, 1e-9)


class WatchedSummary(msgspec.Struct, kw_only=True):
    """The whole training, and all loaders of all ranks."""

    # The share of the training that would go if its batches took no time to make. None where that is not known.
    wait_share: float | None
    most_gain: float | None
    findings: list[LoaderFinding]
    # None where no step was seen.
    training: TrainingSummary | None
    exit_status: int | None
    ending: WatchEnding
    # The old file before which the run was ended.
    spared_file: str | None
    # Why watching was turned off, in any process.
    faults: list[str]
    # Of several, the rank that waits most.
    slowest_rank: int | None
    loaders: list[WatchedLoaderSummary]
    # The file of --apply.
    apply: str | None = None


class WatchSummary(msgspec.Struct):
    """All that a report says of a watched run."""

    watched: WatchedSummary
    environment: Environment
    warnings: list[Notice]
    command: str
    created: str


def leading_loader(loaders: list[WatchedLoaderSummary], rank: int | None) -> WatchedLoaderSummary | None:
    """The training loader that is waited for longest, or else any loader. Of that rank, if one is given."""
    of_rank = [loader for loader in loaders if rank in (None, loader.rank)]
    candidates = [loader for loader in of_rank if loader.trains] or of_rank
    return max(candidates, key=lambda loader: loader.wait_seconds, default=None)
