"""The summary of a watched run. `--format json` prints it as it is."""

import msgspec

from ...model.enums import LoaderFault, WatchEnding, Word
from ...results.schema import Environment
from ..summary import Figures, Stages, StepFigures
from ..wording import Notice

# Below this share, a loop counts as not waiting.
LEAST_WAIT_SHARE = 0.05


class LoaderFinding(msgspec.Struct):
    """A fault of a loader, with its evidence."""

    kind: LoaderFault
    # It ends with the user's line, where there is one.
    text: str
    remedy: str
    line: str | None = None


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

    name: str
    rank: int
    trains: bool
    # Whether the file of --apply was applied to it.
    applied: bool
    loader_class: str
    line: str
    epochs: int
    batches: int
    samples: int
    batch_size: int | None
    workers: int
    # Of the loop: its waiting and its body together.
    seconds: float
    samples_per_second: float
    wait_share: float
    # Part of the body: waiting for other training loaders. Part of the wait: for a loader inside this one.
    others_wait_share: float
    inner_wait_share: float
    # What the first steps took beyond the later ones, as when a model compiles, and the two waits without that.
    warm_up_seconds: float
    warm_wait_share: float
    # Parts of wait_share.
    sampler_share: float
    start_share: float
    # What works on while the loop waits: a kind of device, or "thread". wait_share is then an upper bound.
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
    stages: Stages | None
    steps: list[StepFigures]
    total: Figures | None
    costliest: Costliest | None
    # How much of all work on its samples those figures account for.
    timed_share: float
    findings: list[LoaderFinding]

    @property
    def wait_seconds(self) -> float:
        """Without what counts for a loader inside it."""
        return (self.wait_share - self.inner_wait_share) * self.seconds


class WatchedSummary(msgspec.Struct):
    """All loaders of all ranks."""

    exit_status: int | None
    ending: WatchEnding
    # Of several, the rank that waits most. The others wait for it in their steps.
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


def leading_loader(loaders: list[WatchedLoaderSummary]) -> WatchedLoaderSummary | None:
    """The training loader that is waited for longest, or else any loader."""
    candidates = [loader for loader in loaders if loader.trains] or loaders
    return max(candidates, key=lambda loader: loader.wait_seconds, default=None)
