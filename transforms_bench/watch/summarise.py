"""From a watched result to its summary.

A loader's steps are rows as in any run, so they get the same figures. The training's wait is that of the slowest rank,
since the others wait for it.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator

import msgspec

from ..bench.stages import add_slow_lines, leaf_times, package_shares, slow_line_remarks, summarise_variant
from ..bench.statistics import read_series
from ..results.schema import Benchmark, Record, Watched
from ..results.summary import Notice, NoticeKind, Stages, StepFigures, VariantSummary
from ..runtime.model.names import WatchEnding
from ..runtime.model.records import WatchedLoader, WatchedProcess
from .findings import list_findings
from .summary import (
    LEAST_WAIT_SHARE,
    SHORT_OF_PROCESSORS,
    Bottleneck,
    Costliest,
    Evidence,
    OutsideShare,
    TrainingSummary,
    WatchedLoaderSummary,
    WatchedSummary,
    WatchSummary,
    leading_loader,
    share,
    warm_up_ns,
)

# With fewer, the start of the workers is much of the wait.
LEAST_BATCHES = 20
# A loader that is waited for less is not to blame for what else its loop waits for.
_LEAST_OWN_SHARE = 0.02
_FEW_FOR_AN_EPOCH = 4


def summarise_watch(record: Record) -> WatchSummary:
    watched = record.watched
    assert watched
    benchmarks = {benchmark.task: benchmark for benchmark in record.benchmarks}
    loaders = [
        _summarise_loader(loader, process, benchmarks.get(loader.task or ""))
        for process in watched.processes
        for loader in process.loaders
    ]
    training = summarise_training(watched)
    if training:
        _name_by_use(loaders)
    slowest = training or leading_loader(loaders, None)
    has_ranks = len({process.rank for process in watched.processes}) > 1
    wait_share = training.wait_share if training and training.is_feed_seen else None
    apply = record.study.what.apply
    summary = WatchedSummary(
        wait_share=wait_share,
        most_gain=1 / (1 - wait_share) if wait_share is not None and wait_share < 1 else None,
        findings=[finding for loader in loaders for finding in loader.findings],
        training=training,
        exit_status=watched.exit_status,
        ending=watched.ending,
        spared_file=watched.spared_file,
        faults=list(dict.fromkeys(fault for process in watched.processes for fault in process.faults)),
        slowest_rank=slowest.rank if slowest and has_ranks else None,
        loaders=loaders,
        apply=apply,
    )
    return WatchSummary(
        summary,
        record.environment,
        [*_notices(watched, summary), *(_notices_on_applying(watched, apply) if apply else [])],
        record.command,
        record.created,
    )


def _name_by_use(loaders: list[WatchedLoaderSummary]) -> None:
    alike: dict[tuple[int, str], list[WatchedLoaderSummary]] = {}
    for loader in loaders:
        alike.setdefault((loader.rank, "training" if loader.trains else "validation"), []).append(loader)
    for (_, use), some in alike.items():
        for number, loader in enumerate(some, 1):
            loader.use = f"{use} {number}" if some[1:] else use


def _summarise_loader(
    loader: WatchedLoader, process: WatchedProcess, benchmark: Benchmark | None
) -> WatchedLoaderSummary:
    tally = loader.tally
    evidence = Evidence(loader, process)
    loop_ns = tally.wait_ns + tally.body_ns
    variant = _variant_of(benchmark)
    if variant and variant.stages:
        add_slow_lines(variant, slow_line_remarks([loader.lines], variant.stages))
    bottleneck = _bottleneck(evidence)
    return WatchedLoaderSummary(
        name=loader.name,
        use=loader.name,
        rank=process.rank,
        trains=loader.trains,
        applied=loader.applied_share > 0,
        loader_class=loader.facts.loader_class,
        line=loader.line,
        made_line=loader.facts.made_line,
        epochs=tally.epochs,
        batches=tally.batches,
        samples=tally.samples,
        batch_size=loader.facts.batch_size,
        workers=loader.facts.workers,
        is_stream=loader.facts.is_stream,
        seconds=loop_ns / 1e9,
        samples_per_second=1e9 * tally.samples / max(loop_ns, 1),
        wait_share=share(evidence.felt_wait_ns, loop_ns),
        warm_up_seconds=evidence.warm_up_ns / 1e9,
        warm_wait_share=evidence.joint_wait_share,
        others_wait_share=share(tally.stall_ns - tally.wait_ns, loop_ns),
        inner_wait_share=share(tally.inner_wait_ns, loop_ns),
        timed_share=evidence.timed_share,
        sampler_share=share(min(tally.sampler_ns, tally.wait_ns), loop_ns),
        start_share=share(tally.start_ns, loop_ns),
        overlaps_with=process.training.overlaps_with if process.training else None,
        most_gain=evidence.loop_ns / evidence.body_ns if evidence.body_ns > 0 else None,
        bottleneck=bottleneck,
        workers_needed=_workers_needed(evidence, bottleneck),
        processors=process.processors,
        queued_share=evidence.queued_share,
        other_batches=loader.other_epochs.batches,
        other_wait_seconds=loader.other_epochs.wait_ns / 1e9,
        timed_samples=sum(row.samples for row in benchmark.rows) if benchmark else 0,
        timed_batches=len(loader.sampled),
        sample_bytes=sum(batch.bytes for batch in loader.sampled) / max(sum(one.samples for one in loader.sampled), 1),
        stages=variant.stages if variant else None,
        steps=variant.steps if variant else [],
        total=variant.total if variant else None,
        costliest=_costliest(variant.stages, variant.steps) if variant and variant.stages else None,
        slow_lines=variant.slow_lines if variant else {},
        line_shares=variant.line_shares if variant else {},
        packages=package_shares(loader.records),
        findings=list_findings(evidence),
    )


def _variant_of(benchmark: Benchmark | None) -> VariantSummary | None:
    if benchmark is None:
        return None
    return next((summarise_variant(series, "a", benchmark) for series in read_series(benchmark)), None)


def _bottleneck(evidence: Evidence) -> Bottleneck:
    tally = evidence.loader.tally
    # Workers that keep up still take a moment to start, and to hand each batch over. No tuning ends that.
    workers_keep_up = 0 < tally.work_ns <= evidence.loader.facts.workers * evidence.body_ns
    least_share = 2 * LEAST_WAIT_SHARE if workers_keep_up else LEAST_WAIT_SHARE
    if evidence.joint_wait_share < least_share or evidence.wait_share < _LEAST_OWN_SHARE:
        return Bottleneck.NOTHING
    if tally.sampler_ns + tally.start_ns > tally.wait_ns / 2:
        return Bottleneck.SAMPLER if tally.sampler_ns > tally.start_ns else Bottleneck.START
    # Where an epoch is a batch or two, that says nothing.
    if tally.first_work_ns > tally.wait_ns / 2 and tally.batches > _FEW_FOR_AN_EPOCH * tally.epochs:
        return Bottleneck.FIRST_BATCH
    # The work is unknown where the loader's own iterator does not use torch's.
    return Bottleneck.SAMPLES if evidence.work_limits_the_loop or not tally.work_ns else Bottleneck.HANDOVER


def _workers_needed(evidence: Evidence, bottleneck: Bottleneck) -> int | None:
    """So many that together they make a batch in the time of one body, if each has a processor."""
    tally = evidence.loader.tally
    workers = evidence.loader.facts.workers
    if not tally.work_ns or evidence.body_ns <= 0:
        return workers if bottleneck == Bottleneck.NOTHING else None
    needed = max(math.ceil(tally.work_ns * (1 - evidence.queued_share) / evidence.body_ns), 1)
    if bottleneck == Bottleneck.NOTHING:
        return min(needed, workers)
    if bottleneck != Bottleneck.SAMPLES:
        return None
    if evidence.has_idle_workers:
        return workers
    if needed > workers or evidence.queued_share >= SHORT_OF_PROCESSORS:
        return max(needed, workers)
    return None


def _costliest(stages: Stages, steps: list[StepFigures]) -> Costliest:
    candidates = [
        Costliest(name, False, share(time_us, stages.whole))
        for name, time_us in msgspec.structs.asdict(stages).items()
        if name != "transform"
    ]
    candidates += [Costliest(name, True, share(time_us, stages.whole)) for name, time_us in leaf_times(steps).items()]
    return max(candidates, key=lambda candidate: candidate.share)


def _notices(watched: Watched, summary: WatchedSummary) -> Iterator[Notice]:
    processes = watched.processes
    # Without any figure, the answer itself gives the faults.
    if summary.training or summary.loaders:
        yield from map(NoticeKind.HOOK_FAULT.notice, summary.faults)
    yield from map(NoticeKind.CUT_FILE.notice, watched.cut_files)
    # Where we ended the run, a process that was not the first to stop has lost nothing that counts.
    was_killed = watched.ending == WatchEnding.EXITED and not all(process.has_ended for process in processes)
    if watched.ending == WatchEnding.RUNNING or was_killed:
        yield NoticeKind.END_UNSEEN.notice()
    if any(process.training and process.training.has_only_loaders for process in processes):
        yield NoticeKind.ONLY_LOADERS.notice()
    seen = {process.rank for process in processes}
    ranks = max((process.ranks for process in processes), default=0)
    if len(seen) < ranks or watched.lost_parts:
        yield NoticeKind.MISSING_RANKS.notice(len(seen), max(ranks, len(seen) + watched.lost_parts))
    if unwatched := sum(process.unwatched_loaders for process in processes):
        yield NoticeKind.UNWATCHED.notice(unwatched)
    if summary.training and summary.training.batches < LEAST_BATCHES and (summary.wait_share or 0) >= LEAST_WAIT_SHARE:
        yield NoticeKind.FEW_BATCHES.notice(summary.training.batches, LEAST_BATCHES)


def _notices_on_applying(watched: Watched, file: str) -> Iterator[Notice]:
    loaders = [loader for process in watched.processes for loader in process.loaders]
    training = [loader for loader in loaders if loader.trains] or loaders
    for name, applied_share in {loader.name: loader.applied_share for loader in training}.items():
        if applied_share < 1:
            yield NoticeKind.NOT_APPLIED.notice(file, "some epochs of " if applied_share else "", name)


# --- The figures of the whole training, from those of its processes.
#
# A command may train several times, so each rank's processes are added up. Ranks of one process group wait for each
# other, and their wait is the longest of each step. Other ranks do not, and the one that waits most stands for all.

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
