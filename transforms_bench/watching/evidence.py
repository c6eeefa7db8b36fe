"""What is known of one watched loader, in the terms that the answer and the findings need."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from ..analysis.slow_lines import is_users_line
from ..model.watching import SampledBatch, WatchedLoader, WatchedProcess
from .summary import LoaderFinding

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
    def work_limits_the_loop(self) -> bool:
        """Whether those who make the batches are busy for much of the time that the loop waits."""
        tally = self.loader.tally
        return tally.work_ns / max(self.loader.facts.workers, 1) >= tally.wait_ns / 2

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
