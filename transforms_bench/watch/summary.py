"""What `watch` reports, and the evidence that it rests on.

`--format json` prints a summary as it is. `Evidence` gives one loader's raw sums as the shares that the answer and the
findings need.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from ..bench.stages import is_users_line
from ..results.schema import Environment
from ..results.summary import Figures, Notice, Stages, StepFigures
from ..runtime.model.names import WatchEnding, Word
from ..runtime.model.records import SampledBatch, WatchedLoader, WatchedProcess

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


# --- What is known of one watched loader, in the terms that the answer and the findings need.

# A finding on speed needs a loader that is waited for so much, of its own loop and of all loops together.
_FINDING_SHARE_OF_LOOP = 0.1
_FINDING_SHARE_OF_RUN = 0.05
# One of the first steps is a warm-up if it takes so many times as long as the later ones.
_WARM_UP_FACTOR = 10
# What stacking arrays takes on a slow machine, and how many times as long is slow.
_COPY_NS_A_BYTE = 1
_COPY_NS_A_SAMPLE = 10_000
_COPY_NS_A_BATCH = 500_000
_SLOW_COLLATE_FACTOR = 4
# What the cause of a finding must have cost in all.
LEAST_COST_NS = 500_000_000
# Fewer batches that were timed in detail show no cause.
LEAST_SAMPLED_BATCHES = 3
# Workers that queue for so much of their time would do more on processors of their own.
SHORT_OF_PROCESSORS = 0.2


def share(part: float, whole: float) -> float:
    return min(max(part / whole, 0.0), 1.0) if whole > 0 else 0.0


def warm_up_ns(first_bodies_ns: list[int], body_ns: int, batches: int) -> int:
    """What the first steps took beyond the later ones, as when a model compiles."""
    first = first_bodies_ns[: batches // 2]
    usual_ns = (body_ns - sum(first)) // max(batches - len(first), 1)
    return sum(one_ns - usual_ns for one_ns in first if one_ns > _WARM_UP_FACTOR * usual_ns > 0)


@dataclass
class Evidence:
    """A loader in its process. Its shares leave the model's warm-up out, which says nothing of a long training."""

    loader: WatchedLoader
    process: WatchedProcess

    @property
    def warm_up_ns(self) -> int:
        tally = self.loader.tally
        return warm_up_ns(self.loader.first_bodies_ns, tally.body_ns, tally.batches)

    @property
    def loop_ns(self) -> int:
        return self.loader.tally.wait_ns + self.loader.tally.body_ns - self.warm_up_ns

    @property
    def body_ns(self) -> int:
        """What would be left of the loop if it waited for no data."""
        return max(self.loop_ns - self.loader.tally.stall_ns, 0)

    @property
    def felt_wait_ns(self) -> int:
        """The time in this loader's calls, as far as nothing worked on meanwhile."""
        return min(self.loader.tally.wait_ns, self.loader.tally.stall_ns)

    @property
    def wait_share(self) -> float:
        return share(self.felt_wait_ns, self.loop_ns)

    @property
    def joint_wait_share(self) -> float:
        """For all that feeds its loop."""
        return share(self.loop_ns - self.body_ns, self.loop_ns)

    @property
    def timed_share(self) -> float:
        """How much of the work on all batches the sampled ones account for. Rare slow samples are the rest."""
        batches = self.loader.sampled
        sampled_ns = sum(batch.fetch_ns + batch.collate_ns for batch in batches)
        sample_ns = sampled_ns / max(sum(batch.samples for batch in batches), 1)
        return share(sample_ns * self.loader.tally.samples, self.loader.tally.work_ns)

    @property
    def is_waited_for(self) -> bool:
        loaders = [Evidence(loader, self.process) for loader in self.process.loaders]
        run_ns = sum(one.felt_wait_ns + one.body_ns for one in loaders)
        of_run = share(self.felt_wait_ns, run_ns)
        return self.wait_share >= _FINDING_SHARE_OF_LOOP and of_run >= _FINDING_SHARE_OF_RUN

    @property
    def used_workers(self) -> float:
        """A batch is made by one worker, so an epoch of few batches leaves the others idle."""
        tally = self.loader.tally
        return min(self.loader.facts.workers, tally.batches / max(tally.epochs, 1))

    @property
    def has_idle_workers(self) -> bool:
        """Then more of them cannot help."""
        return self.used_workers < self.loader.facts.workers

    @property
    def work_limits_the_loop(self) -> bool:
        """Whether those who make the batches are busy for much of the time that the loop waits."""
        tally = self.loader.tally
        return tally.work_ns / max(self.used_workers, 1) >= tally.wait_ns / 2

    def share_of_work(self, part_ns: Callable[[SampledBatch], int]) -> float:
        """In the sampled batches."""
        batches = self.loader.sampled
        return share(sum(map(part_ns, batches)), sum(batch.fetch_ns + batch.collate_ns for batch in batches))

    @property
    def queued_share(self) -> float:
        return self.share_of_work(lambda batch: batch.queued_ns + batch.collate_queued_ns)

    @property
    def sending_share(self) -> float:
        """Of collating, and of the copy into shared memory that follows it."""
        batches = self.loader.sampled
        sending_ns = sum(batch.collate_ns + batch.send_ns for batch in batches)
        return share(sending_ns, sending_ns + sum(batch.fetch_ns for batch in batches))

    @property
    def collates_slowly(self) -> bool:
        """Far more slowly than a slow machine copies."""
        factors = [(batch.collate_ns - batch.collate_queued_ns) / _copying_ns(batch) for batch in self.loader.sampled]
        return len(factors) >= LEAST_SAMPLED_BATCHES and statistics.median(factors) >= _SLOW_COLLATE_FACTOR

    @property
    def own_line(self) -> str:
        """For a finding that has no nearer one."""
        return self.loader.facts.dataset_line or self.loader.facts.made_line

    def slowest_line(self, *stages: str) -> str:
        costs = {line: cost for stage in stages for line, cost in self.loader.lines.get(stage, {}).items()}
        return max((line for line in costs if is_users_line(line)), key=costs.__getitem__, default="")

    def batch_ms(self, time_ns: float) -> str:
        """Of a sum over all batches, the part of one."""
        return milliseconds(time_ns / max(self.loader.tally.batches, 1))


def _copying_ns(batch: SampledBatch) -> int:
    return _COPY_NS_A_BATCH + _COPY_NS_A_SAMPLE * batch.samples + _COPY_NS_A_BYTE * batch.bytes


def milliseconds(time_ns: float) -> str:
    value = time_ns / 1e6
    return f"{value:,.0f} ms" if value >= 10 else f"{value:.1f} ms"


def finding(kind: str, text: str, line: str, remedy: str, most_gain: float | None = None) -> LoaderFinding:
    return LoaderFinding(kind, f"{text} See {line}" if line else text, remedy, line or None, most_gain)
