"""A submission's folder: where each thing lies, and which job was last given each shard."""

import shlex
import sys
from pathlib import Path
from typing import Literal

import msgspec

from ...model.errors import InputError, reason
from ...model.files import atomic_write

REMEDY = "Choose another --folder, or free some space."


class ShardJob(msgspec.Struct):
    executor: str
    # Slurm's job id; or for a local run, the submitting process's id.
    id: str
    # A name in the folder's logs.
    log: str
    # Of a local run that has ended.
    exit_status: int | None = None


class Submission(msgspec.Struct):
    shards: int
    # What must stay the same for the shards to fit together, by name.
    identity: dict[str, str]
    jobs: dict[int, ShardJob] = {}
    version: Literal[1] = 1


class Folder:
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
        output = ["--output", str(self.shard_result(index)), "--resume"]
        return [sys.executable, "-m", "transforms_bench", str(self.study), "--shard", f"{index}/{count}", *output]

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
