"""Running variants on one sample in this process. A worker in another interpreter serves this same class."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..model.enums import Kind, RemarkKind
from ..model.errors import InputError
from ..model.ids import Span, VariantId
from ..model.interfaces import Import, Remark, StepFailed, Timing
from ..model.sample import StoredImage
from ..model.snapshot import Snapshot
from ..model.spec import Spec, is_user_file
from . import probes, timer
from .environment import collect_env, describe_environment
from .heap import warm_heap
from .pipelines.build import build_variants
from .pipelines.imports import ImportWatch
from .pipelines.inputs import Inputs, with_layout
from .pipelines.user_file import describe_error
from .pipelines.variant import Variant
from .settings import OPENCV_THREADS, THREADS, apply_settings, read_settings, with_threads
from .snapshot import take_snapshot
from .state import draws_made, seed_all
from .suspects import find_unseeded, noting_ignored

Calls = Sequence[Callable[..., Any]]


class Bench:
    environment, full_environment = staticmethod(describe_environment), staticmethod(collect_env)

    def __init__(
        self,
        limit_s: float,
        in_memory: Any = None,
        clock: timer.Clock = time.perf_counter_ns,
        usage: Callable[[], timer.Usage] | None = None,
        interruptible: bool = True,
    ) -> None:
        """Where no Ctrl-C can arrive, a KeyboardInterrupt is a step's own error."""
        self._limit_s, self._in_memory, self._interruptible = limit_s, in_memory, interruptible
        self._clock, self._usage = clock, usage or timer.usage_reader()
        self._selected, self._description = "", dict[str, Any]()
        self._heap: object = None
        self.variants: list[Variant] = []
        # The settings as they are, and as the harness has them between variants. Threads are set only on demand.
        self._settings = read_settings()
        self._home = {name: value for name, value in self._settings.items() if name not in (THREADS, OPENCV_THREADS)}

    def select(self, spec: Spec) -> dict[str, Any]:
        """Make this task's variants the current ones, and describe them."""
        # Built again after another task, so that imports inside a user's steps find that file's own neighbours.
        if spec.name != self._selected:
            self._imports = ImportWatch(spec.task) if is_user_file(spec.task) else None
            try:
                self.variants, digest = build_variants(spec, self._in_memory)
            finally:
                # What the user's file sets as it is loaded holds for all of its variants.
                self._loaded = read_settings()
                self._settings = apply_settings(self._home, self._loaded)
            self._selected, self._cold_heap = spec.name, spec.cold_heap
            self._news: dict[VariantId, list[Any]] = {variant.id: [] for variant in self.variants}
            self._description = {
                "variants": [
                    {"id": v.id, "labels": v.labels, "steps": [Span(s.name) for s in v.steps]} for v in self.variants
                ],
                "digest": digest,
                "imports": self._new_imports(),
                "shadows": self._imports.shadows() if self._imports else [],
            }
        return self._description

    def _new_imports(self) -> list[Import]:
        return self._imports.news() if self._imports else []

    def load(self, sample: StoredImage) -> None:
        if self._heap is None and not self._cold_heap:
            self._heap = warm_heap()
        try:
            self._inputs, self._sample_id = Inputs(sample), sample.id
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise InputError(
                f"sample {sample.id} cannot be decoded here ({error}). Build the sample file again."
            ) from None

    def time(self, index: int, seed: int, sketch: bool = False) -> Timing:
        variant = self.variants[index]
        timing, outputs = self.run(variant, seed)
        timing.news, self._news[variant.id] = self._news[variant.id] + self._new_imports(), []
        timing.sketch = _snapshot(variant, outputs, whole=False) if sketch else None
        return timing

    def time_and_sketch(self, index: int, seed: int) -> Timing:
        return self.time(index, seed, sketch=True)

    def snapshot(self, index: int, seed: int) -> Snapshot:
        variant, ignored = self.variants[index], dict[str, str]()
        outputs = self.run(variant, seed, [partial(noting_ignored, ignored, step) for step in variant.steps])[1]
        self._news[variant.id] += [Remark(RemarkKind.IGNORED_INPUT, given, step) for step, given in ignored.items()]
        return replace(_snapshot(variant, outputs, whole=True), draws=draws_made(variant))

    def find_unseeded(self, index: int, seed: int) -> str | None:
        return find_unseeded(partial(self.run, self.variants[index], seed), self.variants[index].steps)

    def probe(self, index: int, seed: int) -> list[dict[str, Any]]:
        return probes.probe(partial(self.run, self.variants[index], seed), self.variants[index])

    def start_trace(self, device: str) -> None:
        self._trace = probes.Trace(device)

    def trace(self, index: int, seed: int) -> None:
        self._trace.add(partial(self.run, self.variants[index], seed), self.variants[index], self._sample_id)

    def save_trace(self, path: str) -> None:
        self._trace.save(path)

    def run(self, variant: Variant, seed: int, calls: Calls | None = None) -> tuple[Timing, tuple[Any, ...]]:
        """`calls` stand in for the steps' own, for a caller that wraps them."""
        wanted = {**with_threads(self._loaded, variant.threads), **variant.own_settings}
        before = apply_settings(wanted, self._settings)
        try:
            return self._run(variant, seed, calls or [step.call for step in variant.steps])
        finally:
            after = read_settings()
            if after != before:
                changed = {name: after[name] for name in before if after[name] != before[name]}
                self._news[variant.id] += [
                    Remark(RemarkKind.SETTING, name) for name in changed if name not in variant.own_settings
                ]
                variant.own_settings.update(changed)
                # A library that a step has imported brings settings of its own.
                self._loaded = {**after, **self._loaded}
            self._settings = apply_settings(self._home, after)

    def _run(self, variant: Variant, seed: int, calls: Calls) -> tuple[Timing, tuple[Any, ...]]:
        between = layout_change(variant)
        synchronize = torch.cuda.synchronize if variant.device == "cuda" else None
        while True:
            inputs = self._inputs.fresh(variant)
            times: list[int] = []
            suspensions: list[int] = []
            try:
                with timer.guarded(self._limit_s, suspensions):
                    seed_all(variant, seed)
                    before = self._usage()
                    # Copying the input has pushed the timer's own code out of the processor's caches.
                    timer.time_steps([_nothing], inputs[:1], [], self._clock)
                    outputs = timer.time_steps(calls, inputs, times, self._clock, between, synchronize)
                    lost = self._usage().lost_since(before)
                if not suspensions:
                    return Timing(times, lost), outputs
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) and self._interruptible:
                    raise
                if not suspensions:
                    step = variant.steps[min(len(times), len(calls) - 1)]
                    raise StepFailed(step.name, self._describe(error)) from None

    def _describe(self, error: BaseException) -> str:
        if not isinstance(error, timer.OutOfTime):
            return describe_error(error)
        where = describe_error(error).partition("\n")[2]
        return f"it did not return within {self._limit_s:g} s (--time-limit)\n{where}".strip()


def _snapshot(variant: Variant, outputs: tuple[Any, ...], whole: bool) -> Snapshot:
    mask_path = "[1]" if variant.kind == Kind.SEGMENTATION else None
    return take_snapshot(outputs if len(outputs) > 1 else outputs[0], mask_path, whole)


def _nothing(image: Any) -> Any:
    return image


def layout_change(variant: Variant) -> timer.Between | None:
    """Puts the image in the variant's memory layout as soon as it has become a tensor."""
    if (layout := variant.memory_layout) is None:
        return None

    def change(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if torch.is_tensor(inputs[0]) or not torch.is_tensor(outputs[0]) or outputs[0].ndim < 3:
            return outputs
        return with_layout(outputs[0], layout), *outputs[1:]

    return change
