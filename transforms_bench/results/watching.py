"""From what the processes of a watched run have written to a result, in which the steps are rows as in any other."""

import itertools
from collections import Counter
from pathlib import Path

import msgspec

from ..model.enums import DataKind, DecidedBy, Kind
from ..model.ids import VariantId, distinct_names
from ..model.interfaces import VariantInfo
from ..model.watching import SampledBatch, WatchedLoader, WatchedProcess
from .schema import Attempt, Benchmark, DataInfo, Plan, Record, Row


def read_part(path: Path) -> WatchedProcess | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=WatchedProcess)
    except (OSError, ValueError):
        return None


def joint_wait_ns(files: list[tuple[int, Path]]) -> int | None:
    """From each process's rank and file of waits, the earliest first. None unless several ranks have one."""
    by_rank: dict[int, list[Path]] = {}
    for rank, path in files:
        if path.exists():
            by_rank.setdefault(rank, []).append(path)
    longest_ns: list[int] = []
    for paths in by_rank.values():
        waits_ns = [int(line) for path in paths for line in path.read_bytes().split()]
        longest_ns = list(map(max, itertools.zip_longest(longest_ns, waits_ns, fillvalue=0)))
    return sum(longest_ns) if len(by_rank) > 1 else None


def put_processes(record: Record, processes: list[WatchedProcess]) -> None:
    """In place of those that it had. The processes' timings move into the record's benchmarks."""
    assert record.watched
    processes.sort(key=lambda process: process.rank)
    record.watched.processes = processes
    record.environment = next((process.environment for process in processes if process.environment), {})
    _share_out_processors(processes)
    record.benchmarks = []
    for rank, of_rank in itertools.groupby(processes, key=lambda process: process.rank):
        # A command may train several times, in one process after the other.
        loaders = [loader for process in of_rank for loader in process.loaders]
        for loader, name in zip(loaders, distinct_names(one.facts.dataset_class for one in loaders), strict=True):
            loader.name = name
            _move_timings(loader, f"{name}, rank {rank}", record)
    record.task_paths = ["" for _ in record.benchmarks]


def _share_out_processors(processes: list[WatchedProcess]) -> None:
    """Not every launcher tells how many ranks a host has. One that binds each to processors has done the sharing."""
    sharing: dict[tuple[str | None, int], list[WatchedProcess]] = {}
    for process in processes:
        sharing.setdefault((process.environment.get("host"), process.processor_set), []).append(process)
    for group in sharing.values():
        ranks = len({process.rank for process in group})
        for process in group:
            process.processors /= ranks


def _move_timings(loader: WatchedLoader, task: str, record: Record) -> None:
    loader.sampled = _typical(loader.sampled)
    if batches := _with_commonest_steps(loader.sampled):
        loader.task = task
        record.benchmarks.append(_benchmark(loader, task, batches))
    for batch in loader.sampled:
        batch.steps = []
        batch.timings = []


def _typical(batches: list[SampledBatch]) -> list[SampledBatch]:
    """A worker's first batch is always sampled, so it would weigh too much."""
    return [batch for batch in batches if not batch.is_first] or batches


def _with_commonest_steps(batches: list[SampledBatch]) -> list[SampledBatch]:
    """A script may change its transforms between epochs."""
    timed = [batch for batch in batches if batch.timings]
    counts = Counter(repr(batch.steps) for batch in timed)
    commonest = max(counts, key=counts.__getitem__, default=None)
    return [batch for batch in timed if repr(batch.steps) == commonest]


def _benchmark(loader: WatchedLoader, task: str, batches: list[SampledBatch]) -> Benchmark:
    rows: list[Row] = []
    for batch in batches:
        collate_ns = round((batch.collate_ns + batch.send_ns) / max(batch.samples, 1))
        for timing in batch.timings:
            attempt = Attempt.of(0, timing, collate_ns, used=True)
            rows.append(Row(len(rows), len(rows), annotations=0, attempts=(attempt,), samples=timing.samples))
    return Benchmark(
        task=task,
        kind=Kind.CLASSIFICATION,
        digest="",
        dataset=DataInfo(DataKind.DATASET, loader.facts.dataset_class, sample_file="", fingerprint="", size=len(rows)),
        planned=len(rows),
        plan=Plan(DecidedBy.END_TO_END),
        finished=True,
        variants=[VariantInfo(VariantId(loader.name), labels={}, steps=batches[0].steps)],
        rows=rows,
    )
