"""Which of a script's DataLoaders is measured: the first that is iterated with gradients on."""

from __future__ import annotations

from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from ...model.enums import ChoiceReason, LoaderUse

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
