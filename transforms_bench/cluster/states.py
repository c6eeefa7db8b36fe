"""Each shard's state, from its result, the queue and its log.

A finished result counts first, since Slurm soon forgets a job. Otherwise the queue says whether it is still to come,
and the log why it failed.
"""

import os
from collections import Counter
from pathlib import Path

import msgspec

from ..results.schema import Record
from ..results.store import read_record
from ..runtime.model.files import stamp
from ..runtime.model.names import InputError, Word
from .folder import INTERRUPTED_STATUS, Folder, ShardJob
from .slurm import ask_queue

# Slurm's own states. Any other counts as pending.
_RUNNING = ("RUNNING", "COMPLETING", "SUSPENDED", "STAGE_OUT", "SIGNALING")
_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)

_LOG_TAIL_BYTES = 2**16
_LONGEST_ERROR = 200

# Each job's state and reason, by its cluster and id.
_Queue = dict[tuple[str, str], tuple[str, str]]


class ShardState(Word):
    """How far a shard is."""

    DONE = "done"
    RUNNING = "running"
    PENDING = "pending"
    FAILED = "failed"
    # Slurm does not answer.
    UNKNOWN = "unknown"


class Shard(msgspec.Struct):
    """One shard, as a row of `status`."""

    index: int
    state: ShardState
    detail: str
    finished: bool
    job: str = ""
    log: str = ""

    @property
    def needs_a_job(self) -> bool:
        """A shard in which a variant raised is finished: another job would not mend it."""
        return self.state == ShardState.FAILED and not self.finished


class _Saved(msgspec.Struct):
    """What a shard's result file says of its progress."""

    finished: bool = False
    samples: str = ""
    problem: str = ""


def tally(shards: list[Shard]) -> str:
    counts = Counter(shard.state for shard in shards)
    return ", ".join(f"{counts[state]} {state}" for state in ShardState if counts[state])


class StateReader:
    """Reads the state of every shard in a folder, as often as it is asked."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # Results are read again only when they change, since the disk may be slow.
        self._saved: dict[int, tuple[tuple[int, ...], _Saved]] = {}

    def read(self, ask_slurm: bool = True) -> list[Shard]:
        submission = self._folder.read()
        unfinished = [job for index, job in submission.jobs.items() if not self._result(index).finished]
        queued = [job for job in unfinished if job.executor == "slurm"]
        # Results are looked at again after the queue, or a job that ends in between would seem to have failed.
        queue = ask_queue(queued) if ask_slurm else _all_unknown(queued)
        return [self._shard(index, submission.jobs.get(index), queue) for index in range(submission.shards)]

    def _shard(self, index: int, job: ShardJob | None, queue: _Queue) -> Shard:
        saved = self._result(index)
        if saved.finished and saved.problem:
            state = ShardState.FAILED
            detail = saved.problem
        elif saved.finished:
            state = ShardState.DONE
            detail = saved.samples
        elif job is None:
            state = ShardState.FAILED
            detail = "it was never submitted"
        else:
            state, cause = self._job_state(job, queue)
            detail = "; ".join(filter(None, [cause, saved.problem, saved.samples]))
        return Shard(
            index=index,
            state=state,
            detail=detail,
            finished=saved.finished,
            job=job.id if job else "",
            log=str(self._log_of(job)) if job else "",
        )

    def _job_state(self, job: ShardJob, queue: _Queue) -> tuple[ShardState, str]:
        if job.executor == "local":
            return _local_state(job, self._log_of(job))
        state, reason = queue.get((job.cluster, job.id), ("", ""))
        return _slurm_state(state, reason, self._log_of(job))

    def _log_of(self, job: ShardJob) -> Path:
        return self._folder.given / self._folder.logs.name / job.log

    def _result(self, index: int) -> _Saved:
        path = self._folder.shard_result(index)
        seen = stamp(path)
        if index not in self._saved or self._saved[index][0] != seen:
            saved = _read_result(path) if seen else _Saved()
            self._saved[index] = (seen, saved)
        return self._saved[index][1]


def _all_unknown(jobs: list[ShardJob]) -> _Queue:
    return {(job.cluster, job.id): ("UNKNOWN", "") for job in jobs}


def _read_result(path: Path) -> _Saved:
    try:
        record = read_record(path)
    except InputError:
        return _Saved(problem=f"{path} is damaged: delete it")
    done = sum(len(one.rows) for one in record.benchmarks)
    planned = sum(one.planned for one in record.benchmarks)
    return _Saved(
        finished=record.is_finished(), samples=f"{done:,} of {planned:,} samples", problem=_first_failure(record)
    )


def _first_failure(record: Record) -> str:
    for benchmark in record.benchmarks:
        for failure in benchmark.reported_failures():
            first_line = failure.message.partition("\n")[0]
            return f"'{benchmark.variants[failure.variant].id}' failed: {first_line}"
    return ""


def _slurm_state(state: str, reason: str, log: Path) -> tuple[ShardState, str]:
    if state == "UNKNOWN":
        return ShardState.UNKNOWN, ""
    if state in _RUNNING:
        return ShardState.RUNNING, ""
    if state and state not in _ENDED:
        detail = "" if reason == "None" else reason
        return ShardState.PENDING, detail
    if state in ("", "FAILED", "COMPLETED"):
        return ShardState.FAILED, _last_error(log) or "it left the queue unfinished"
    return ShardState.FAILED, state.lower().replace("_", " ")


def _local_state(job: ShardJob, log: Path) -> tuple[ShardState, str]:
    if job.exit_status is None and job.process:
        if job.process.is_alive():
            state = ShardState.RUNNING if log.exists() else ShardState.PENDING
            return state, ""
        if not job.process.is_here():
            return ShardState.FAILED, f"it was interrupted, unless it still runs on {job.process.host}"
    if job.exit_status in (None, INTERRUPTED_STATUS):
        ending = "it was interrupted"
    else:
        ending = f"it ended with status {job.exit_status}"
    return ShardState.FAILED, _last_error(log) or ending


def _last_error(log: Path) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    # Our own errors, Slurm's notices, then anything else; srun's last word only says that the task failed.
    for sign in ("error: ", "slurmstepd: error: "):
        if found := [line for line in lines if line.startswith(sign)]:
            return found[-1].partition("error: ")[2].strip("* ")[:_LONGEST_ERROR]
    errors = [line for line in lines if "error" in line.lower() and not line.startswith("srun")]
    return errors[-1].strip()[:_LONGEST_ERROR] if errors else ""
