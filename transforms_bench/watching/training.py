"""The figures of the whole training, from those of its processes.

A command may train several times, so each rank's processes are added up. Ranks of one process group wait for each
other, and their wait is the longest of each step. Other ranks do not, and the one that waits most stands for all.
"""

import collections

from ..model.watching import WatchedProcess
from ..results.schema import Watched
from .evidence import share, warm_up_ns
from .summary import OutsideShare, TrainingSummary

# Where no DataLoader trains, a smaller wait may be a progress bar's, while the batches come in a way that is not seen.
LEAST_SEEN_SHARE = 0.01
_LEAST_COARSE_SHARE = 0.05
# Where the loaders gave fewer of the training's batches, its samples are not known.
_LEAST_COUNTED_SHARE = 0.9
# A loader that gave so many batches for each step is not ahead: the script has put them together.
_LEAST_REGROUPED = 1.5


def summarise_training(watched: Watched) -> TrainingSummary | None:
    by_rank: dict[int, list[WatchedProcess]] = collections.defaultdict(list)
    for process in watched.processes:
        if process.training and process.training.time_ns > 0:
            by_rank[process.rank].append(process)
    if not by_rank:
        return None
    ranks = [_of_rank(processes) for processes in by_rank.values()]
    slowest = max(ranks, key=lambda rank: rank.own_wait_share)
    slowest.ranks = len(ranks)
    rates = [rank.samples_per_second for rank in ranks if rank.samples_per_second]
    slowest.samples_per_second = sum(rates) if len(rates) == len(ranks) else None
    if watched.joint_wait_ns is not None:
        slowest.wait_seconds = max(min(watched.joint_wait_ns / 1e9, slowest.seconds), slowest.wait_seconds)
        slowest.ranks_wait_for_each_other = True
    return slowest


def _of_rank(processes: list[WatchedProcess]) -> TrainingSummary:
    trainings = [process.training for process in processes if process.training]
    time_ns = sum(training.time_ns for training in trainings)
    wait_ns = min(sum(training.wait_ns for training in trainings), time_ns)
    outside_ns: collections.Counter[tuple[str, str]] = collections.Counter()
    for training in trainings:
        outside_ns.update({(wait.function, wait.line): wait.wait_ns for wait in training.outside})
    samples = [_samples(process) for process in processes]
    warming_ns = sum(warm_up_ns(one.first_bodies_ns, one.time_ns - one.wait_ns, one.batches) for one in trainings)
    has_loader = any(loader.trains for process in processes for loader in process.loaders)
    return TrainingSummary(
        rank=processes[0].rank,
        seconds=time_ns / 1e9,
        wait_seconds=wait_ns / 1e9,
        own_wait_share=share(wait_ns, time_ns),
        warm_up_seconds=warming_ns / 1e9,
        validation_seconds=sum(training.validation_ns for training in trainings) / 1e9,
        batches=sum(training.batches for training in trainings),
        samples_per_second=1e9 * sum(samples) / time_ns if all(samples) else None,
        is_feed_seen=has_loader or share(wait_ns, time_ns - warming_ns) >= LEAST_SEEN_SHARE,
        is_lower_bound=share(sum(training.coarse_ns for training in trainings), time_ns) >= _LEAST_COARSE_SHARE,
        outside=[OutsideShare(*place, share(part_ns, time_ns)) for place, part_ns in outside_ns.most_common()],
        device=trainings[0].device,
        overlaps_with=trainings[0].overlaps_with,
    )


def _samples(process: WatchedProcess) -> float:
    """0 where they are not known. A loader may be ahead of the training, or lie inside another."""
    assert process.training
    batches = process.training.batches
    tallies = [loader.tally for loader in process.loaders if loader.trains and loader.tally.batches]
    tallies = [tally for tally in tallies if tally.inner_wait_ns] or tallies
    if sum(tally.batches for tally in tallies) < _LEAST_COUNTED_SHARE * batches:
        return 0
    samples = 0.0
    for tally in tallies:
        is_ahead = batches < tally.batches < _LEAST_REGROUPED * batches
        samples += tally.samples * (batches / tally.batches if is_ahead else 1)
    return samples
