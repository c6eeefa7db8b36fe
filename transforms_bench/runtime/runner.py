"""Running variants on one sample in this process. A worker in another interpreter serves this same class."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ..model.enums import Kind, RemarkKind
from ..model.errors import InputError
from ..model.ids import VariantId
from ..model.interfaces import Import, Position, Remark, StepFailed, Timing
from ..model.sample import StoredImage
from ..model.snapshot import Snapshot
from ..model.spec import Spec
from ..model.tasks import KERNELS, built_in_tasks
from .loaders.base import Performer, cast_performers
from .loaders.handover import hand_over
from .loaders.inputs import Inputs
from .process.environment import collect_env, describe_environment
from .process.heap import warm_heap
from .process.seeds import draws_made, seed_all
from .process.settings import OPENCV_THREADS, THREADS, Settings, apply_settings, read_settings, with_threads
from .timing import probes, timer
from .timing.snapshot import take_snapshot
from .timing.spans import Recorder, Wrap
from .timing.suspects import find_unseeded, noting_ignored
from .user_files.imports import ImportWatch
from .user_files.loading import describe_error
from .variants.build import build_variants
from .variants.kernels import left_out
from .variants.variant import Variant

T = TypeVar("T")


class LocalRunner:
    environment = staticmethod(describe_environment)
    full_environment = staticmethod(collect_env)
    start_up_s = 0.0

    def __init__(
        self,
        limit_s: float,
        in_memory: Any = None,
        clock: timer.Clock = time.perf_counter_ns,
        usage: Callable[[], timer.Usage] | None = None,
        interruptible: bool = True,
    ) -> None:
        """Where no Ctrl-C can arrive, a KeyboardInterrupt is a step's own error."""
        self._limit_s = limit_s
        self._in_memory = in_memory
        self._interruptible = interruptible
        self._clock = clock
        self._usage = usage or timer.usage_reader()
        self._selected = ""
        self._description = dict[str, Any]()
        self._heap: object = None
        self._recorder = Recorder(clock)
        self._watching = False
        self.variants: list[Variant] = []
        # The settings as they are, and as the harness has them between variants. Threads are set only on demand.
        self._settings = read_settings()
        self._home = {name: value for name, value in self._settings.items() if name not in (THREADS, OPENCV_THREADS)}

    def select(self, spec: Spec, warm: bool = False) -> dict[str, Any]:
        """Make this task's variants the current ones, and describe them. `warm` does now what the first load would."""
        # Built again after another task, so that imports inside a user's steps find that file's own neighbours.
        if spec.name != self._selected:
            self.close()
            self._imports = ImportWatch(spec.task) if spec.task and spec.task not in built_in_tasks() else None
            try:
                self.variants, digest = build_variants(spec, self._in_memory)
                self._performers, samples = cast_performers(self.variants, spec, self._recorder, self._clock)
            finally:
                # What the user's file sets as it is loaded holds for all of its variants.
                self._loaded = read_settings()
                self._settings = apply_settings(self._home, self._loaded)
            self._selected = spec.name
            self._cold_heap = spec.cold_heap
            self._news: dict[VariantId, list[Any]] = {variant.id: [] for variant in self.variants}
            self._description = {
                "variants": [
                    {"id": one.variant.id, "labels": one.variant.labels, "steps": one.spans()}
                    for one in self._performers
                ],
                "samples": samples,
                "digest": digest,
                "imports": self._new_imports(),
                "shadows": self._imports.shadows() if self._imports else [],
                "left_out": left_out(spec.only) if spec.task == KERNELS else {},
            }
        if warm:
            self._warm_heap()
        return self._description

    def _warm_heap(self) -> None:
        if self._heap is None and not self._cold_heap:
            self._heap = warm_heap()

    def close(self) -> None:
        """Leaves the user's objects as they were. The next sample has them watched again."""
        self._recorder.close()
        self._watching = False

    def _new_imports(self) -> list[Import]:
        return self._imports.news() if self._imports else []

    def load(self, item: StoredImage | Position) -> None:
        self._warm_heap()
        for performer in () if self._watching else self._performers:
            performer.watch()
        self._watching = True
        self._sample_id = item.id
        try:
            self._item = item if isinstance(item, Position) else Inputs(item)
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise InputError(
                f"sample {item.id} cannot be decoded here ({error}). Build the sample file again."
            ) from None

    def time(self, index: int, seed: int, sketch: bool = False, collate: bool = False, calls: int = 0) -> Timing:
        variant = self.variants[index]
        performer = self._performers[index]
        timing, output = self.run(index, seed, calls=calls)
        timing.sketch = self._snapshot(index, seed, output, whole=False) if sketch else None
        if collate and (batch := performer.batch(self._item, output)):
            timing.collate_ns = self._time_handover(performer, seed, *batch[:2]) // batch[2]
        timing.news = self._news[variant.id] + self._new_imports()
        self._news[variant.id] = []
        return timing

    def snapshot(self, index: int, seed: int) -> Snapshot:
        variant = self.variants[index]
        ignored = dict[str, str]()
        output = self.run(index, seed, partial(noting_ignored, ignored, variant.steps))[1]
        draws = draws_made(variant)
        self._news[variant.id] += [Remark(RemarkKind.IGNORED_INPUT, given, step) for step, given in ignored.items()]
        return replace(self._snapshot(index, seed, output, whole=True), draws=draws)

    def _snapshot(self, index: int, seed: int, output: Any, whole: bool) -> Snapshot:
        if _collate_differently(self.variants):
            output = self._with_batch(self._performers[index], seed, output)
        return take_snapshot(output, "[1]" if self.variants[index].kind == Kind.SEGMENTATION else None, whole)

    def _with_batch(self, performer: Performer, seed: int, sample: Any) -> dict[str, Any]:
        """So that the audit sees what the collate_fn does too. One that refuses a batch of two stays unchecked."""
        feed: Any = performer.variant.feed

        def collated() -> Any:
            return feed.collate_fn([copy.deepcopy(sample) for _ in range(2)] if feed.batches else copy.deepcopy(sample))

        try:
            return {"sample": sample, "batch": self._guard(performer, seed, lambda: collated)[0]}
        except StepFailed:
            return {"sample": sample, "batch": object()}

    def find_unseeded(self, index: int, seed: int) -> str | None:
        return find_unseeded(partial(self.run, index, seed), self.variants[index].steps)

    def probe(self, index: int, seed: int) -> list[dict[str, Any]]:
        """One for each step, and for a Dataset one more for all that it does."""
        performer = self._performers[index]
        run = partial(self.run, index, seed)

        def fetch(wrap: Wrap) -> None:
            self._guard(performer, seed, lambda: partial(wrap, 0, performer.fetcher(self._item)))

        return probes.probe(run, performer.variant.device) + (
            [probes.probe_whole(run, fetch)] if performer.variant.feed else []
        )

    def start_trace(self, device: str) -> None:
        self._trace = probes.Trace(device)

    def trace(self, index: int, seed: int) -> None:
        self._trace.add(partial(self.run, index, seed), self.variants[index], self._sample_id)

    def save_trace(self, path: str) -> None:
        self._trace.save(path)

    def run(self, index: int, seed: int, wrap: Wrap | None = None, calls: int = 0) -> tuple[Timing, Any]:
        """The times and the output. `wrap` stands around each step, for a caller that looks into them."""
        performer = self._performers[index]
        (timing, output), lost_ns = self._guard(
            performer, seed, partial(performer.prepare, self._item, seed, wrap, calls)
        )
        timing.lost_ns = lost_ns
        return timing, output

    def settings_of(self, variant: Variant) -> Settings:
        return {**with_threads(self._loaded, variant.threads), **variant.own_settings}

    def _time_handover(self, performer: Performer, seed: int, samples: Any, collate_fn: Any) -> int:
        def timed() -> int:
            performer.stage = "collate_fn"
            start = self._clock()
            hand_over(samples, collate_fn)
            return self._clock() - start

        nanoseconds, lost_ns = self._guard(performer, seed, lambda: timed)
        return max(nanoseconds - lost_ns, 0)

    def _guard(self, performer: Performer, seed: int, prepare: Callable[[], Callable[[], T]]) -> tuple[T, int]:
        """What the prepared call gives, and the time that it lost. Any error of the user's code becomes StepFailed."""
        with self._own_settings(performer.variant):
            while True:
                suspensions: list[int] = []
                try:
                    call = prepare()
                    with timer.guarded(self._limit_s, suspensions):
                        seed_all(performer.variant, seed)
                        before = self._usage()
                        result = call()
                        lost_ns = self._usage().lost_since(before)
                    if not suspensions:
                        return result, lost_ns
                except BaseException as error:
                    if isinstance(error, KeyboardInterrupt) and self._interruptible:
                        raise
                    if not suspensions:
                        raise StepFailed(performer.stage, self._describe(error)) from None

    @contextlib.contextmanager
    def _own_settings(self, variant: Variant) -> Iterator[None]:
        before = apply_settings(self.settings_of(variant), self._settings)
        try:
            yield
        finally:
            if (after := read_settings()) != before:
                changed = {name: after[name] for name in before if after[name] != before[name]}
                self._news[variant.id] += [
                    Remark(RemarkKind.SETTING, name) for name in changed if name not in variant.own_settings
                ]
                variant.own_settings.update(changed)
                # A library that a step has imported brings settings of its own.
                self._loaded = {**after, **self._loaded}
            self._settings = apply_settings(self._home, after)

    def _describe(self, error: BaseException) -> str:
        if not isinstance(error, timer.OutOfTime):
            return describe_error(error)
        where = describe_error(error).partition("\n")[2]
        return f"it did not return within {self._limit_s:g} s (--time-limit)\n{where}".strip()


def _collate_differently(variants: list[Variant]) -> bool:
    functions = [variant.feed and variant.feed.collate_fn for variant in variants]
    return all(functions) and any(function != functions[0] for function in functions)
