"""What the engine tells the hook of --script, and what the hook tells of a process that gave no loader.

Settings travel in the environment, so that they reach every process of a launcher. Answers are small files in the
engine's folder, which outlast a process that ends.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from types import CodeType
from typing import Any, NamedTuple

from ..model.files import replacing
from ..model.names import ChoiceReason, LoaderUse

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


# --- Which of a script's DataLoaders is measured: the first that is iterated with gradients on.

# A check before training may take so many batches with gradients off, as Lightning's does.
MOST_BATCHES_OF_A_CHECK = 4
# By the id of each loader, the user's code and line in each frame that made it, the innermost first.
MADE_AT: dict[int, list[tuple[CodeType, int]]] = {}


@dataclass(eq=False)
class MadeLoader:
    """A DataLoader, with what the script has done with it."""

    loader: Any
    line: str
    made_line: str
    use: LoaderUse = LoaderUse.NOT_ITERATED
    batches: int = 0


class LoaderChoice(NamedTuple):
    """The loader at which to stop."""

    candidate: MadeLoader
    reason: ChoiceReason


class LoaderChooser:
    """It is told what the script does. Each event gives a choice, or None where that does not settle one."""

    def __init__(self, nth: int | None) -> None:
        self._nth = nth
        self._made: dict[int, MadeLoader] = {}
        self.iterated: list[MadeLoader] = []

    def candidates(self) -> list[MadeLoader]:
        """As --nth-loader counts them: in the order of their first iteration, and the rest as they were made."""
        return self.iterated + [one for one in self._made.values() if one.use == LoaderUse.NOT_ITERATED]

    def made(self, loader: Any, line: str) -> MadeLoader:
        return self._made.setdefault(id(loader), MadeLoader(loader, line, made_line=line))

    def iterating(self, loader: Any, line: str, has_gradients: bool) -> LoaderChoice | None:
        candidate = self.made(loader, line)
        if candidate.use == LoaderUse.NOT_ITERATED:
            self.iterated.append(candidate)
        if candidate.use != LoaderUse.WITH_GRADIENTS:
            candidate.line = line
            candidate.use = LoaderUse.WITH_GRADIENTS if has_gradients else LoaderUse.WITHOUT_GRADIENTS
        if self._nth:
            return LoaderChoice(candidate, ChoiceReason.ASKED_FOR) if len(self.iterated) == self._nth else None
        return LoaderChoice(candidate, ChoiceReason.TRAINS) if has_gradients else None

    def gave_batch(self, loader: Any) -> LoaderChoice | None:
        candidate = self.made(loader, "")
        candidate.batches += 1
        if not self._nth and candidate.batches > MOST_BATCHES_OF_A_CHECK:
            return LoaderChoice(candidate, ChoiceReason.MANY_BATCHES)
        return None

    def before_training(self) -> LoaderChoice | None:
        """Training must not begin, so this is the last chance."""
        candidates = self.candidates()
        if self._nth:
            return (
                LoaderChoice(candidates[self._nth - 1], ChoiceReason.ASKED_FOR)
                if len(candidates) >= self._nth
                else None
            )
        # The batch that it trains on is most likely from the latest.
        likeliest = self.iterated[-1:] or candidates[:1]
        return LoaderChoice(likeliest[0], ChoiceReason.BACKWARD_PASS) if likeliest else None

    def ending(self) -> LoaderChoice | None:
        return LoaderChoice(self.iterated[0], ChoiceReason.SCRIPT_ENDED) if self.iterated and not self._nth else None
