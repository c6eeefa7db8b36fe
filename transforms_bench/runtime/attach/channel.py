"""What the engine and the hook tell each other, besides the messages of a worker."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass

from ...model.files import replacing

HOOK_VARIABLE = "TRANSFORMS_BENCH_HOOK"
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
# These lie in the engine's folder. Each process holds this socket from when it imports torch.
LIFELINE = "lifeline"
# The socket for processes that have stopped at a loader.
CALLS = "calls"
# A file that is there once the engine has all of those.
MEASURING = "measuring"
# Of the files that tell how a process ended.
ENDING_SUFFIX = ".ending"


@dataclass
class HookSettings:
    """They reach every process of the command through its environment."""

    folder: str
    engine_id: int
    # The file of --script, as its process finds it in sys.argv.
    script: str | None
    nth_loader: int | None
    time_limit: float
    # Where scripts are compared, so that a random split of the data is the same in each.
    seed: int | None
    # The file whose speed_up is called on the loader.
    apply: str | None = None
    # The process whose end is the command's, once it has started.
    main_id: int | None = None
    # In the workers that a stopped script spawns.
    is_stopped: bool = False

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_environment() -> HookSettings | None:
        text = os.environ.get(HOOK_VARIABLE)
        return HookSettings(**json.loads(text)) if text else None

    def pass_on(self) -> None:
        """To the processes that this one starts."""
        os.environ[HOOK_VARIABLE] = self.encode()


@dataclass
class ProcessExit:
    """How a process ended without having stopped at a loader."""

    # False where the command may go on without it.
    is_final: bool
    iterated: int = 0
    # An exception that the script did not catch.
    error: str | None = None
    # What it lacks in order to be measured.
    refusal: str | None = None
    began_to_train: bool = False
    # Its main thread ended before its other threads or processes.
    left_work_running: bool = False

    def write(self, folder: str) -> None:
        with replacing(os.path.join(folder, f"{os.getpid()}{ENDING_SUFFIX}")) as file:
            file.write(json.dumps(asdict(self)).encode())

    @staticmethod
    def read(text: bytes) -> ProcessExit:
        return ProcessExit(**json.loads(text))
