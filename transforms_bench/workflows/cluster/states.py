"""Each shard's state, from the queue, its result and its log."""

import os
from collections import Counter
from pathlib import Path

import msgspec

from ...model.enums import Word
from ...model.errors import InputError
from ...model.files import stamp
from ...results.store import read_record
from . import slurm
from .folder import Folder, ShardJob

_ENDED: tuple[str, ...] = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL")
_ENDED += ("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")


class State(Word):
    DONE = "done"
    RUNNING = "running"
    PENDING = "pending"
    FAILED = "failed"
    # Slurm does not answer.
    UNKNOWN = "unknown"


class Shard(msgspec.Struct):
    index: int
    state: State
    detail: str
    finished: bool
    job: str = ""
    log: str = ""

    @property
    def needs_a_job(self) -> bool:
        """A shard in which a variant raised is finished: another job would not mend it."""
        return self.state == State.FAILED and not self.finished


class _Saved(msgspec.Struct):
    finished: bool = False
    samples: str = ""
    problem: str = ""


def tally(shards: list[Shard]) -> str:
    counts = Counter(shard.state for shard in shards)
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


class StateReader:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # Results are read again only when they change, since the disk may be slow.
        self._saved: dict[int, tuple[tuple[int, ...], _Saved]] = {}

    def read(self, ask_slurm: bool = True) -> list[Shard]:
        submission = self._folder.read()
        unfinished = [job for index, job in submission.jobs.items() if not self._result(index).finished]
        queued = [job for job in unfinished if job.executor == "slurm"]
        # Results are looked at again after the queue, or a job that ends in between would seem to have failed.
        queue = slurm.queue(queued) if ask_slurm else {(job.cluster, job.id): ("UNKNOWN", "") for job in queued}
        return [self._shard(index, submission.jobs.get(index), queue) for index in range(submission.shards)]

    def _shard(self, index: int, job: ShardJob | None, queue: dict[tuple[str, str], tuple[str, str]]) -> Shard:
        saved = self._result(index)
        log = self._folder.given / self._folder.logs.name / job.log if job else None
        if saved.finished:
            state, detail = (State.FAILED, saved.problem) if saved.problem else (State.DONE, saved.samples)
        elif job is None or log is None:
            state = State.FAILED
            detail = "it was never submitted"
        else:
            queued = queue.get((job.cluster, job.id), ("", ""))
            state, cause = _local_state(job, log) if job.executor == "local" else _slurm_state(*queued, log)
            detail = "; ".join(filter(None, [cause, saved.problem, saved.samples]))
        return Shard(index, state, detail, saved.finished, job.id if job else "", str(log or ""))

    def _result(self, index: int) -> _Saved:
        path = self._folder.shard_result(index)
        seen = stamp(path)
        if index not in self._saved or self._saved[index][0] != seen:
            self._saved[index] = seen, _read_result(path) if seen else _Saved()
        return self._saved[index][1]


def _read_result(path: Path) -> _Saved:
    try:
        record = read_record(path)
    except InputError:
        return _Saved(problem=f"{path} is damaged: delete it")
    done = sum(len(one.rows) for one in record.benchmarks)
    planned = sum(one.planned for one in record.benchmarks)
    problems = [
        f"'{benchmark.variants[failure.variant].id}' failed: {failure.message.partition(chr(10))[0]}"
        for benchmark in record.benchmarks
        for failure in benchmark.reported_failures()
    ]
    return _Saved(record.is_finished(), f"{done:,} of {planned:,} samples", "; ".join(problems[:1]))


def _slurm_state(state: str, reason: str, log: Path) -> tuple[State, str]:
    if state == "UNKNOWN":
        return State.UNKNOWN, ""
    if state and state not in _ENDED:
        running = state in ("RUNNING", "COMPLETING", "SUSPENDED", "STAGE_OUT", "SIGNALING")
        return (State.RUNNING, "") if running else (State.PENDING, "" if reason == "None" else reason)
    if state in ("", "FAILED", "COMPLETED"):
        return State.FAILED, _last_error(log) or "it left the queue unfinished"
    return State.FAILED, state.lower().replace("_", " ")


def _local_state(job: ShardJob, log: Path) -> tuple[State, str]:
    if job.exit_status is None and job.process:
        if job.process.is_alive():
            return (State.RUNNING if log.exists() else State.PENDING), ""
        if not job.process.is_here():
            return State.FAILED, f"it was interrupted, unless it still runs on {job.process.host}"
    ending = "it was interrupted" if job.exit_status in (None, 130) else f"it ended with status {job.exit_status}"
    return State.FAILED, _last_error(log) or ending


def _last_error(log: Path) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 65536))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    # Our own errors, Slurm's notices, then anything else; srun's last word only says that the task failed.
    for sign in ("error: ", "slurmstepd: error: "):
        if found := [line for line in lines if line.startswith(sign)]:
            return found[-1].partition("error: ")[2].strip("* ")[:200]
    errors = [line for line in lines if "error" in line.lower() and not line.startswith("srun")]
    return errors[-1].strip()[:200] if errors else ""
