"""A submission's folder: where each thing lies, and which job was last given each shard.

submission.json is the only record of the jobs. It is replaced whole, since jobs and `status` read it while `submit`
writes.
"""

import shlex
import socket
import sys
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from ..runtime.model.files import atomic_write
from ..runtime.model.names import InputError, reason

REMEDY = "Choose another --folder, or free some space."
# Of a shard that saved its result and stopped.
INTERRUPTED_STATUS = 130
# A process's start is reckoned from the boot time, which moves a little when the clock is set.
_START_TOLERANCE_S = 2


class LocalProcess(msgspec.Struct):
    """A process by its host, id and start, since an id is given out again and means nothing on another host."""

    host: str
    id: int
    started: float

    @classmethod
    def of(cls, process_id: int) -> "LocalProcess":
        return cls(socket.gethostname(), process_id, psutil.Process(process_id).create_time())

    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_alive(self) -> bool:
        try:
            found = psutil.Process(self.id)
            same = self.is_here() and abs(found.create_time() - self.started) < _START_TOLERANCE_S
            return same and found.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class ShardJob(msgspec.Struct):
    """The job that was last given a shard."""

    executor: str
    # Slurm's job id; or for a local run, the submitting process's id.
    id: str
    # A name in the folder's logs.
    log: str
    # Of a local run that has ended.
    exit_status: int | None = None
    # Where Slurm's `clusters` option sent it.
    cluster: str = ""
    # The process that runs a local shard, or that will start it.
    process: LocalProcess | None = None


class Submission(msgspec.Struct):
    """What submission.json holds: the study's identity, and each shard's job."""

    shards: int
    # What must stay the same for the shards to fit together, by name.
    identity: dict[str, str]
    jobs: dict[int, ShardJob] = {}
    version: Literal[1] = 1


class Folder:
    """The paths in a submission's folder, and the commands that work on it."""

    def __init__(self, path: Path) -> None:
        self.given = path
        self.path = path.absolute()
        self.study = self.path / "frozen-study.toml"
        self.samples = self.path / "frozen.samples"
        self.code = self.path / "frozen-code"
        self.logs = self.path / "logs"
        self.result = path / "result.json"
        self.record = self.path / "submission.json"

    def shard_result(self, index: int) -> Path:
        return self.path / "shards" / f"shard-{index:04}.json"

    def shard_command(self, index: int, count: int) -> list[str]:
        program = [sys.executable, "-m", "transforms_bench"]
        options = ["--shard", f"{index}/{count}", "--output", str(self.shard_result(index)), "--resume"]
        return [*program, str(self.study), *options]

    def status_command(self) -> str:
        return shlex.join(["transforms-bench", "status", str(self.given)])

    def resubmit_command(self) -> str:
        return shlex.join(["transforms-bench", "submit", str(self.given / self.study.name)])

    def merge_command(self) -> str:
        return shlex.join(["transforms-bench", "merge", str(self.given), "--output", str(self.result)])

    def read(self) -> Submission:
        try:
            return msgspec.json.decode(self.record.read_bytes(), type=Submission)
        except (OSError, msgspec.DecodeError) as error:
            problem = f"{self.given} holds no readable {self.record.name} ({reason(error)})"
            raise InputError(f"{problem}. Name the --folder of a submission.") from None

    def write(self, submission: Submission) -> None:
        with atomic_write(self.record, REMEDY) as file:
            file.write(msgspec.json.encode(submission))
