"""The folder into which the watched processes write, and the result that is made of it.

A script may list, make or empty any folder near it, so nothing of ours appears there until it has ended. Ours lies in
the user's cache, which a cluster's nodes share where they do not share temporary folders.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from .. import __version__
from ..data.storage import cache_folder
from ..options.parse import check_number
from ..options.schema import Study
from ..options.study import applied_file
from ..results.schema import Attempt, Benchmark, DataInfo, Plan, Record, Row, Watched, now_as_text
from ..results.store import Outcome, write_record
from ..runtime.model.files import refuse_existing
from ..runtime.model.messages import Progress, VariantInfo
from ..runtime.model.names import DataKind, DecidedBy, InputError, Kind, VariantId, WatchEnding, distinct_names, reason
from ..runtime.model.records import SampledBatch, WatchedLoader, WatchedProcess
from ..runtime.watch.folder import PART_SUFFIX, WAITS_SUFFIX, WatchSettings

_RESULT_NAME = "result.json"


class Gathering:
    """One watched run, from before its start until its result is saved."""

    def __init__(self, settings: WatchSettings, record: Record, output: Path | None, progress: Progress) -> None:
        self.settings = settings
        self.folder = Path(settings.folder)
        self.record = record
        self.watched = record.watched = Watched()
        self._output = output
        self._progress = progress

    def save_meanwhile(self) -> None:
        """For the case that this process is killed, which leaves the folder."""
        self._gather()
        if self.watched.processes:
            with contextlib.suppress(InputError):
                write_record(self.record, self.folder / _RESULT_NAME)

    def finish(self, ending: WatchEnding, exit_status: int) -> Outcome:
        self._gather()
        self.watched.ending = ending
        self.watched.exit_status = exit_status
        return Outcome(self.record, interrupted=False, saved_to=self._save() if self._output else None)

    def _save(self) -> Path | None:
        """The script, or another run, may have taken the output's name by now."""
        assert self._output
        for path in (self._output, self.folder.with_suffix(".json")):
            try:
                refuse_existing(path, self.record.study.saving.overwrite)
                write_record(self.record, path)
            except InputError as error:
                self._progress.say(f"error: {error}")
            else:
                return path
        return None

    def _gather(self) -> None:
        parts = {path: read_part(path) for path in sorted(self.folder.glob(f"*{PART_SUFFIX}"))}
        processes = [part for part in parts.values() if part]
        self.watched.lost_parts = len(parts) - len(processes)
        if not self.folder.is_dir() and not self.watched.processes:
            fault = f"watching was turned off by the loss of its folder, {self.folder}"
            processes = [WatchedProcess(faults=[fault], has_ended=True)]
        # The script may have emptied the folder. What was gathered before then stays.
        if processes:
            put_processes(self.record, processes)
            waits = [(part.rank, path.with_suffix(WAITS_SUFFIX)) for path, part in parts.items() if part]
            self.watched.joint_wait_ns = joint_wait_ns(waits)


@contextlib.contextmanager
def open_gathering(
    study: Study, batches: int | None, command: str, progress: Progress, default_output: str | None = None
) -> Iterator[Gathering]:
    if batches is not None:
        check_number("--batches", batches, least=1)
    if chosen := study.saving.output:
        refuse_existing(Path(chosen), study.saving.overwrite)
        _check_writable(Path(chosen))
    name = study.saving.output or default_output
    # A block of code may change the current folder.
    output = Path(name).absolute() if name else None
    record = Record(
        tool_version=__version__,
        created=now_as_text(),
        command=command,
        study=study,
        task_paths=[],
        environment={},
        benchmarks=[],
    )
    folder = _new_folder()
    try:
        settings = WatchSettings(folder, batches, applied_file(study.what), time.time_ns(), platform.node())
        yield Gathering(settings, record, output, progress)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _check_writable(output: Path) -> None:
    """Without making its folder, which the script may want to make itself."""
    nearest = next(path for path in (output, *output.absolute().parents) if os.path.exists(path))
    is_right_kind = nearest.is_file() if nearest == output else nearest.is_dir()
    if not is_right_kind or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {output}: {nearest} is read-only or no folder. Choose another --output.")


def _new_folder() -> str:
    parent = cache_folder(None) / "watch"
    with contextlib.suppress(OSError):
        parent.mkdir(parents=True, exist_ok=True)
    try:
        # A container may have no home that can be written.
        return tempfile.mkdtemp(prefix="watch-", dir=parent if os.access(parent, os.W_OK) else None)
    except OSError as error:
        raise InputError(
            f"cannot make a folder in {parent}: {reason(error)}. Set TRANSFORMS_BENCH_CACHE to another folder."
        ) from None


# --- From what the processes of a watched run have written to a result, in which the steps are rows as in any other.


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
