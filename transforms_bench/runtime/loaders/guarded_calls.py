"""Calling a variant's code as if it ran alone: with its own settings and seed, and a time limit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ...model.enums import RemarkKind
from ...model.interfaces import Remark, StepFailed
from ..process.settings import OPENCV_THREADS, THREADS, Settings, apply_settings, read_settings, with_threads
from ..timing import timer
from ..variants.variant import Variant
from .base import SampleMaker

T = TypeVar("T")


class GuardedCalls:
    """Keeps one variant's changes to the process from the others, and turns its errors into StepFailed."""

    def __init__(self, limit_s: float, usage: Callable[[], timer.Usage], interruptible: bool) -> None:
        """Where no Ctrl-C can arrive, a KeyboardInterrupt is a step's own error."""
        self._limit_s = limit_s
        self._usage = usage
        self._interruptible = interruptible
        # The settings as they are, and as the harness has them between variants. Threads are set only on demand.
        self._settings = read_settings()
        self._own_settings = {
            name: value for name, value in self._settings.items() if name not in (THREADS, OPENCV_THREADS)
        }
        self.task_settings = self._settings

    @contextlib.contextmanager
    def building_task(self) -> Iterator[None]:
        """What the user's file sets as it is loaded holds for all of its variants."""
        try:
            yield
        finally:
            self.task_settings = read_settings()
            self._settings = apply_settings(self._own_settings, self.task_settings)

    def settings_of(self, variant: Variant) -> Settings:
        return {**with_threads(self.task_settings, variant.threads), **variant.own_settings}

    def call(self, maker: SampleMaker, seed: int, prepare: Callable[[], Callable[[], T]]) -> tuple[T, timer.Usage]:
        """What the prepared call gives, and what it used. If the process was suspended in it, it is made again."""
        with self._settings_for(maker):
            while True:
                suspensions: list[int] = []
                try:
                    call = prepare()
                    with timer.guarded(self._limit_s, suspensions):
                        maker.generators.seed(seed)
                        before = self._usage()
                        result = call()
                        used = self._usage().since(before)
                    if not suspensions:
                        return result, used
                except BaseException as error:
                    failure = self.failure_from(error, maker.stage)
                    if not suspensions:
                        raise failure from None

    def failure_from(self, error: BaseException, stage: str | None) -> StepFailed:
        """Ctrl-C is no failure, and is raised again."""
        if isinstance(error, KeyboardInterrupt) and self._interruptible:
            raise error
        return StepFailed(stage, timer.describe_failure(error, self._limit_s))

    @contextlib.contextmanager
    def _settings_for(self, maker: SampleMaker) -> Iterator[None]:
        """Gives the process the variant's settings, and notes those that the variant then changes."""
        variant = maker.variant
        before = apply_settings(self.settings_of(variant), self._settings)
        try:
            yield
        finally:
            after = read_settings()
            if after != before:
                changed = {name: after[name] for name in before if after[name] != before[name]}
                new = [name for name in changed if name not in variant.own_settings]
                maker.remarks += [Remark(RemarkKind.SETTING, name) for name in new]
                variant.own_settings.update(changed)
                # A library that a step has imported brings settings of its own.
                self.task_settings = {**after, **self.task_settings}
            self._settings = apply_settings(self._own_settings, after)
