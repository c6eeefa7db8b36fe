"""The care of workers: calling them, replacing those that are lost, and giving up the variants that fail."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from ..model.errors import InputError
from ..model.interfaces import Item, Runner, StepFailed, WorkerLost
from ..results.schema import Failure

T = TypeVar("T")

# A worker that is lost this often is given up.
MAX_LOSSES = 8


@dataclass(frozen=True)
class Placement:
    """Where a variant runs: the runner, and its index there."""

    runner: Runner
    index: int


class _StartOver(Exception):
    """A worker was replaced, so the sample at hand must begin again."""


@dataclass
class RunnerPool:
    """The runners of one task, with the variants that still run in them."""

    # By the variant's place in the benchmark. One that leaves or fails is removed.
    placements: dict[int, Placement]
    # Gives runners fresh processes, side by side. It raises InputError.
    restart: Callable[[list[Runner]], None]
    failures: list[Failure] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)
    # Until the loop has warmed the processes up.
    cold: bool = True
    _losses: Counter[object] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        for failure in self.failures:
            self.placements.pop(failure.variant, None)

    def retrying(self, work: Callable[[], T]) -> T:
        """Does `work` again from its start whenever a worker had to be replaced."""
        while True:
            with contextlib.suppress(_StartOver):
                return work()

    def keep_only(self, variants: Collection[int]) -> None:
        self.placements = {index: placement for index, placement in self.placements.items() if index in variants}

    def load(self, item: Item) -> None:
        self._item = item
        for runner in self._runners():
            try:
                runner.load(item)
            except WorkerLost as lost:
                self._replace(runner, lost)

    def each(self, variants: Iterable[int], method: str, seed: int, *more: object) -> dict[int, T]:
        """What a method of the runners gives for each variant on the loaded sample, unless it fails or has left."""
        values = {}
        for variant in variants:
            if placement := self.placements.get(variant):
                try:
                    values[variant] = getattr(placement.runner, method)(placement.index, seed, *more)
                except StepFailed as failure:
                    self._give_up(Failure(variant, failure.message, failure.step, self._item.id, seed))
                except WorkerLost as lost:
                    # One death or silence may come from outside; a second on the same variant is that variant's doing.
                    self._losses[variant] += 1
                    if self._losses[variant] > 1:
                        self._give_up(Failure(variant, str(lost), None, self._item.id, seed))
                    self._replace(placement.runner, lost)
        return values

    def renew(self, runners: list[Runner] | None = None) -> None:
        self.cold = True
        runners = runners or self._runners()
        try:
            self.restart(runners)
        except InputError:
            for runner in runners:
                try:
                    self.restart([runner])
                except InputError as error:
                    self._give_up_runner(runner, str(error))

    def _runners(self) -> list[Runner]:
        return list(dict.fromkeys(placement.runner for placement in self.placements.values()))

    def _replace(self, runner: Runner, lost: WorkerLost) -> None:
        self.incidents.append(f"{lost.title}, sample {self._item.id}: {lost}")
        self._losses[runner] += 1
        if self._losses[runner] >= MAX_LOSSES:
            self._give_up_runner(runner, f"its worker was lost {MAX_LOSSES} times; last, {lost}")
        elif runner in self._runners():
            self.renew([runner])
        raise _StartOver

    def _give_up_runner(self, runner: Runner, message: str) -> None:
        for variant in [variant for variant, placement in self.placements.items() if placement.runner is runner]:
            self._give_up(Failure(variant, message))

    def _give_up(self, failure: Failure) -> None:
        del self.placements[failure.variant]
        self.failures.append(failure)
